// A kernel while it is decoded. Its blocks are in the text's order, and its registers only
// numbered.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ptx/kernel.h"

namespace cudasim {

struct Draft {
  Kernel facts{};  // all but its arrays
  std::vector<Block> blocks;
  std::vector<Instruction> instructions;
  std::vector<Operand> operands;
  std::vector<Parameter> parameters;
  std::vector<uint32_t> variables, shared_gaps;
  std::vector<Place> places{{}};
  std::string constants, strings;
  uint32_t place = 0;      // of what is emitted now
  uint32_t registers = 1;  // no operand is 0

  Operand new_registers(Operand tags, uint32_t count = 1);
  Operand constant(uint64_t value, Operand tags);
  // One that no other operand shares, so that `set_constant` can change it.
  Operand new_constant(uint64_t value, Operand tags);
  void set_constant(Operand operand, uint64_t value);
  uint32_t add_string(std::string_view text);

  // Adds to the last block.
  Instruction& emit(Handler run, const Operand* operands, int results, int inputs);
  // The last block falls through to it, unless that has `left`.
  uint32_t open_block(bool left = false);

  // Puts it in order, and into the cache.
  const Kernel* finish();

 private:
  std::unordered_map<uint64_t, Operand> known_constants_[3];
};

// Numbers the blocks so that lanes which part meet again where their paths do.
void order_blocks(std::vector<Block>& blocks);
// Sets apart, in each block, the instructions that give every thread of a launch the same.
void hoist_uniform_values(Draft& draft);
// Gives each register its place. Those that live within one block share theirs.
void place_registers(Draft& draft);

}  // namespace cudasim
