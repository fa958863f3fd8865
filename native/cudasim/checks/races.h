// Finds races: two threads touch the same bytes, one changes them, and nothing orders the two.
//
// Threads run one after another here, so each access is held against the stamps of earlier ones.
#pragma once

#include <vector>

#include "checks/racy_reads.h"
#include "device/shadow.h"

namespace cudasim {

// The lanes of a warp that take part in one access, and how far into a block of memory each is.
struct Offsets {
  uint32_t of[WARP];
  uint32_t mask;
};

// What is known to come before a warp's accesses at one moment.
struct Viewpoint {
  uint32_t beginning;  // before this, nothing in that sort of memory can race with them
  uint32_t block_time, barrier_time, meeting_time;

  // By program order, a barrier, or an instruction at which the warp's lanes meet.
  bool follows(Stamp earlier, uint32_t thread) const {
    if (earlier.time < beginning) return true;
    if (earlier.time < barrier_time) return earlier.time >= block_time;
    uint32_t apart = earlier.thread() ^ thread;
    return !apart || (apart < WARP && earlier.time < meeting_time);
  }
};

// What has put the threads of a launch in order so far.
class Order {
 public:
  void begin_launch();
  void begin_block(Dim3 index);
  void pass_barrier() { barrier_time_ = tick(), barriers_++; }
  uint32_t tick() { return ++time_; }
  // A fence or a release publishes all that the block has done, and any strong write its reads.
  void release() { blocks_.back().released = blocks_.back().reads_released = tick(); }
  void release_reads() { blocks_.back().reads_released = tick(); }
  void acquire() { has_acquired_ = true; }

  uint32_t now() const { return time_; }
  uint32_t era() const { return era_; }
  uint64_t launch() const { return launches_; }
  // Of a warp whose lanes last met at that time.
  Viewpoint viewpoint(bool is_shared, uint32_t met) const {
    return {is_shared ? block_time_ : launch_time_, block_time_, barrier_time_, met};
  }
  bool is_of_this_block(Stamp stamp) const { return stamp.time >= block_time_; }
  bool is_before_barrier(Stamp stamp) const { return stamp.time < barrier_time_; }
  bool is_handed_over(Stamp stamp, bool is_read) const;
  // Of an access that nothing orders before this moment.
  Moment moment_of(Stamp stamp) const {
    return {uint64_t(&record_of(stamp) - blocks_.data()), stamp.thread(), barriers_,
            since_launch(stamp.time)};
  }
  Moment moment_of(uint32_t thread) const {
    return {blocks_.size() - 1, thread, barriers_, since_launch(time_)};
  }
  uint32_t since_launch(uint32_t time) const {
    return time < launch_time_ ? 0 : time - launch_time_;
  }
  Dim3 block_of(Stamp stamp) const { return record_of(stamp).index; }

 private:
  struct BlockRecord {
    Dim3 index;
    uint32_t start, released, reads_released;
  };
  const BlockRecord& record_of(Stamp stamp) const;

  uint32_t time_ = 0, era_ = 1;  // a new era begins before the time can wrap around
  uint32_t launch_time_ = 0, block_time_ = 0, barrier_time_ = 0, barriers_ = 0;
  uint64_t launches_ = 0;
  bool has_acquired_ = false;
  std::vector<BlockRecord> blocks_;
};

// Makes room for the history of accesses of `bytes` each. False where the memory is too large.
bool prepare_histories(Shadow& shadow, uint64_t size, uint32_t bytes, const Order& order);
// Most memory that a launch reads, it never writes. Such reads wait in a log, and go into the
// histories only when those are prepared. False where that has been done, or the log is full.
bool can_log_read(const Shadow& shadow, const Order& order);

}  // namespace cudasim
