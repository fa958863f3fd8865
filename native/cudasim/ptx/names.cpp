#include "ptx/names.h"

namespace cudasim {
namespace {

// Takes `variable`'s room from the end of a space, and gives its offset.
uint32_t take(uint32_t& end, const Declaration& variable) {
  uint64_t start = end + -uint64_t(end) % variable.alignment;
  if (start + variable.bytes > WINDOW_BYTES) throw Unsupported{"a variable that is too large"};
  end = start + variable.bytes;
  return start;
}

void leave_shared_gap(Draft& draft) {
  if (!draft.facts.shared_bytes) return;
  draft.shared_gaps.push_back(draft.facts.shared_bytes);
  draft.facts.shared_bytes += SHARED_GAP_BYTES;
}

Value address(uint64_t value) { return {Value::number, 0, {Number::integer, value}}; }

}  // namespace

Names::Mark Names::enter(bool is_function) {
  Mark mark{names_.size(), hidden_, local_bytes_};
  if (is_function) hidden_ = names_.size();
  return mark;
}

void Names::leave(Mark mark) {
  names_.resize(mark.names);
  hidden_ = mark.hidden;
  local_bytes_ = mark.local_bytes;
}

void Names::declare_registers(Lexer& lexer) {
  // Inline assembly may leave no space in `.reg.b32`.
  std::string_view type = lexer.word().substr(strlen(".reg"));
  if (type.empty()) type = lexer.word();
  uint32_t bytes = bytes_of_type(type);
  if (!bytes || bytes > 8) throw Unsupported{"registers of type " + std::string(type)};
  Operand tags = type == ".pred" ? PREDICATE : bytes == 8 ? WIDE : 0;
  do {
    std::string_view name = lexer.word();
    uint32_t count = 0;
    if (lexer.accept('<')) {
      count = lexer.number().bits;
      lexer.expect('>');
    }
    names_.push_back({name, count, {Value::reg, draft_.new_registers(tags, std::max(count, 1u))}});
  } while (lexer.accept(','));
  lexer.expect(';');
}

Value Names::place(const Declaration& variable) {
  Kernel& facts = draft_.facts;
  if (variable.space == Space::shared && !variable.bytes) {
    facts.is_tritons |= variable.name == "global_smem";
    dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
    return {Value::dynamic_shared};
  }
  if (variable.space == Space::shared) {
    leave_shared_gap(draft_);
    return address(SHARED_WINDOW + take(facts.shared_bytes, variable));
  }
  // The parameters of calls are in local memory too.
  if (variable.space != Space::local && variable.space != Space::param)
    throw Unsupported{"a global variable inside a function"};
  uint32_t offset = take(local_bytes_, variable);
  facts.local_bytes = std::max(facts.local_bytes, local_bytes_);
  return address(LOCAL_WINDOW + offset);
}

void Names::declare_variable(const Declaration& variable) {
  if (variable.space != Space::shared) return bind(variable.name, place(variable));
  // A function has one of these, however often it is inlined. Its text is always at one address.
  auto [known, is_new] = module_wide_.try_emplace(std::to_string(uint64_t(variable.name.data())));
  if (is_new) known->second = place(variable);
  bind(variable.name, known->second);
}

void Names::declare_kernel_parameter(const Declaration& parameter) {
  uint32_t offset = take(draft_.facts.parameter_bytes, parameter);
  draft_.parameters.push_back({offset, uint32_t(parameter.bytes)});
  Value value = address(PARAM_WINDOW + offset);
  value.is_kernel_parameter = true;
  bind(parameter.name, value);
}

bool Names::find(std::string_view name, Value& value) {
  size_t stem = name.size();
  uint32_t number = 0;
  for (uint32_t scale = 1; stem && name[stem - 1] >= '0' && name[stem - 1] <= '9'; scale *= 10)
    number += (name[--stem] - '0') * scale;
  for (size_t index = names_.size(); index-- > hidden_;) {
    const Name& known = names_[index];
    bool matches = known.count ? stem < name.size() && number < known.count &&
                                     known.name == name.substr(0, stem)
                               : known.name == name;
    if (!matches) continue;
    value = known.value;
    if (known.count) value.operand += number << TAG_BITS;
    return true;
  }
  return name[0] != '%' && find_in_module(name, value);
}

bool Names::find_in_module(std::string_view name, Value& value) {
  std::string key(name);
  if (auto known = module_wide_.find(key); known != module_wide_.end()) {
    value = known->second;
    return true;
  }
  std::string text = module_.definition(name);
  if (text.empty() || text.back() != ';') return false;
  Lexer lexer(text.c_str());
  Declaration variable = read_declaration(lexer);
  if (variable.space == Space::shared) {
    value = place(variable);
  } else {
    value = {Value::variable, 0, {Number::integer, draft_.variables.size()}};
    draft_.variables.push_back(draft_.add_string(name));
  }
  module_wide_[key] = value;
  return true;
}

uint64_t Names::close_shared_memory() {
  uint32_t& bytes = draft_.facts.shared_bytes;
  if (!dynamic_alignment_) return SHARED_WINDOW + bytes;
  leave_shared_gap(draft_);
  return SHARED_WINDOW + (bytes += -bytes % dynamic_alignment_);
}

}  // namespace cudasim
