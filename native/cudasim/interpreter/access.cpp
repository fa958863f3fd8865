#include "interpreter/access.h"

#include "checks/undefined.h"
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

using std::to_string;

Span window_of(const Warp& warp, Space space) {
  Launch& launch = *warp.launch;
  if (space == Space::shared)
    return {SHARED_WINDOW, launch.shared_bytes, launch.shared, launch.shared_shadow};
  if (space == Space::param)
    return {PARAM_WINDOW, launch.parameters.size(), const_cast<char*>(launch.parameters.data())};
  return {LOCAL_WINDOW, launch.kernel.local_bytes, warp.local};
}

// The shared variable that is nearest to an address, or any other window as a whole.
Span part_of(const Warp& warp, Space space, uint64_t address) {
  Span part = window_of(warp, space);
  if (space != Space::shared) return part;
  uint64_t end = part.start + part.size;
  for (uint32_t gap : warp.launch->kernel.shared_gaps) {
    if (int64_t(address - SHARED_WINDOW) < gap + SHARED_GAP_BYTES / 2)
      return {part.start, SHARED_WINDOW + gap - part.start};
    part.start = SHARED_WINDOW + gap + SHARED_GAP_BYTES;
  }
  return {part.start, end - part.start};
}

bool is_global(Space space) { return space == Space::global || space == Space::constant; }

}  // namespace

Space Accessor::space_at(uint64_t address) const {
  if (space_ != Space::generic && space_ != Space::param) return space_;
  if (address - LOCAL_WINDOW < WINDOW_BYTES) return Space::local;  // as the parameters of calls are
  if (space_ == Space::param || address - PARAM_WINDOW < WINDOW_BYTES) return Space::param;
  return address - SHARED_WINDOW < WINDOW_BYTES ? Space::shared : Space::global;
}

Span Accessor::global_span(uint64_t address, int lane) {
  const Allocation* found = allocation_around(address);
  if (!found || !found->holds(address, bytes_))
    return is_pinned(address, bytes_) ? Span{address, bytes_, reinterpret_cast<char*>(address)}
                                      : Span{};
  if (found->device != current_device && found->device != EVERY_DEVICE)
    stop("wrong device: a kernel for device " + to_string(current_device) +
             " is given memory of device " + to_string(found->device),
         lane, ILLEGAL_ADDRESS);
  if (access_ != Access::write && !found->has_known_contents())
    stop_as_void("it needs values from a kernel that was not run");
  Span span = found->span_at(address);
  if (access_ == Access::read || is_second_run_) return span;
  if (warp_.has_twin) found->make_twin();
  warp_.launch->racy_reads.save(span);
  Site& writer = span.shadow->writer;
  // An undefined value keeps the store that brought it.
  if (!span.shadow->origin.kind) writer = warp_.launch->site(in_.place);
  return span;
}

bool Accessor::look_up(uint64_t address, int lane, bool may_log) {
  Space space = space_at(address);
  span_ = is_global(space) ? global_span(address, lane) : window_of(warp_, space);
  Span part = is_global(space) ? span_ : part_of(warp_, space, address);
  first_ = part.start;
  starts_ = part.size < bytes_ ? 0 : part.size - bytes_ + 1;
  lane_bytes_ = space == Space::local ? span_.size : 0;
  is_shared_ = space == Space::shared;
  twin_ = nullptr, histories_ = nullptr, logs_ = false;
  if (Shadow* shadow = span_.shadow; shadow && space != Space::constant) {
    if (is_shared_ || !is_second_run_) twin_ = shadow->twin;
    bool is_compilers = is_shared_ && warp_.launch->kernel.is_tritons;
    if (!warp_.on_twin && !is_second_run_ && !is_compilers && !device.is_like_a_gpu) {
      logs_ = may_log && !is_shared_ && can_log_read(*shadow, order_);
      if (!logs_ && prepare_histories(*shadow, span_.size, bytes_, order_))
        histories_ = shadow->histories.get();
    }
    shift_ = shadow->history_shift;
  } else if (space == Space::local && warp_.has_twin) {
    twin_ = warp_.on_twin ? warp_.local : warp_.twin_base + warp_.launch->kernel.register_bytes;
  }
  if (address - first_ >= starts_) return false;
  if (address & (bytes_ - 1)) stop("misaligned " + described(address), lane, MISALIGNED_ADDRESS);
  return true;
}

bool Accessor::find_all(Operand base, int32_t offset, Offsets& offsets) {
  if (is_second_run_) return false;
  int first_lane = warp_.first_lane();
  uint64_t first_address = address_of(warp_, base, offset, first_lane);
  bool is_found = look_up(first_address, first_lane, access_ == Access::read);
  uint64_t starts = std::exchange(starts_, 0);  // one by one, lanes look it up again
  if (!is_found || span_.size > INT32_MAX) return false;

  // Addresses are taken apart, since a vector holds twice as many halves.
  alignas(32) uint32_t lows[WARP];
  Mask stray = 0;
  if (base & WIDE) {
    const uint64_t* bases = warp_.lanes<uint64_t>(base);
    uint64_t moved = offset - first_;
    for (int lane = 0; lane < WARP; lane++) lows[lane] = bases[lane] + moved;
    stray = lanes_where([&](int lane) { return uint32_t((bases[lane] + moved) >> 32) != 0; });
  } else {
    if (first_ + starts > UINT32_MAX) return false;
    const uint32_t* bases = warp_.lanes<uint32_t>(base);
    uint32_t moved = offset - first_;
    for (int lane = 0; lane < WARP; lane++) lows[lane] = bases[lane] + moved;
  }
  uint32_t first = first_, count = starts, unaligned = bytes_ - 1;
  stray |= lanes_where(
      [&](int lane) { return (lows[lane] >= count) | (((lows[lane] + first) & unaligned) != 0); });
  if (stray & warp_.mask) return false;
  uint32_t start = first_ - span_.start, lane_bytes = lane_bytes_;
  for (int lane = 0; lane < WARP; lane++) offsets.of[lane] = lows[lane] + start + lane * lane_bytes;
  offsets.mask = warp_.mask;
  return true;
}

