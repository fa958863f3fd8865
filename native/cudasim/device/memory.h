// Device memory. An address encodes its allocation, and means nothing to the host, which faults.
#pragma once

#include <cstdint>
#include <vector>

namespace cudasim {

// Linux maps nothing here by itself. Mirrored in opfuzz/_native/cudasim.py.
constexpr uint64_t DEVICE_START = 0x3000'0000'0000, DEVICE_BYTES = uint64_t(1) << 45;
constexpr int NO_LABEL = -1;
constexpr uint32_t WORD_BYTES = 4;  // the memory behind an allocation has whole words

struct Allocation {
  uint64_t start;
  uint64_t size;
  char* data;       // null once it is freed
  uint64_t serial;  // counts allocations
  int label;        // the number of the argument tensor that it holds

  bool holds(uint64_t address, uint64_t bytes) const {
    return data && address - start <= size && bytes <= size - (address - start);
  }
  // False where a kernel that was skipped may have written it.
  bool has_known_contents() const;
};

inline bool is_device_address(uint64_t address) { return address - DEVICE_START < DEVICE_BYTES; }

// 0 if there is no room. A skipped kernel is taken to leave a `constant` one alone.
uint64_t allocate(uint64_t size, bool constant = false);
bool release(uint64_t address);
uint64_t allocated_bytes();
// The one whose stretch of addresses this is in, which may be freed or end before it.
Allocation* allocation_around(uint64_t address);
std::vector<const Allocation*> live_allocations();
// For a kernel without PTX, which may have written anything.
void forget_contents();

// Page-locked host memory, which kernels can reach.
void pin(void* start, uint64_t size);
bool unpin(void* start);
bool is_pinned(uint64_t address, uint64_t bytes);

}  // namespace cudasim
