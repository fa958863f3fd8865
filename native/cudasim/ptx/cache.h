// Memory that a process shares with its forks, so that a kernel is unpacked and decoded only once.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace cudasim::cache {

inline uint64_t key_of(std::string_view text, uint64_t within = 0) {
  return (std::hash<std::string_view>()(text) ^ within) * 0x9e3779b97f4a7c15 + (within >> 29);
}

// Aligned for any vector, and never freed. Once the cache is full, it is this process's alone.
char* allocate(size_t bytes);
// `value` is from `allocate`, and complete.
void publish(uint64_t key, const void* value);
const void* find(uint64_t key);

}  // namespace cudasim::cache
