// A decoded kernel: blocks of instructions, with every function inlined. It lives in the cache.
#pragma once

#include <cstdint>

#include "device/limits.h"
#include "device/shadow.h"

namespace cudasim {

using Mask = uint32_t;  // a bit for each lane of a warp
constexpr Mask ALL_LANES = ~Mask(0);

// The place of a value for each lane, above its tags. Narrow values take 32 bits.
using Operand = uint32_t;
constexpr Operand CONSTANT = 1, UNIFORM = 2, WIDE = 4, PREDICATE = 8, NEGATED = 16;
constexpr int TAG_BITS = 5;
// A value with either tag is no warp's own, and never undefined.
constexpr Operand COMMON = CONSTANT | UNIFORM;

// Of a value with either tag, so that the next is aligned for vectors.
constexpr uint32_t stored_bytes(Operand tags) {
  return tags & PREDICATE ? 32 : WARP * (tags & WIDE ? 8 : 4);
}

// Each state space has one range of addresses, which serves as its generic one too.
constexpr uint64_t SHARED_WINDOW = 0x4000'0000, LOCAL_WINDOW = 0x5000'0000;
constexpr uint64_t PARAM_WINDOW = 0x6000'0000, WINDOW_BYTES = 0x0100'0000;

// Nothing may touch so many bytes after each shared variable but the last.
constexpr uint32_t SHARED_GAP_BYTES = 1024;

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&);

// What an instruction does with its inputs, for following a bad or undefined value. From `load`
// on, that is a use. Those before `control` take an address first, and `copy` takes two.
enum class Role : uint8_t {
  compute,
  select,
  both,
  either,
  exchange,
  load,
  effect,
  swap,
  copy,
  control
};

// In the mode of a load that starts a compare-and-swap loop. That is how a GPU updates one or two
// bytes atomically, by way of the aligned word around them, which may end past their allocation.
constexpr uint32_t OF_SWAPPED_WORD = 1 << 8;

struct Instruction {
  Handler run;
  uint32_t first_operand;  // results come first
  Operand guard;           // 0 without one
  int32_t offset;          // of its address, or of its text among the strings
  uint32_t mode;           // its handler's to define
  uint32_t place;
  uint8_t results, inputs;
  Role role;
  bool owns_results : 1;  // no lane that is now inactive will read them
  bool releases : 1;      // it publishes what its block has written
  bool touches_global : 1;
  Strength strength : 2;
  bool is_pure : 1;  // its results depend on nothing but its inputs and the launch
};

// A line of source. The first place of a kernel stands for none.
struct Place {
  uint32_t file;  // among the strings
  uint32_t line;
  uint32_t caller;  // the place that it is inlined at
  uint32_t shown;   // itself or, inside a library's function, the user's call of that
};

constexpr uint32_t EXIT = UINT32_MAX;

// Lanes that have parted run the block with the lowest number first, and so meet again.
struct Block {
  uint32_t first, count;
  Operand condition;  // 0 without one
  uint32_t taken, next;
  Operand members;  // the lanes to wait for before it runs, or 0
  bool exchanges;   // they hand each other values in it
  bool ends_in_barrier;
  bool touches_memory = false;  // that other threads can see
  bool touches_global = false;
  uint32_t place = 0;    // of its last instruction or its branch
  uint32_t uniform = 0;  // so many instructions before its first run only once in a launch
};

struct Parameter {
  uint32_t offset, bytes;
};

template <class T> struct Array {
  const T* items;
  uint32_t count;

  const T* begin() const { return items; }
  const T* end() const { return items + count; }
  const T& operator[](uint32_t index) const { return items[index]; }
};

struct Kernel {
  Array<Block> blocks;
  Array<Instruction> instructions;
  Array<Operand> operands;
  Array<char> constants;
  Array<char> strings;
  Array<Place> places;
  Array<uint32_t> shared_gaps;  // where each starts
  Array<Parameter> parameters;
  Array<uint32_t> variables;  // their names among the strings; each process has its own addresses
  uint32_t register_bytes, uniform_bytes, local_bytes, parameter_bytes;
  uint32_t shared_bytes;  // before the dynamic part, and with the gaps
  uint32_t max_threads;
  Dim3 required_block;  // zeros where any will do
  uint64_t coverage_key;
  uint32_t place;        // where it starts
  uint32_t store_place;  // of its last store to global memory
  bool is_tritons;       // whose compiler, and not its author, answers for shared memory
  bool spins;            // it has a loop that only waits for memory to change
  bool keeps_extremes;   // it has an atomic minimum or maximum
};

}  // namespace cudasim
