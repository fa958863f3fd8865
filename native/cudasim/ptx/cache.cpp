#include "ptx/cache.h"

#include <sys/mman.h>

#include <atomic>
#include <new>
#include <unordered_map>

#include "device/memory.h"

namespace cudasim::cache {
namespace {

constexpr size_t BYTES = size_t(1) << 30, ALIGNMENT = 64, CHAINS = 1 << 16;
// Far from all else, where no stray write of an operator's lands.
constexpr uint64_t ADDRESS = DEVICE_START - (uint64_t(1) << 42);

struct Entry {
  uint64_t key;
  const void* value;
  Entry* next;
};

// It takes no lock, since any process may be killed at any moment.
struct alignas(ALIGNMENT) Header {
  std::atomic<size_t> used;
  std::atomic<Entry*> chains[CHAINS];
};

Header* shared() {
  static void* mapping = mmap(reinterpret_cast<void*>(ADDRESS), BYTES, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return mapping == MAP_FAILED ? nullptr : static_cast<Header*>(mapping);
}

__attribute__((constructor)) void map_before_any_fork() { shared(); }

std::unordered_map<uint64_t, const void*>& own() {
  static auto* values = new std::unordered_map<uint64_t, const void*>;
  return *values;
}

char* take_shared(size_t bytes) {
  if (!shared()) return nullptr;
  bytes += -bytes % ALIGNMENT;
  size_t start = sizeof(Header) + shared()->used.fetch_add(bytes);
  return start + bytes <= BYTES ? reinterpret_cast<char*>(shared()) + start : nullptr;
}

}  // namespace

char* allocate(size_t bytes) {
  char* block = take_shared(bytes);
  return block ? block : static_cast<char*>(operator new(bytes, std::align_val_t(ALIGNMENT)));
}

void publish(uint64_t key, const void* value) {
  // Once one request has failed all do, so no shared entry leads to a process's own memory.
  char* room = take_shared(sizeof(Entry));
  if (!room) {
    own()[key] = value;
    return;
  }
  std::atomic<Entry*>& chain = shared()->chains[key >> 48];
  Entry* entry = new (room) Entry{key, value, chain.load()};
  while (!chain.compare_exchange_weak(entry->next, entry)) continue;
}

const void* find(uint64_t key) {
  for (Entry* entry = shared() ? shared()->chains[key >> 48].load() : nullptr; entry;
       entry = entry->next)
    if (entry->key == key) return entry->value;
  auto found = own().find(key);
  return found == own().end() ? nullptr : found->second;
}

}  // namespace cudasim::cache
