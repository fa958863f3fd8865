#include "ptx/draft.h"

#include <cstring>
#include <new>
#include <set>

#include "ptx/cache.h"
#include "ptx/lexer.h"

namespace cudasim {
namespace {

// Inlining can multiply a kernel's size.
constexpr size_t MAX_INSTRUCTIONS = 1 << 21;
constexpr uint32_t MAX_REGISTERS = 1 << 22;

template <class Items> auto cached_copy(const Items& items) {
  using Item = typename Items::value_type;
  Item* copy = reinterpret_cast<Item*>(cache::allocate(items.size() * sizeof(Item)));
  std::copy(items.begin(), items.end(), copy);
  return Array<Item>{copy, uint32_t(items.size())};
}

// A load is part of an atomic update if it looks at an address before an atomic does.
void mark_loads_before_atomics(Draft& draft) {
  auto address = [&](const Instruction& in) {
    return std::pair(draft.operands[in.first_operand + in.results], in.offset);
  };
  std::set<std::pair<Operand, int32_t>> swapped, updated;
  for (const Instruction& in : draft.instructions)
    if (in.role == Role::swap) swapped.insert(address(in));
  for (auto in = draft.instructions.rbegin(); in != draft.instructions.rend(); in++) {
    if (in->role != Role::load) {
      if (in->strength == Strength::atomic) updated.insert(address(*in));
      continue;
    }
    if (swapped.count(address(*in))) in->mode |= OF_SWAPPED_WORD;
    if (updated.count(address(*in))) in->strength = Strength::atomic;
  }
}

bool has_spin(const Draft& draft) {
  for (uint32_t last = 0; last < draft.blocks.size(); last++) {
    const Block& end = draft.blocks[last];
    bool polls = false, works = false;
    for (uint32_t number = std::min(end.next, end.taken); number <= last && !works; number++) {
      const Block& block = draft.blocks[number];
      for (uint32_t index = block.first; index < block.first + block.count; index++) {
        const Instruction& in = draft.instructions[index];
        polls |= in.strength != Strength::plain && in.results;
        works |= in.role > Role::load && !in.results;
      }
    }
    if (polls && !works) return true;
  }
  return false;
}

}  // namespace

Operand Draft::new_registers(Operand tags, uint32_t count) {
  if (count > MAX_REGISTERS - registers) throw Unsupported{"too many registers"};
  registers += count;
  return (registers - count) << TAG_BITS | tags;
}

Operand Draft::constant(uint64_t value, Operand tags) {
  Operand& known = known_constants_[tags / WIDE][tags & WIDE ? value : uint32_t(value)];
  return known ? known : known = new_constant(value, tags);
}

Operand Draft::new_constant(uint64_t value, Operand tags) {
  Operand operand = constants.size() << TAG_BITS | tags | CONSTANT;
  constants.resize(constants.size() + stored_bytes(tags));
  set_constant(operand, value);
  return operand;
}

void Draft::set_constant(Operand operand, uint64_t value) {
  char* lanes = constants.data() + (operand >> TAG_BITS);
  if (operand & PREDICATE)
    *reinterpret_cast<Mask*>(lanes) = value ? ALL_LANES : 0;
  else if (operand & WIDE)
    std::fill_n(reinterpret_cast<uint64_t*>(lanes), WARP, value);
  else
    std::fill_n(reinterpret_cast<uint32_t*>(lanes), WARP, uint32_t(value));
}

uint32_t Draft::add_string(std::string_view text) {
  uint32_t start = strings.size();
  strings.append(text).push_back('\0');
  return start;
}

Instruction& Draft::emit(Handler run, const Operand* given, int results, int inputs) {
  if (instructions.size() == MAX_INSTRUCTIONS) throw Unsupported{"too many instructions"};
  instructions.push_back({run, uint32_t(operands.size()), 0, 0, 0, place, uint8_t(results),
                          uint8_t(inputs), Role::compute});
  blocks.back().place = place;
  operands.insert(operands.end(), given, given + results + inputs);
  blocks.back().count++;
  return instructions.back();
}

uint32_t Draft::open_block(bool left) {
  if (!left) blocks.back().next = blocks.size();
  blocks.push_back({uint32_t(instructions.size()), 0, 0, EXIT, EXIT, 0, false, false});
  return blocks.size() - 1;
}

const Kernel* Draft::finish() {
  mark_loads_before_atomics(*this);
  order_blocks(blocks);
  facts.spins = has_spin(*this);
  hoist_uniform_values(*this);
  place_registers(*this);
  facts.blocks = cached_copy(blocks);
  facts.instructions = cached_copy(instructions);
  facts.operands = cached_copy(operands);
  facts.constants = cached_copy(constants);
  facts.strings = cached_copy(strings);
  facts.places = cached_copy(places);
  facts.shared_gaps = cached_copy(shared_gaps);
  facts.parameters = cached_copy(parameters);
  facts.variables = cached_copy(variables);
  return new (cache::allocate(sizeof facts)) Kernel(facts);
}

}  // namespace cudasim
