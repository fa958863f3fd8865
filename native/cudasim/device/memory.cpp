#include "device/memory.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>

#include "device/contents.h"
#include "device/limits.h"
#include "device/status.h"

namespace cudasim {
namespace {

constexpr uint32_t SLOTS = 1 << 16;
constexpr uint64_t SLOT_BYTES = DEVICE_BYTES / SLOTS;
// SLOTS over the golden ratio. Allocations that follow one another then lie terabytes apart, so
// that a wild index still has one nearest, and an address is not used again for as long as can be.
constexpr uint32_t SLOT_STEP = 40503;

Allocation records[SLOTS];  // in turn, so that a fork touches few pages
uint16_t record_of_slot[SLOTS];
uint32_t next_record;
uint64_t serials, bytes_in_use;

std::map<uint64_t, uint64_t>& pinned() {
  static auto* ranges = new std::map<uint64_t, uint64_t>;
  return *ranges;
}

bool is_slot_taken(uint32_t slot) {
  const Allocation& record = records[record_of_slot[slot]];
  return record.contents && DEVICE_START + slot * SLOT_BYTES - record.start < record.size;
}

bool are_slots_free(uint32_t first, uint64_t count) {
  if (first + count > SLOTS) return false;
  for (uint32_t slot = first; slot < first + count; slot++)
    if (is_slot_taken(slot)) return false;
  return true;
}

uint64_t refuse() {
  device.status->events |= FAILED_ALLOCATION;
  return 0;
}

}  // namespace

uint64_t last_forgotten_serial;

bool Allocation::has_known_contents() const { return serial > last_forgotten_serial; }

Span Allocation::span_at(uint64_t address) const {
  Span span = contents->span_at(address - start);
  span.start += start;
  return span;
}

void Allocation::fill(uint64_t address, uint64_t bytes, std::string_view pattern) {
  contents->fill(address - start, bytes, pattern);
  if (bytes == size) serial = std::max(serial, ++serials);
}

void Allocation::make_twin() const { contents->make_twin(); }

void Allocation::define(uint64_t address, uint64_t bytes) const {
  contents->define(address - start, bytes);
}

uint64_t allocate(uint64_t size, bool constant) {
  bool is_reserved = size >= device.reserves_from && !constant && !device.is_like_a_gpu;
  bool is_too_large = size > device.largest_request && !device.is_like_a_gpu;
  if (is_reserved ? size > MAX_RESERVED_BYTES : is_too_large || size > MEMORY_BYTES - bytes_in_use)
    return refuse();
  uint64_t slots = size / SLOT_BYTES + 1;
  for (uint32_t tries = 0; tries < SLOTS; tries++) {
    uint32_t number = ++next_record % SLOTS, first = number * SLOT_STEP % SLOTS;
    if (!number || records[number].contents || !are_slots_free(first, slots)) continue;
    Contents* contents = new Contents(size, is_reserved);
    uint64_t start = DEVICE_START + first * SLOT_BYTES;
    records[number] = {start,      size,
                       contents,   constant ? UINT64_MAX : ++serials,
                       NO_LABEL,   constant ? EVERY_DEVICE : current_device,
                       is_reserved};
    for (uint32_t slot = first; slot < first + slots; slot++) record_of_slot[slot] = number;
    bytes_in_use += is_reserved ? 0 : size;
    return start;
  }
  return refuse();
}

bool release(uint64_t address) {
  Allocation* found = allocation_around(address);
  if (!found || !found->contents || found->start != address) return false;
  delete std::exchange(found->contents, nullptr);
  bytes_in_use -= found->is_reserved ? 0 : found->size;
  return true;
}

uint64_t allocated_bytes() { return bytes_in_use; }

Allocation* allocation_around(uint64_t address) {
  if (!is_device_address(address)) return nullptr;
  uint16_t number = record_of_slot[(address - DEVICE_START) / SLOT_BYTES];
  return number ? &records[number] : nullptr;
}

std::vector<const Allocation*> live_allocations() {
  std::vector<const Allocation*> live;
  for (uint32_t number = 1; number < SLOTS && number <= next_record; number++)
    if (records[number].contents) live.push_back(&records[number]);
  return live;
}

std::vector<const Allocation*> pointed_to(std::string_view parameters) {
  std::vector<const Allocation*> found;
  for (size_t at = 0; at + 8 <= parameters.size(); at += 8) {
    uint64_t word;
    memcpy(&word, parameters.data() + at, 8);
    const Allocation* one = allocation_around(word);
    if (one && one->contents) found.push_back(one);
  }
  return found;
}

void forget_contents() { last_forgotten_serial = serials; }

void pin(void* start, uint64_t size) { pinned()[uint64_t(start)] = size; }

bool unpin(void* start) { return pinned().erase(uint64_t(start)); }

bool is_pinned(uint64_t address, uint64_t bytes) {
  auto after = pinned().upper_bound(address);
  if (after == pinned().begin()) return false;
  auto [start, size] = *--after;
  return address - start <= size && bytes <= size - (address - start);
}

}  // namespace cudasim
