// What the checks keep beside a block of memory.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "device/site.h"

namespace cudasim {

enum class Strength : uint8_t { plain, is_volatile, atomic };

constexpr uint32_t MAX_PLACES = 1 << 19;

// One access. Time passes wherever threads may have been put in order.
struct Stamp {
  static constexpr uint32_t SILENT = 1 << 10;  // a write that left the value as it was

  uint32_t time;  // 0 for none
  uint32_t bits;  // as bit-fields, these would be stored one by one

  static Stamp of(uint32_t time, uint32_t place, uint32_t thread, Strength strength) {
    return {time, place << 13 | uint32_t(strength) << 11 | thread};
  }
  // For one of a warp's first lane.
  Stamp of_lane(int lane) const { return {time, bits + lane}; }
  uint32_t thread() const { return bits % MAX_THREADS; }
  bool is_silent() const { return bits & SILENT; }
  Strength strength() const { return Strength(bits >> 11 & 3); }
  uint32_t place() const { return bits >> 13; }
};

// The accesses that a later one to these bytes could race with.
struct History {
  Stamp write, reads[2];
  char before[8];  // that write
};

// Where an undefined value came from.
struct Origin {
  enum Kind : uint8_t { none, global, shared, idle_lane, racy_read } kind = none;
  Site site{};
  uint32_t race = 0;  // the number of a racy read's
};

struct Freer {
  void operator()(void* block) const { free(block); }
};

struct Shadow {
  // The same memory, as it would be had the undefined bytes held something else. A value is
  // undefined where the two differ. Null while all is defined.
  char* twin = nullptr;
  Origin origin;  // of an undefined value that was stored here
  uint64_t first_stored = UINT64_MAX, last_stored = 0;  // such values lie between these
  Site writer;  // the last store, or else the last launch that was given this memory

  std::unique_ptr<History[], Freer> histories;
  int history_shift = 0;       // each is for as many bytes as the launch's smallest access
  uint32_t history_count = 0;  // that there is room for
  uint32_t era = 0;            // of their times
  uint64_t kept_in = 0;        // the last launch that has kept them
  // Until a launch writes here, its reads are only logged. These are the ends of their chain.
  uint64_t logged_in = 0;
  uint32_t first_logged = 0, last_logged = 0;
  bool is_vast = false;  // part of an allocation that 32 bits cannot index

  // Of an undefined byte. Otherwise nothing has been written there.
  bool was_stored(uint64_t at) const {
    return origin.kind && first_stored <= at && at <= last_stored;
  }
};

// What the twin of memory that was never written holds: by turns huge, zero, and NaN or -1.
inline uint8_t twin_poison(uint64_t offset, uint8_t poison) {
  uint8_t byte = uint32_t(0xFF007F) >> offset / 8 % 3 * 8;
  return byte == poison ? 0x55 : byte;
}

void poison_twin(char* twin, uint64_t bytes, uint8_t poison);

// For memory that has got undefined bytes from other memory, by way of no kernel.
inline void inherit(Shadow& to, const Shadow& from) {
  if (!from.writer.kernel) return;
  to.origin = from.origin;
  to.first_stored = 0, to.last_stored = UINT64_MAX;
  to.writer = from.writer;
}

}  // namespace cudasim
