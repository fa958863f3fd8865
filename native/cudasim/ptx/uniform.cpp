// Finds the values that are the same in every thread of a launch, such as its parameters and what
// is computed from them. The first warp to run their block computes them for all.
#include <algorithm>
#include <utility>

#include "ptx/draft.h"

namespace cudasim {
namespace {

constexpr uint32_t NONE = UINT32_MAX;

// For each block, the last other one that every path to it goes through. As Cooper, Harvey and
// Kennedy find it, for which a block has to come after those that dominate it.
std::vector<uint32_t> dominators_of(const std::vector<Block>& blocks) {
  std::vector<uint32_t> dominators(blocks.size(), NONE);
  dominators[0] = 0;
  for (bool has_changed = true; std::exchange(has_changed, false);)
    for (uint32_t from = 0; from < blocks.size(); from++)
      for (uint32_t to : {blocks[from].condition ? blocks[from].taken : EXIT, blocks[from].next}) {
        if (to == EXIT || !to || dominators[from] == NONE) continue;
        // Only a loop with several entrances can be reached from later blocks alone.
        uint32_t common = dominators[to] == NONE && from >= to ? 0 : from;
        for (uint32_t other = dominators[to]; other != NONE && other != common;) {
          uint32_t& later = other > common ? other : common;
          later = dominators[later];
        }
        has_changed |= std::exchange(dominators[to], common) != common;
      }
  return dominators;
}

class Hoister {
 public:
  explicit Hoister(Draft& draft)
      : draft_(draft), dominators_(dominators_of(draft.blocks)), registers_(draft.registers) {}

  void run() {
    for (const Instruction& in : draft_.instructions)
      for (int number = 0; number < in.results; number++)
        registers_[draft_.operands[in.first_operand + number] >> TAG_BITS].writes++;
    for (uint32_t number = 0; number < draft_.blocks.size(); number++) hoist_in(number);
    for (Operand& operand : draft_.operands) move(operand);
    for (Instruction& in : draft_.instructions) move(in.guard);
    for (Block& block : draft_.blocks) move(block.condition), move(block.members);
  }

 private:
  struct Register {
    uint32_t writes = 0;
    uint32_t block = NONE, place = 0;  // of a uniform one
  };

  // A value that some path has not yet set must not be kept for the whole launch.
  bool is_ready(Operand input, uint32_t block) const {
    if (input & CONSTANT) return true;
    uint32_t source = registers_[input >> TAG_BITS].block;
    while (source < block) block = dominators_[block];
    return source == block;
  }

  bool is_uniform(const Instruction& in, uint32_t block) const {
    const Operand *results = draft_.operands.data() + in.first_operand,
                  *inputs = results + in.results;
    return in.is_pure && !in.guard &&
           std::all_of(results, inputs,
                       [&](Operand one) { return registers_[one >> TAG_BITS].writes == 1; }) &&
           std::all_of(inputs, inputs + in.inputs,
                       [&](Operand one) { return is_ready(one, block); });
  }

  void hoist_in(uint32_t number) {
    Block& block = draft_.blocks[number];
    Instruction* next = draft_.instructions.data() + block.first;
    others_.clear();
    for (uint32_t index = block.first; index < block.first + block.count; index++) {
      Instruction in = draft_.instructions[index];
      if (!is_uniform(in, number)) {
        others_.push_back(in);
        continue;
      }
      for (int slot = 0; slot < in.results; slot++) {
        Operand result = draft_.operands[in.first_operand + slot];
        registers_[result >> TAG_BITS] = {1, number, draft_.facts.uniform_bytes};
        draft_.facts.uniform_bytes += stored_bytes(result);
      }
      in.owns_results = true;
      *next++ = in;
    }
    std::copy(others_.begin(), others_.end(), next);
    block.uniform = block.count - others_.size();
    block.first += block.uniform, block.count -= block.uniform;
  }

  void move(Operand& operand) const {
    if (operand & CONSTANT || registers_[operand >> TAG_BITS].block == NONE) return;
    operand =
        registers_[operand >> TAG_BITS].place << TAG_BITS | operand % (1 << TAG_BITS) | UNIFORM;
  }

  Draft& draft_;
  std::vector<uint32_t> dominators_;
  std::vector<Register> registers_;
  std::vector<Instruction> others_;
};

}  // namespace

void hoist_uniform_values(Draft& draft) { Hoister(draft).run(); }

}  // namespace cudasim
