// Finds barriers that only a part of a block reaches, and masks that name the wrong lanes.
#pragma once

#include "interpreter/warp.h"

namespace cudasim {

// A thread may leave the kernel while others wait, but it may not go round their barrier.
class BarrierWatch {
 public:
  void begin_launch() { verdicts_.clear(); }
  void begin_block() { furthest_ = {}, waiting_ = {}; }

  void note_work(const Warp& warp, uint32_t block) {
    if (block >= furthest_.block) furthest_ = {block, warp.first_thread + warp.first_lane(), true};
  }
  // For lanes that have run `block`, which ends in a barrier for the whole block.
  void note_arrival(const Warp& warp, uint32_t block);
  void check_opening(const Launch& launch);
  void report_deadlock(const Warp& warp) const;

 private:
  struct Visit {
    uint32_t block, thread;
    bool is_set;
  };
  bool comes_after(const Kernel& kernel, uint32_t block, uint32_t barrier);

  Visit furthest_{};  // of the blocks that touch memory
  Visit waiting_{};
  std::unordered_map<uint64_t, bool> verdicts_;
};

// For the lanes that are about to run a block which starts with a shuffle, a vote or their kin.
// With `gives_up`, those that its mask names are waiting elsewhere.
void check_members(Warp& warp, const Block& block, bool gives_up);

}  // namespace cudasim