const char* Accessor::read_all(const Offsets& offsets) {
  const char *data = span_.data, *twin = twin_;
  if (warp_.on_twin) return twin ? twin : data;
  if (logs_) log_reads(offsets);
  if (histories_) note_reads(offsets);
  uint32_t bytes = bytes_;
  for (int lane : Lanes(twin ? offsets.mask : 0))
    if (uint32_t at = offsets.of[lane]; !is_same(data + at, twin + at, bytes)) {
      note_undefined(at, lane);
      break;
    }
  return data;
}

void Accessor::write_at(uint64_t offset, int lane, const char* bytes) {
  if (warp_.on_twin) return write_twin(offset, lane, bytes);
  if (histories_) return write_noted(offset, lane, bytes);
  copy_bytes(span_.data + offset, bytes, bytes_);
  if (twin_ && !warp_.has_twin) copy_bytes(twin_ + offset, bytes, bytes_);
}

void Accessor::write_all(const Offsets& offsets, const char* values) {
  if (histories_) return write_noted(offsets, values);
  for (int lane : Lanes(offsets.mask)) write_at(offsets.of[lane], lane, values + lane * bytes_);
}

void Accessor::note_undefined(uint64_t offset, int lane) {
  if (std::exchange(has_met_undefined_, true)) return;
  if (!span_.shadow) return meet_undefined(warp_, warp_.local_origin);
  uint64_t at = offset;
  while (span_.data[at] == twin_[at]) at++;
  if (span_.shadow->was_stored(at)) return meet_undefined(warp_, span_.shadow->origin);
  meet_undefined(warp_, {is_shared_ ? Origin::shared : Origin::global, warp_.site(in_, lane)});
}

void Accessor::write_twin(uint64_t offset, int lane, const char* bytes) {
  if (!twin_) return;
  copy_bytes(twin_ + offset, bytes, bytes_);
  const char* real =
      span_.shadow ? span_.data : warp_.twin_base + warp_.launch->kernel.register_bytes;
  if (is_same(real + offset, bytes, bytes_)) {
    if (!(in_.touches_global && warp_.steered >> lane & 1)) return;
    for (uint32_t byte = 0; byte < bytes_; byte++) twin_[offset + byte] = ~bytes[byte];
  }
  if (Shadow* shadow = span_.shadow) {
    shadow->first_stored = std::min(shadow->first_stored, offset);
    shadow->last_stored = std::max(shadow->last_stored, offset + bytes_ - 1);
  }
  if (std::exchange(has_met_undefined_, true)) return;
  const Origin& origin = origin_of_inputs(warp_, in_);
  if (!origin.kind) return;
  if (!span_.shadow) {
    warp_.local_origin = origin;
    return;
  }
  span_.shadow->origin = origin;
  span_.shadow->writer = warp_.site(in_, lane);
}

char* Accessor::find_last_word(uint64_t address, uint32_t& inside) const {
  const Allocation* found = allocation_around(address);
  if (bytes_ != WORD_BYTES || address % WORD_BYTES || !found || !found->holds(address, 1))
    return nullptr;
  inside = found->start + found->size - address;
  Span span = found->span_at(address);
  if (access_ != Access::read) found->make_twin(), warp_.launch->racy_reads.forbid_second_run();
  bool is_twins = warp_.on_twin && span.shadow->twin;
  return (is_twins ? span.shadow->twin : span.data) + (address - span.start);
}

std::string Accessor::described(uint64_t address) const {
  Space space = space_at(address);
  if (is_global(space))
    return access_text(space == Space::global ? "global" : "constant", access_, bytes_) +
           place_text(address, bytes_, warp_.launch->parameters);
  Span window = part_of(warp_, space, address);
  const char* sort = space == Space::shared  ? "shared"
                     : space == Space::param ? "parameter"
                                             : "local";
  std::string name = to_string(window.size) + " bytes of " + sort + " memory";
  bool inside =
      address - window.start < window.size && bytes_ <= window.size - (address - window.start);
  return access_text(sort, access_, bytes_) +
         (inside ? "at " + to_string(address - window.start) + " bytes into " + name
                 : beside_text(address, window.start, window.size, name));
}

void Accessor::refuse(uint64_t address, int lane) const {
  stop("invalid " + described(address), lane, ILLEGAL_ADDRESS);
}

void Accessor::stop(const std::string& what, int lane, Error error) const {
  print(report_text(what, warp_.site(in_, lane)));
  stop_with(error);
}

}  // namespace cudasim
