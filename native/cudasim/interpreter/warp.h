// The state of a running launch, and of each of its warps.
#pragma once

#include <string>
#include <unordered_map>

#include "device/status.h"
#include "ptx/kernel.h"

namespace cudasim {

constexpr int BARRIERS = 16;

struct Barrier {
  uint32_t threads;  // that it waits for; 0 for all that have not left
  uint32_t arrived;  // of those, with any that did not stay
  uint32_t ayes, votes;
};

struct Launch {
  const Kernel& kernel;
  const char* name;
  Dim3 grid, block;
  uint32_t shared_bytes;  // with the dynamic part
  std::string_view parameters;
  const uint64_t* variables;

  Dim3 block_index{};
  char* shared = nullptr;
  Barrier barriers[BARRIERS]{};
  int64_t first_budget = 0;
};

// A load from outside its allocation, whose value has so far gone nowhere.
struct BadLoad {
  std::string what, who;
};

struct Warp {
  char* bases[2];  // of its registers, and of the kernel's constants
  const Operand* operands;
  Mask mask;  // the lanes that carry out this instruction
  bool has_bad_load;
  Mask live;
  Mask carry;
  Launch* launch;
  char* local;  // one lane's after another
  uint32_t first_thread;
  uint32_t polls;  // of memory that another thread may change
  uint32_t barrier;
  Barrier vote;  // of the barrier that it has last passed
  BadLoad bad_load;
  std::unordered_map<Operand, Mask> tainted;  // the lanes whose values come from a bad load

  const Operand* of(const Instruction& in) const { return operands + in.first_operand; }

  template <class T> T* lanes(Operand operand) const {
    return reinterpret_cast<T*>(bases[operand & CONSTANT] + (operand >> TAG_BITS));
  }

  Mask predicate(Operand operand) const {
    return *lanes<Mask>(operand) ^ -Mask(operand / NEGATED & 1);
  }

  void set_predicate(Operand operand, Mask values) {
    Mask& place = *lanes<Mask>(operand);
    place = (place & ~mask) | (values & mask);
  }

  // Of a register of either width.
  uint64_t get(Operand operand, int lane) const {
    return operand & WIDE ? lanes<uint64_t>(operand)[lane] : lanes<uint32_t>(operand)[lane];
  }

  void set(Operand operand, int lane, uint64_t value) {
    if (operand & WIDE)
      lanes<uint64_t>(operand)[lane] = value;
    else
      lanes<uint32_t>(operand)[lane] = value;
  }

  int first_lane() const { return __builtin_ctz(mask); }
  Dim3 thread_index(int lane) const;
  // Names the thread and the kernel, for a report.
  std::string who(int lane) const;
};

// The lanes of a mask: `for (int lane : Lanes(mask))`.
class Lanes {
 public:
  explicit Lanes(Mask mask) : mask_(mask) {}
  Lanes begin() const { return *this; }
  Lanes end() const { return Lanes(0); }
  int operator*() const { return __builtin_ctz(mask_); }
  void operator++() { mask_ &= mask_ - 1; }
  bool operator!=(Lanes other) const { return mask_ != other.mask_; }

 private:
  Mask mask_;
};

// Runs every block, one after another. Throws Stop at a fault, and where the call is void.
void run(Launch& launch);

// bad_loads.cpp. A GPU may drop a load whose value is not needed, so that is looked into.
void note_bad_load(Warp& warp, const Instruction& in, int lane, std::string what);
void step_after_bad_load(Warp& warp, const Instruction& in);
void check_branch_after_bad_load(Warp& warp, Operand condition);
void report_unused_load(const BadLoad& load);

}  // namespace cudasim
