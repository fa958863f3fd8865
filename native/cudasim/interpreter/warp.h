// The state of a running launch, and of each of its warps.
#pragma once

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "checks/races.h"
#include "checks/trace.h"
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
  Order& order;
  Trace* trace;     // null while none is kept
  bool is_sampled;  // at most three blocks run along each side of the grid

  Dim3 block_index{};
  char* uniform = nullptr;
  char* has_run = nullptr;  // for each block of instructions
  char* shared = nullptr;
  Shadow* shared_shadow = nullptr;
  Barrier barriers[BARRIERS]{};
  int64_t first_budget = 0;
  RacyReads racy_reads{};
  std::vector<Origin> origins{1};  // that registers' numbers stand for; the first is none

  Site site(uint32_t place) const;
  // Of a thread in the running block.
  Site site(uint32_t place, uint32_t thread) const;
  Dim3 thread_index(uint32_t thread) const;
};

// What cp.async has read, and writes to shared memory only once it is waited for.
struct Copy {
  const Instruction* in;
  uint32_t address;
  uint8_t lane, bytes, age;  // in groups that have been committed since
  char data[16];
};

// A load from outside its allocation, whose value has so far gone nowhere.
struct BadLoad {
  std::string what;
  Site site;
};

struct Warp {
  char* bases[3];  // of its registers, the kernel's constants and the launch's uniform values
  const Operand* operands;
  Mask mask;        // the lanes that carry out this instruction
  bool is_watched;  // it has a bad load or a twin
  bool has_bad_load, has_twin, on_twin;
  Mask live;
  Mask carry;
  Launch* launch;
  char* local;  // one lane's after another
  uint32_t first_thread;
  uint32_t polls;  // of memory that another thread may change
  uint32_t barrier, barrier_place;
  uint32_t meeting_time;  // when its lanes last waited for each other
  std::vector<Copy> copies;
  Barrier vote;  // of the barrier that it has last passed
  BadLoad bad_load;
  std::unordered_map<Operand, Mask> tainted;  // the lanes whose values come from a bad load

  // checks/undefined.h
  std::vector<char> twin_memory;
  char* twin_base;
  Mask twin_carry;
  std::vector<Copy> twin_copies;
  std::vector<uint8_t> origins;  // for each word of its registers
  uint8_t new_origin;
  Mask steered;  // the lanes whose next store to global memory an undefined value has selected
  uint8_t steering_origin;
  Origin local_origin;

  const Operand* of(const Instruction& in) const { return operands + in.first_operand; }

  template <class T> T* lanes(Operand operand) const {
    return reinterpret_cast<T*>(bases[operand & COMMON] + (operand >> TAG_BITS));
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
  Dim3 thread_index(int lane) const { return launch->thread_index(first_thread + lane); }
  Site site(const Instruction& in, int lane) const {
    return launch->site(in.place, first_thread + lane);
  }
  void meet() { meeting_time = launch->order.tick(); }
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

// checks/bad_loads.cpp. A GPU may drop a load whose value is not needed, so that is looked into.
void note_bad_load(Warp& warp, const Instruction& in, int lane, std::string what);
// Before the instruction runs. `warp.mask` is still without its guard.
void follow_bad_load(Warp& warp, const Instruction& in);
void check_branch_after_bad_load(Warp& warp, Operand condition);
void report_unused_load(const BadLoad& load);

}  // namespace cudasim
