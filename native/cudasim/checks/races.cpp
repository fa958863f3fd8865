#include "checks/races.h"

#include <algorithm>

#include "checks/undefined.h"
#include "interpreter/access.h"

namespace cudasim {
namespace {

constexpr uint64_t MAX_HISTORIES = 1 << 21;
constexpr int MAX_SHIFT = 3;
constexpr uint32_t MAX_LOGGED_READS = 1 << 14;

struct LoggedRead {
  Offsets offsets;
  Viewpoint viewpoint;
  Stamp stamp;  // of the warp's first lane
  uint32_t bytes;
  uint32_t next;  // of the same memory
};

// Of the running launch.
LoggedRead logged_reads[MAX_LOGGED_READS];
uint32_t logged_count;

inline void add_read(History& history, Stamp read, const Viewpoint& viewpoint) {
  history.reads[!viewpoint.follows(history.reads[0], read.thread())] = read;
}

// A GPU's arithmetic has one NaN, where the host's has one of each sign.
inline bool is_same_value(const char* first, const char* second, uint32_t bytes) {
  auto is_nan = [](const char* data) {
    return !memcmp(data, "\0\0\xC0\x7F", 4) || !memcmp(data, "\0\0\xC0\xFF", 4);
  };
  return is_same(first, second, bytes) || (bytes == 4 && is_nan(first) && is_nan(second));
}

const char* relation_to(Stamp write) {
  return write.strength() == Strength::atomic ? AGAINST_ATOMIC : "against a write";
}

// Stamps of earlier launches race with nothing, so they need not be cleared.
bool make_room(Shadow& shadow, uint64_t size, uint32_t bytes, const Order& order) {
  int shift = std::min(__builtin_ctz(bytes), MAX_SHIFT);
  bool is_current = shadow.kept_in == order.launch();
  if (is_current && shadow.history_shift <= shift) return true;
  uint64_t count = (size >> shift) + 1;
  if (count > MAX_HISTORIES) return false;
  if (is_current || shadow.era != order.era() || shadow.history_count < count) {
    auto* finer = static_cast<History*>(calloc(count, sizeof(History)));
    if (!finer) return false;
    for (uint64_t index = 0; is_current && index < count; index++) {
      int split = shadow.history_shift - shift;
      History& history = finer[index] = shadow.histories[index >> split];
      memmove(history.before, history.before + (index % (1 << split) << shift), 1 << shift);
    }
    shadow.histories.reset(finer);
    shadow.history_count = count;
    shadow.era = order.era();
  }
  shadow.history_shift = shift;
  shadow.kept_in = order.launch();
  return true;
}

void add_logged_reads(Shadow& shadow, uint64_t size, const Order& order) {
  for (uint32_t number = shadow.first_logged;; number = logged_reads[number].next) {
    const LoggedRead& read = logged_reads[number];
    if (make_room(shadow, size, read.bytes, order))
      for (int lane : Lanes(read.offsets.mask))
        for (uint32_t done = 0; done < read.bytes; done += 1 << shadow.history_shift)
          add_read(shadow.histories[(read.offsets.of[lane] + done) >> shadow.history_shift],
                   read.stamp.of_lane(lane), read.viewpoint);
    if (number == shadow.last_logged) return;
  }
}

// Calls `work` with the number of bytes that one history is for, as a constant.
template <class Work> void with_step(int shift, Work work) {
  switch (shift) {
    case 0: return work(std::integral_constant<uint32_t, 1>());
    case 1: return work(std::integral_constant<uint32_t, 2>());
    case 2: return work(std::integral_constant<uint32_t, 4>());
    default: return work(std::integral_constant<uint32_t, 1 << MAX_SHIFT>());
  }
}

}  // namespace

void Order::begin_launch() {
  launches_++;
  logged_count = 0;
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

bool prepare_histories(Shadow& shadow, uint64_t size, uint32_t bytes, const Order& order) {
  if (std::exchange(shadow.logged_in, 0) == order.launch()) add_logged_reads(shadow, size, order);
  return make_room(shadow, size, bytes, order);
}

bool can_log_read(const Shadow& shadow, const Order& order) {
  return shadow.kept_in != order.launch() && logged_count < MAX_LOGGED_READS;
}

inline Viewpoint Accessor::viewpoint() const {
  return order_.viewpoint(is_shared_, warp_.meeting_time);
}

inline Stamp Accessor::first_stamp() const {
  return Stamp::of(order_.now(), in_.place, warp_.first_thread, in_.strength);
}

bool Accessor::races_with(Stamp earlier, bool is_read) const {
  if (order_.is_handed_over(earlier, is_read)) return false;
  Strength theirs = earlier.strength(), ours = in_.strength;
  if (theirs == Strength::plain || ours == Strength::plain) return true;
  // In shared memory `volatile` does not stand in for a barrier, unless a thread waits on it.
  bool is_one_warp = earlier.thread() / WARP == warp_.first_thread / WARP;
  bool are_atomic = theirs == Strength::atomic && ours == Strength::atomic;
  return is_shared_ && !is_one_warp && !are_atomic && !warp_.launch->kernel.spins;
}

Site Accessor::site_of(Stamp stamp) const {
  Site site = warp_.launch->site(stamp.place(), stamp.thread());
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

void Accessor::log_reads(const Offsets& offsets) {
  Shadow& shadow = *span_.shadow;
  if (std::exchange(shadow.logged_in, order_.launch()) == order_.launch())
    logged_reads[shadow.last_logged].next = logged_count;
  else
    shadow.first_logged = logged_count;
  shadow.last_logged = logged_count;
  logged_reads[logged_count++] = {offsets, viewpoint(), first_stamp(), bytes_, 0};
}

template <uint32_t step>
__attribute__((always_inline)) inline void Accessor::note_read(const Viewpoint& view, Stamp stamp,
                                                               uint64_t offset) {
  History* history = histories_ + offset / step;
  for (uint64_t at = offset, end = offset + bytes_; at < end; at += step, history++) {
    Stamp write = history->write;
    if (!view.follows(write, stamp.thread()) && !write.is_silent() && races_with(write, false))
      note_racy_read(stamp, write, at, history->before, span_.data + at);
    add_read(*history, stamp, view);
  }
}

void Accessor::note_read(uint64_t offset, int lane) {
  with_step(shift_,
            [&](auto step) { note_read<step>(viewpoint(), first_stamp().of_lane(lane), offset); });
}

void Accessor::note_reads(const Offsets& offsets) {
  with_step(shift_, [&](auto step) {
    Viewpoint view = viewpoint();
    Stamp first = first_stamp();
    for (int lane : Lanes(offsets.mask))
      note_read<step>(view, first.of_lane(lane), offsets.of[lane]);
  });
}

// For a write at `at`, of which `offset` is the start, that something earlier may race with.
void Accessor::check_write(const History& history, Stamp stamp, uint64_t offset, uint64_t at,
                           const char* bytes) {
  Viewpoint view = viewpoint();
  Stamp last = history.write;
  if (!view.follows(last, stamp.thread()) && races_with(last, false) &&
      !std::exchange(has_raced_, true))
    report_hazard("race", described(span_.start + offset), warp_.site(in_, stamp.thread() % WARP),
                  relation_to(last), site_of(last));
  for (Stamp read : history.reads)
    if (!view.follows(read, stamp.thread()) && races_with(read, true))
      note_racy_read(read, stamp, at, span_.data + at, bytes);
}

template <uint32_t step>
__attribute__((always_inline)) inline void Accessor::write_noted(const Viewpoint& view, Stamp stamp,
                                                                 uint64_t offset,
                                                                 const char* bytes) {
  uint32_t thread = stamp.thread();
  History* history = histories_ + offset / step;
  char *data = span_.data, *twin = warp_.has_twin ? nullptr : twin_;
  for (uint64_t at = offset, end = offset + bytes_; at < end;
       at += step, bytes += step, history++) {
    Stamp last = history->write;
    bool is_rival = !view.follows(last, thread);
    // What is undefined changes with any write. And where a tensor is vast, blocks that write the
    // same bytes have wrapped their index around, whatever they write.
    bool changes = !is_same_value(data + at, bytes, step) ||
                   (twin && !is_same_value(twin + at, bytes, step)) ||
                   (is_rival && span_.shadow->is_vast && !order_.is_of_this_block(last));
    if (changes) {
      if (is_rival || !view.follows(history->reads[0], thread) ||
          !view.follows(history->reads[1], thread))
        check_write(*history, stamp, offset, at, bytes);
      history->write = stamp;
      memcpy(history->before, data + at, step);
    } else if (is_rival) {
      if (access_ == Access::write) history->write.bits |= Stamp::SILENT;  // all write alike
    } else if (order_.is_before_barrier(last)) {
      history->write = stamp;
      history->write.bits |= Stamp::SILENT;
    }
    memcpy(data + at, bytes, step);
    if (twin) memcpy(twin + at, bytes, step);
  }
}

void Accessor::write_noted(uint64_t offset, int lane, const char* bytes) {
  with_step(shift_, [&](auto step) {
    write_noted<step>(viewpoint(), first_stamp().of_lane(lane), offset, bytes);
  });
}

void Accessor::write_noted(const Offsets& offsets, const char* values) {
  with_step(shift_, [&](auto step) {
    Viewpoint view = viewpoint();
    Stamp first = first_stamp();
    for (int lane : Lanes(offsets.mask))
      write_noted<step>(view, first.of_lane(lane), offsets.of[lane], values + lane * bytes_);
  });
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
