#include "device/contents.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "device/status.h"

namespace cudasim {
namespace {

constexpr uint64_t MAX_TWIN_BYTES = 64 << 20, MAX_PAGES = 1 << 14;

uint64_t padded(uint64_t size) { return size + -size % WORD_BYTES; }

void repeat(char* data, uint64_t bytes, std::string_view pattern) {
  uint64_t done = pattern.copy(data, bytes);
  for (; done < bytes; done *= 2) memcpy(data + done, data, std::min(done, bytes - done));
}

}  // namespace

void poison_twin(char* twin, uint64_t bytes, uint8_t poison) {
  char period[24];
  for (size_t at = 0; at < sizeof period; at++) period[at] = twin_poison(at, poison);
  repeat(twin, bytes, {period, sizeof period});
}

Contents::Contents(uint64_t size, bool is_reserved) : size_(size) {
  if (is_reserved) {
    pattern_ = char(device.poison);
    return;
  }
  // A caching allocator asks for far more than it touches, and calloc leaves the rest unmapped.
  void* block = device.is_like_a_gpu ? calloc(padded(size), 1) : malloc(padded(size));
  data_.reset(static_cast<char*>(block));
  if (!data_) throw std::bad_alloc();
  if (!device.is_like_a_gpu) poison_ = device.poison;
}

void Contents::poison_if_new() {
  if (!poison_) return;
  uint8_t poison = *std::exchange(poison_, std::nullopt);
  memset(data_.get(), poison, padded(size_));
  if (size_ > MAX_TWIN_BYTES || !(shadow_.twin = static_cast<char*>(malloc(padded(size_))))) return;
  poison_twin(shadow_.twin, size_, poison);
  memset(shadow_.twin + size_, poison, padded(size_) - size_);
}

Span Contents::span_at(uint64_t offset) {
  poison_if_new();
  if (data_) return {0, size_, data_.get(), &shadow_};
  if (pages_.size() == MAX_PAGES) stop_as_void("it touches too much of a reserved tensor");
  uint64_t start = std::min(offset, size_ - 1) / PAGE_BYTES * PAGE_BYTES;
  auto [entry, is_new] = pages_.try_emplace(start);
  Page& page = entry->second;
  if (is_new) {
    size_t phase = start % pattern_.size();
    repeat(page.data, PAGE_BYTES, pattern_.substr(phase) + pattern_.substr(0, phase));
    page.shadow.is_vast = size_ > UINT32_MAX && start < size_ / 2;
  }
  return {start, std::min(PAGE_BYTES, size_ - start), page.data, &page.shadow};
}

void Contents::fill(uint64_t offset, uint64_t bytes, std::string_view pattern) {
  if (data_) {
    if (poison_ && bytes == size_)
      memset(data_.get() + size_, *std::exchange(poison_, std::nullopt), padded(size_) - size_);
    poison_if_new();
    repeat(data_.get() + offset, bytes, pattern);
    return define(offset, bytes);
  }
  // torch fills a tensor in parts that 32 bits can index, in order.
  bool is_part = bytes < size_, goes_on = pattern == pattern_ && pages_.empty();
  if (is_part && !goes_on && (offset || bytes < RESERVED_BYTES / 2))
    stop_as_void("it fills a part of a reserved tensor");
  pages_.clear();
  pattern_ = pattern;
}

void Contents::make_twin() {
  poison_if_new();
  if (shadow_.twin || !data_ || size_ > MAX_TWIN_BYTES || device.is_like_a_gpu) return;
  shadow_.twin = static_cast<char*>(malloc(padded(size_)));
  if (shadow_.twin) memcpy(shadow_.twin, data_.get(), padded(size_));
}

void Contents::define(uint64_t offset, uint64_t bytes) {
  if (bytes == size_) free(std::exchange(shadow_.twin, nullptr));
  if (shadow_.twin) memcpy(shadow_.twin + offset, data_.get() + offset, bytes);
}

}  // namespace cudasim
