// Device memory. An address encodes its allocation, and means nothing to the host, which faults.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "device/shadow.h"

namespace cudasim {

// Linux maps nothing here by itself. Mirrored in opfuzz/_native/cudasim.py.
constexpr uint64_t DEVICE_START = 0x3000'0000'0000, DEVICE_BYTES = uint64_t(1) << 45;
constexpr int NO_LABEL = -1, EVERY_DEVICE = -1;
constexpr uint32_t WORD_BYTES = 4;  // the memory behind an allocation has whole words

// Bytes that lie together on the host too.
struct Span {
  uint64_t start, size;
  char* data;
  Shadow* shadow;
};

class Contents;

struct Allocation {
  uint64_t start;
  uint64_t size;
  Contents* contents;  // null once it is freed
  uint64_t serial;     // counts allocations
  int label;           // the number of the argument tensor that it holds
  int device;
  bool is_reserved;  // only the pages that are touched exist

  bool holds(uint64_t address, uint64_t bytes) const {
    return contents && address - start <= size && bytes <= size - (address - start);
  }
  // False where a kernel that was skipped may have written it.
  bool has_known_contents() const;
  // The whole of it, or one page of a reserved one.
  Span span_at(uint64_t address) const;
  // Defines a range by a repeating pattern.
  void fill(uint64_t address, uint64_t bytes, std::string_view pattern);
  // Gives it a twin, before something undefined is stored in it.
  void make_twin() const;
  // For a range that has just been written with defined values.
  void define(uint64_t address, uint64_t bytes) const;
};

inline bool is_device_address(uint64_t address) { return address - DEVICE_START < DEVICE_BYTES; }

// 0 if there is no room. A `constant` one is on every device, and skipped kernels leave it alone.
uint64_t allocate(uint64_t size, bool constant = false);
bool release(uint64_t address);
uint64_t allocated_bytes();
// The one whose stretch of addresses this is in, which may be freed or end before it.
Allocation* allocation_around(uint64_t address);
std::vector<const Allocation*> live_allocations();
// The live ones that a kernel's parameters seem to point into.
std::vector<const Allocation*> pointed_to(std::string_view parameters);
// For a kernel that was skipped, in whole or in part, and may have written anything.
void forget_contents();
// Allocations up to this one have unknown contents.
extern uint64_t last_forgotten_serial;

// Page-locked host memory, which kernels can reach.
void pin(void* start, uint64_t size);
bool unpin(void* start);
bool is_pinned(uint64_t address, uint64_t bytes);

}  // namespace cudasim
