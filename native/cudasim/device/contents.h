// The host memory behind an allocation.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "device/memory.h"

namespace cudasim {

class Contents {
 public:
  // Throws std::bad_alloc.
  Contents(uint64_t size, bool is_reserved);
  ~Contents() { free(shadow_.twin); }

  // Its start is an offset.
  Span span_at(uint64_t offset);
  void fill(uint64_t offset, uint64_t bytes, std::string_view pattern);
  void make_twin();
  void define(uint64_t offset, uint64_t bytes);

 private:
  static constexpr uint64_t PAGE_BYTES = 1024;
  struct Page {
    char data[PAGE_BYTES];
    Shadow shadow;
  };

  void poison_if_new();

  uint64_t size_;
  std::optional<uint8_t> poison_;  // that it is yet to be filled with; most are overwritten first
  std::unique_ptr<char[], Freer> data_;  // null for a reserved one, which has the next two
  std::unordered_map<uint64_t, Page> pages_;
  std::string pattern_;  // of the pages that are yet to be touched
  Shadow shadow_;
};

}  // namespace cudasim
