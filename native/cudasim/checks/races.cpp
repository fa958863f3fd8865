#include "checks/races.h"

#include <algorithm>

#include "checks/undefined.h"
#include "interpreter/access.h"

namespace cudasim {
namespace {

constexpr uint64_t MAX_HISTORIES = 1 << 21;
constexpr int MAX_SHIFT = 3;

// A GPU's arithmetic has one NaN, where the host's has one of each sign.
bool is_same_value(const char* first, const char* second, uint32_t bytes) {
  auto is_nan = [](const char* data) {
    return !memcmp(data, "\0\0\xC0\x7F", 4) || !memcmp(data, "\0\0\xC0\xFF", 4);
  };
  return is_same(first, second, bytes) || (bytes == 4 && is_nan(first) && is_nan(second));
}

const char* relation_to(Stamp write) {
  return Strength(write.strength) == Strength::atomic ? AGAINST_ATOMIC : "against a write";
}

}  // namespace

void Order::begin_launch() {
  if (time_ > INT32_MAX) time_ = 0, era_++;
  launch_time_ = tick();
  blocks_.clear();
}

void Order::begin_block(Dim3 index) {
  block_time_ = barrier_time_ = tick();
  has_acquired_ = false;
  barriers_ = 0;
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
  for (uint64_t index = 0; is_current && index < count; index++) {
    int split = shadow.history_shift - shift;
    History& history = finer[index] = shadow.histories[index >> split];
    memmove(history.before, history.before + (index % (1 << split) << shift), 1 << shift);
  }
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

bool Accessor::races_with(Stamp earlier, bool is_read) const {
  if (order_.is_handed_over(earlier, is_read)) return false;
  Strength theirs = Strength(earlier.strength), ours = in_.strength;
  if (theirs == Strength::plain || ours == Strength::plain) return true;
  // In shared memory `volatile` does not stand in for a barrier, unless a thread waits on it.
  bool is_one_warp = earlier.thread / WARP == warp_.first_thread / WARP;
  bool are_atomic = theirs == Strength::atomic && ours == Strength::atomic;
  return is_shared_ && !is_one_warp && !are_atomic && !warp_.launch->kernel.spins;
}

Site Accessor::site_of(Stamp stamp) const {
  Site site = warp_.launch->site(stamp.place, stamp.thread);
  site.block = order_.block_of(stamp);
  return site;
}

// `before` and `after` are what the history's bytes at `at` hold around the write.
void Accessor::note_racy_read(Stamp read, Stamp write, uint64_t at, const char* before,
                              const char* after) {
  RacyReads& racy = warp_.launch->racy_reads;
  if (!race_) {  // one wording serves for all lanes
    std::string access =
        Accessor(warp_, in_, space_, Access::read, bytes_).described(span_.start + at);
    race_ = racy.add({access, relation_to(write), site_of(read), site_of(write)});
  }
  uint64_t block = order_.moment_of(0).block;
  for (uint32_t byte = 0; byte < 1u << shift_; byte++)
    racy.mark(RacyReads::key_of(span_.start + at + byte, is_shared_, block),
              {order_.moment_of(write), before[byte], after[byte], *race_});
}

void Accessor::note_read(uint64_t offset, int lane) {
  uint32_t thread = warp_.first_thread + lane;
  Stamp stamp{order_.now(), in_.place, thread, uint32_t(in_.strength), false};
  History* history = histories_ + (offset >> shift_);
  for (uint32_t done = 0; done < bytes_; done += 1 << shift_, history++) {
    Stamp write = history->write;
    if (!follows(write, thread) && !write.is_silent && races_with(write, false))
      note_racy_read(stamp, write, offset + done, history->before, span_.data + offset + done);
    history->reads[!follows(history->reads[0], thread)] = stamp;
  }
}

void Accessor::note_write(uint64_t offset, int lane, const char* bytes) {
  uint32_t thread = warp_.first_thread + lane, step = 1 << shift_;
  History* history = histories_ + (offset >> shift_);
  for (uint32_t done = 0; done < bytes_; done += step, history++) {
    uint64_t at = offset + done;
    Stamp last = history->write;
    bool is_rival = !follows(last, thread);
    // What is undefined changes with any write. And where a tensor is vast, blocks that write the
    // same bytes have wrapped their index around, whatever they write.
    bool changes = !is_same_value(span_.data + at, bytes + done, step) ||
                   (twin_ && !warp_.has_twin && !is_same_value(twin_ + at, bytes + done, step)) ||
                   (is_rival && span_.shadow->is_vast && !order_.is_of_this_block(last));
    Stamp stamp{order_.now(), in_.place, thread, uint32_t(in_.strength), !changes};
    if (!changes) {
      if (is_rival && access_ == Access::write) history->write.is_silent = true;  // all write alike
      if (!is_rival && order_.is_before_barrier(last)) history->write = stamp;
      continue;
    }
    if (is_rival && races_with(last, false) && !std::exchange(has_raced_, true))
      report_hazard("race", described(span_.start + offset), warp_.site(in_, lane),
                    relation_to(last), site_of(last));
    for (Stamp read : history->reads)
      if (!follows(read, thread) && races_with(read, true))
        note_racy_read(read, stamp, at, span_.data + at, bytes + done);
    history->write = stamp;
    copy_bytes(history->before, span_.data + at, step);
  }
}

// The twin gets what the read would have given in the other order.
const char* Accessor::read_again(uint64_t offset, int lane) {
  static char others[WARP][MAX_ACCESS_BYTES];
  const char* data = (warp_.on_twin && twin_ ? twin_ : span_.data) + offset;
  Moment moment = order_.moment_of(warp_.first_thread + lane);
  uint32_t met = order_.since_launch(warp_.meeting_time);
  memcpy(others[lane], data, bytes_);
  for (uint32_t byte = 0; access_ == Access::read && span_.shadow && byte < bytes_; byte++) {
    uint64_t key = RacyReads::key_of(span_.start + offset + byte, is_shared_, moment.block);
    const RacyByte* racy = warp_.launch->racy_reads.find(key, moment, met);
    if (!racy) continue;
    others[lane][byte] = span_.data[offset + byte] == racy->after ? racy->before : racy->after;
    if (!warp_.on_twin && !std::exchange(has_met_undefined_, true))
      meet_undefined(warp_, {Origin::racy_read, warp_.site(in_, lane), racy->race});
  }
  if (warp_.on_twin) return others[lane];
  if (twin_ && !is_same(data, twin_ + offset, bytes_)) note_undefined(offset, lane);
  return data;
}

}  // namespace cudasim
