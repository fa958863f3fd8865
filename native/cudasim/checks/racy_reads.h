// Finds out whether a read that races with a write matters.
//
// Triton has several threads load one element, of which one stores it again, and reductions read
// what they then drop. So a launch with such reads is run again from the same memory. There each
// gives the twin of its warp the value that it would have had in the other order, and is a finding
// only if that reaches global memory, an address or a branch.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "device/memory.h"

namespace cudasim {

// A thread, how many barriers its block has passed, and the time since the launch began.
struct Moment {
  uint64_t block;
  uint32_t thread, barriers, time;
};

struct RacyByte {
  Moment write;
  char before, after;
  uint32_t race;  // its number
};

inline constexpr char AGAINST_ATOMIC[] = "against an atomic";

struct Race {
  std::string access;  // as the read is described
  const char* relation;
  Site read, write;
};

class RacyReads {
 public:
  // In the first run.
  void save(const Span& span);
  void forbid_second_run() { can_run_again_ = false; }
  uint32_t add(Race race);
  void mark(uint64_t key, RacyByte byte);

  // False if there is nothing to learn. Races that cannot be looked into are then reported.
  bool begin_second_run();
  bool is_second_run() const { return is_second_run_; }

  // In the second run. Null unless a read of that byte at this moment races. Its warp's lanes
  // last met at the time `met`.
  const RacyByte* find(uint64_t key, Moment read, uint32_t met) const;
  bool is_against_atomic(uint32_t race) const { return races_[race].relation == AGAINST_ATOMIC; }
  // `read` is the one that has mattered, if that is known.
  void confirm(uint32_t race, const Site* read) const;

  // Each block has shared memory of its own.
  static uint64_t key_of(uint64_t address, bool is_shared, uint64_t block) {
    return is_shared ? uint64_t(1) << 63 | block << 32 | address : address;
  }

 private:
  std::unordered_map<char*, std::string> saved_;
  std::unordered_map<uint64_t, RacyByte> bytes_;
  std::vector<Race> races_;
  bool can_run_again_ = true, is_second_run_ = false;
};

}  // namespace cudasim
