#include "ptx/statement.h"

#include "ptx/cache.h"

namespace cudasim {
namespace {

constexpr size_t MAX_VALUES = 64;

Operand tags_for(Slot slot) {
  if (slot == Slot::predicate) return PREDICATE;
  return slot == Slot::u64 || slot == Slot::f64 || slot == Slot::any ? WIDE : 0;
}

}  // namespace

void StatementReader::read(std::string_view opcode, Operand guard, Lexer& lexer) {
  Lexer start = lexer;
  try {
    read_operands(lexer);
  } catch (const Unsupported& trouble) {
    (lexer = start).skip_statement();
    return emit_unknown(std::string(opcode) + " with " + trouble.what, guard);
  }
  const MaybeForm& form = form_for(opcode);
  if (!form) return emit_unknown(opcode, guard);
  auto has = [&](std::string_view part) { return opcode.find(part) != opcode.npos; };
  draft_.facts.keeps_extremes |= form->strength == Strength::atomic && (has(".min") || has(".max"));
  if (!form->run) return;  // it only orders or speeds up what is in order here anyway
  if (form->waits_for != Form::nobody) return guarded(guard, [&] { emit_waiting(*form); });
  emit(*form, guard);
}

void StatementReader::emit_unknown(std::string_view what, Operand guard) {
  Instruction& in = draft_.emit(added::unknown, nullptr, 0, 0);
  in.guard = guard;
  in.offset = draft_.add_string(what);
}

void StatementReader::read_operands(Lexer& lexer) {
  items_.clear();
  groups_.clear();
  if (lexer.accept(';')) return;
  do {
    size_t before = items_.size();
    bool is_vector = lexer.accept('{');
    do items_.push_back(read_item(lexer));
    while (lexer.accept(is_vector ? ',' : '|'));
    if (is_vector) lexer.expect('}');
    groups_.push_back(items_.size() - before);
  } while (lexer.accept(','));
  if (items_.size() > MAX_VALUES) lexer.fail();
  lexer.expect(';');
}

StatementReader::Item StatementReader::read_item(Lexer& lexer) {
  Item item{{Value::number}, uint8_t(groups_.size()), lexer.accept('['), false, 0};
  bool negated = lexer.accept('!');
  if (lexer.at_number()) {
    item.value.bits = lexer.number();
  } else if (std::string_view name = lexer.word(); name == "_") {
    item.is_sink = true;
  } else if (name == "WARP_SZ") {
    item.value.bits.bits = WARP;
  } else if (!names_.find(name, item.value)) {
    uint32_t mode;
    bool wide;
    Handler special = added::special_register(name, mode, wide);
    if (!special) throw Unsupported{std::string(name)};
    item.value = {Value::reg, draft_.new_registers(wide ? WIDE : 0)};
    Instruction& in = draft_.emit(special, &item.value.operand, 1, 0);
    in.mode = mode;
    in.is_pure = name.substr(0, 5) == "%ntid" || name.substr(0, 7) == "%nctaid";
  }
  if (negated) item.value.operand |= NEGATED;
  if (lexer.accept('+') || lexer.peek() == '-') item.offset = lexer.number().bits;
  if (item.offset && !item.is_address && item.value.kind == Value::reg) lexer.fail();
  if (item.is_address) lexer.expect(']');
  return item;
}

const MaybeForm& StatementReader::form_for(std::string_view opcode) {
  static auto& known = *new std::unordered_map<uint64_t, MaybeForm>;
  // A load of a parameter at a fixed place is the commonest instruction, and has a form of its own.
  bool is_fixed =
      !items_.empty() && items_.back().is_address && items_.back().value.is_kernel_parameter;
  uint64_t shape = is_fixed;
  for (uint8_t size : groups_) shape = shape * 67 + size;
  auto [entry, is_new] = known.try_emplace(cache::key_of(opcode, shape));
  if (!is_new) return entry->second;
  Opcode parsed(opcode, groups_);
  if (is_fixed) parsed.modifiers.push_back("fixed");
  MaybeForm form = form_of(parsed);
  if (form) form->space = parsed.space();
  if (form && (!form->run || form->slots.size() == groups_.size())) entry->second = form;
  return entry->second;
}

Operand StatementReader::step(Handler run, Operand tags, Operand input) {
  Operand operands[] = {draft_.new_registers(tags), input};
  draft_.emit(run, operands, 1, 1).is_pure = true;
  return operands[0];
}

Operand StatementReader::operand_of(const Value& value, Slot slot) {
  Operand tags = tags_for(slot);
  if (value.kind == Value::number) {
    const Number& number = value.bits;
    return draft_.constant(slot == Slot::f32   ? number.as_float()
                           : slot == Slot::f64 ? number.as_double()
                                               : number.bits,
                           tags);
  }
  if (value.kind == Value::dynamic_shared)
    return dynamic_addresses_.emplace_back(draft_.new_constant(0, tags), value.bits.bits).first;
  Operand operand = value.operand;
  if (value.kind == Value::variable) {
    operand = draft_.new_registers(WIDE);
    draft_.emit(added::variable_address, &operand, 1, 0).mode = value.bits.bits;
  }
  if (slot == Slot::any || (operand & (WIDE | PREDICATE)) == tags) return operand;
  if ((operand | tags) & PREDICATE) throw Unsupported{"an operand of the wrong type"};
  return step(tags ? added::zero_extend : added::truncate, tags, operand);
}

Operand StatementReader::address_input(const Item& item) {
  int64_t offset = item.offset;
  Operand base;
  if (item.value.kind == Value::number && !offset_ && item.value.bits.bits + offset <= INT32_MAX) {
    offset += item.value.bits.bits;  // all such addresses then share one constant
    base = draft_.constant(0, WIDE);
  } else {
    base = operand_of(item.value, Slot::any);
  }
  if (!offset_ && offset == int32_t(offset)) {
    offset_ = offset;
    return base;
  }
  offset_ = offset_.value_or(0);
  Operand operands[] = {draft_.new_registers(base & WIDE), base,
                        draft_.constant(offset, base & WIDE)};
  draft_.emit(base & WIDE ? added::add_wide : added::add_narrow, operands, 1, 2);
  return operands[0];
}

Operand StatementReader::input(const Item& item, const Form& form) {
  if (item.is_address) return address_input(item);
  Slot slot = form.slots[item.group];
  Value value = item.value;
  if (value.kind != Value::variable) value.bits.bits += item.offset;
  Operand operand = operand_of(value, slot);
  if (value.kind == Value::variable && item.offset) {
    Operand operands[] = {draft_.new_registers(WIDE), operand, draft_.constant(item.offset, WIDE)};
    draft_.emit(added::add_wide, operands, 1, 2);
    return operands[0];
  }
  return form.flushes && slot == Slot::f32 ? step(added::flush, 0, operand) : operand;
}

void StatementReader::emit(const Form& form, Operand guard) {
  int results = form.has_result ? groups_[0] : 0;
  operands_.assign(items_.size(), 0);
  offset_.reset();
  for (size_t index = results; index < items_.size(); index++)
    operands_[index] = input(items_[index], form);

  Slot slot = results ? form.slots[0] : Slot::any;
  Operand widened = 0;  // a register may be wider than what it is given
  for (int index = 0; index < results; index++) {
    const Item& item = items_[index];
    if (!item.is_sink && item.value.kind != Value::reg)
      throw Unsupported{"a result in no register"};
    Operand& operand = operands_[index] =
        item.is_sink ? draft_.new_registers(tags_for(slot)) : item.value.operand;
    bool is_flag = index == 1 && (operand & PREDICATE);  // as in `shfl r|p`
    if (slot == Slot::any || is_flag || (operand & (WIDE | PREDICATE)) == tags_for(slot)) continue;
    if (results > 1 || tags_for(slot) || !(operand & WIDE))
      throw Unsupported{"a result of the wrong type"};
    widened = operand;
    operand = draft_.new_registers(0);
  }

  bool rounds = form.rounding != Rounding::nearest;
  if (rounds) draft_.emit(added::set_rounding, nullptr, 0, 0).mode = uint32_t(form.rounding);
  Instruction& in = draft_.emit(form.run, operands_.data(), results, operands_.size() - results);
  in.guard = guard;
  in.offset = offset_.value_or(0);
  in.mode = form.mode;
  in.role = form.role;
  in.strength = form.strength;
  in.releases = form.releases;
  bool loads_parameter = form.parameter_bytes && form.strength == Strength::plain &&
                         uint64_t(uint32_t(in.offset - PARAM_WINDOW)) + form.parameter_bytes <=
                             draft_.facts.parameter_bytes;
  in.is_pure = loads_parameter || (form.is_pure && !rounds);
  if (form.role >= Role::load && form.role != Role::control) {
    in.touches_global = form.space <= Space::global || form.role == Role::copy;
    if (in.touches_global && form.role == Role::effect) draft_.facts.store_place = in.place;
    draft_.blocks.back().touches_global |= in.touches_global;
    draft_.blocks.back().touches_memory |= in.touches_global || form.space == Space::shared;
  }
  if (rounds) draft_.emit(added::set_rounding, nullptr, 0, 0).mode = uint32_t(Rounding::nearest);

  auto amend = [&](Handler run, Operand result) {
    Operand operands[] = {result, operands_[0]};
    draft_.emit(run, operands, 1, 1).guard = guard;
  };
  if (form.flushes && slot == Slot::f32) amend(added::flush, operands_[0]);
  if (form.saturates) amend(added::saturate, operands_[0]);
  if (widened) amend(slot == Slot::s32 ? added::sign_extend : added::zero_extend, widened);
}

// Lanes wait only between blocks.
void StatementReader::emit_waiting(const Form& form) {
  if (form.waits_for != Form::barrier) {
    Operand members = form.waits_for == Form::whole_warp
                          ? draft_.constant(ALL_LANES, 0)
                          : operand_of(items_.back().value, Slot::u32);
    Block& block = draft_.blocks[draft_.open_block()];
    block.members = members;
    block.exchanges = form.has_result;
    return emit(form, 0);
  }
  Form arrival = form;
  arrival.has_result = false;
  Operand result = form.after_barrier ? items_[0].value.operand : 0;
  if (result) items_.erase(items_.begin());
  emit(arrival, 0);
  draft_.blocks.back().ends_in_barrier = true;
  draft_.open_block();
  if (result) draft_.emit(form.after_barrier, &result, 1, 0).mode = form.mode;
}

void StatementReader::finish() {
  uint64_t start = names_.close_shared_memory();
  for (auto [operand, offset] : dynamic_addresses_) draft_.set_constant(operand, start + offset);
}

}  // namespace cudasim
