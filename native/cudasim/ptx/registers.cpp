// PTX has a register for nearly every result. Sharing places keeps a warp in the CPU's cache.
#include "ptx/draft.h"

namespace cudasim {
namespace {

constexpr uint32_t UNSET = UINT32_MAX;

struct Life {
  uint32_t block = UNSET;
  uint32_t last_use = 0;  // among all operands
  uint32_t place = UNSET;
  bool is_brief = false;  // set anew in one block before any use, and used in no other
};

class Placer {
 public:
  explicit Placer(Draft& draft) : draft_(draft), lives_(draft.registers) {}

  void run() {
    for (uint32_t number = 0; number < draft_.blocks.size(); number++) study(number);
    vectors_end_ = (predicates_ * sizeof(Mask) + 63) / 64 * 64;
    for (Block& block : draft_.blocks) {
      for (uint32_t index = block.first; index < block.first + block.count; index++)
        rewrite(draft_.instructions[index]);
      for (Operand* operand : {&block.condition, &block.members}) place(*operand);
    }
    draft_.facts.register_bytes = vectors_end_;
  }

 private:
  Life* life_of(Operand operand) {
    return operand && !(operand & COMMON) ? &lives_[operand >> TAG_BITS] : nullptr;
  }

  void note(Operand operand, uint32_t block, uint32_t position, bool sets) {
    Life* life = life_of(operand);
    if (!life) return;
    if (life->block == UNSET) {
      life->is_brief = sets && !(operand & PREDICATE);
      if (operand & PREDICATE) life->place = predicates_++ * sizeof(Mask);
    } else if (life->block != block) {
      life->is_brief = false;
    }
    life->block = block;
    life->last_use = std::max(life->last_use, position);
  }

  void study(uint32_t number) {
    const Block& block = draft_.blocks[number];
    note(block.members, number, 0, false);
    for (uint32_t index = block.first; index < block.first + block.count; index++) {
      const Instruction& in = draft_.instructions[index];
      note(in.guard, number, 0, false);
      for (uint32_t slot = in.results + in.inputs; slot--;)  // inputs first
        note(draft_.operands[in.first_operand + slot], number, in.first_operand + slot,
             slot < in.results && !in.guard);
    }
    note(block.condition, number, 0, false);
  }

  void place(Operand& operand) {
    Life* life = life_of(operand);
    if (!life) return;
    std::vector<uint32_t>& spare = spare_[bool(operand & WIDE)];
    if (life->place == UNSET && life->is_brief && !spare.empty()) {
      life->place = spare.back();
      spare.pop_back();
    } else if (life->place == UNSET) {
      life->place = vectors_end_;
      vectors_end_ += WARP * (operand & WIDE ? 8 : 4);
    }
    operand = life->place << TAG_BITS | operand % (1 << TAG_BITS);
  }

  void rewrite(Instruction& in) {
    ended_.clear();
    in.owns_results = !in.guard;
    for (uint32_t slot = 0; slot < uint32_t(in.results + in.inputs); slot++) {
      Operand& operand = draft_.operands[in.first_operand + slot];
      const Life* life = life_of(operand);
      place(operand);
      if (slot < in.results) in.owns_results &= life && life->is_brief;
      if (life && life->is_brief && life->last_use == in.first_operand + slot)
        ended_.push_back(operand);
    }
    place(in.guard);
    // Only now, so that no result takes the place of an input.
    for (Operand operand : ended_) spare_[bool(operand & WIDE)].push_back(operand >> TAG_BITS);
  }

  Draft& draft_;
  std::vector<Life> lives_;
  std::vector<uint32_t> spare_[2];
  std::vector<Operand> ended_;
  uint32_t predicates_ = 0, vectors_end_ = 0;
};

}  // namespace

void place_registers(Draft& draft) { Placer(draft).run(); }

}  // namespace cudasim
