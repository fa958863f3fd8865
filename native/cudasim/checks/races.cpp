#include "checks/races.h"

#include <algorithm>

#include "interpreter/access.h"

namespace cudasim {
namespace {

constexpr uint64_t MAX_HISTORIES = 1 << 21;
constexpr int MAX_SHIFT = 3;

}  // namespace

void Order::begin_launch() {
  if (time_ > INT32_MAX) time_ = 0, era_++;
  launch_time_ = tick();
  blocks_.clear();
}

void Order::begin_block(Dim3 index) {
  block_time_ = barrier_time_ = tick();
  has_acquired_ = false;
  blocks_.push_back({index, block_time_, 0, 0});
}

const Order::BlockRecord& Order::record_of(Stamp stamp) const {
  auto is_earlier = [](uint32_t time, const BlockRecord& block) { return time < block.start; };
  return *--std::upper_bound(blocks_.begin(), blocks_.end(), stamp.time, is_earlier);
}

// Which flag was written and read is not looked into, so a wrong protocol may pass.
bool Order::is_handed_over(Stamp stamp, bool is_read) const {
  if (!has_acquired_) return false;
  const BlockRecord& block = record_of(stamp);
  return stamp.time < (is_read ? block.reads_released : block.released);
}

bool prepare_histories(Shadow& shadow, uint64_t size, uint32_t bytes, uint32_t era) {
  int shift = std::min(__builtin_ctz(bytes), MAX_SHIFT);
  bool is_current = shadow.histories && shadow.era == era;
  if (is_current && shadow.history_shift <= shift) return true;
  uint64_t count = (size >> shift) + 1;
  if (count > MAX_HISTORIES) return false;
  auto* finer = static_cast<History*>(calloc(count, sizeof(History)));
  if (!finer) return false;
  for (uint64_t index = 0; is_current && index < count; index++)
    finer[index] = shadow.histories[index >> (shadow.history_shift - shift)];
  shadow.histories.reset(finer);
  shadow.history_shift = shift;
  shadow.era = era;
  return true;
}

// By program order, a barrier, or an instruction at which the warp's lanes meet.
inline bool Accessor::follows(Stamp earlier, uint32_t thread) const {
  if (earlier.time < beginning_) return true;
  if (!order_.is_of_this_block(earlier)) return false;
  return earlier.thread == thread || order_.is_before_barrier(earlier) ||
         (earlier.thread / WARP == thread / WARP && earlier.time < warp_.meeting_time);
}

void Accessor::check_pair(Stamp earlier, bool is_read, uint64_t address, int lane) const {
  if (order_.is_handed_over(earlier, is_read)) return;
  Strength theirs = Strength(earlier.strength), ours = in_.strength;
  if (theirs != Strength::plain && ours != Strength::plain) {
    // In shared memory `volatile` does not stand in for a barrier, unless a thread waits on it.
    bool is_one_warp = earlier.thread / WARP == warp_.first_thread / WARP;
    bool are_atomic = theirs == Strength::atomic && ours == Strength::atomic;
    if (!is_shared_ || is_one_warp || are_atomic || warp_.launch->kernel.spins) return;
  }
  if (warp_.has_raced_at == in_.place + 1) return;  // wording it again would only take time
  warp_.has_raced_at = in_.place + 1;
  Site other = warp_.launch->site(earlier.place, earlier.thread);
  other.block = order_.block_of(earlier);
  const char* relation = is_read                     ? "against a read"
                         : theirs == Strength::atomic ? "against an atomic"
                                                      : "against a write";
  report_hazard("race", described(address), warp_.site(in_, lane), relation, other);
}

void Accessor::note_read(uint64_t offset, int lane) {
  uint32_t thread = warp_.first_thread + lane;
  Stamp stamp{order_.now(), in_.place, thread, uint32_t(in_.strength), false};
  History* history = histories_ + (offset >> shift_);
  for (uint32_t done = 0; done < bytes_; done += 1 << shift_, history++) {
    if (!follows(history->write, thread) && !history->write.is_silent)
      check_pair(history->write, false, span_.start + offset, lane);
    history->reads[!follows(history->reads[0], thread)] = stamp;
  }
}

void Accessor::note_write(uint64_t offset, int lane, const char* bytes) {
  uint32_t thread = warp_.first_thread + lane, step = 1 << shift_;
  History* history = histories_ + (offset >> shift_);
  for (uint32_t done = 0; done < bytes_; done += step, history++) {
    uint64_t at = offset + done;
    // What is undefined changes with any write.
    bool changes = !is_same(span_.data + at, bytes + done, step) ||
                   (twin_ && !warp_.has_twin && !is_same(twin_ + at, bytes + done, step));
    bool is_rival = !follows(history->write, thread);
    // There, blocks that meet have wrapped their index around, whatever they write.
    changes |= is_rival && span_.shadow->is_vast && !order_.is_of_this_block(history->write);
    if (changes && is_rival) check_pair(history->write, false, span_.start + offset, lane);
    for (Stamp read : history->reads)
      if (changes && !follows(read, thread)) check_pair(read, true, span_.start + offset, lane);
    if (changes || (!is_rival && !order_.is_of_this_block(history->write)) ||
        (!is_rival && order_.is_before_barrier(history->write)))
      history->write = {order_.now(), in_.place, thread, uint32_t(in_.strength), !changes};
    else if (is_rival && access_ == Access::write)  // they all write the same
      history->write.is_silent = true;
  }
}

}  // namespace cudasim
