#include "device/faults.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "device/memory.h"

// From native/runtime: the number of the argument tensor around a host address, or a negative one.
extern "C" __attribute__((weak)) int opfuzz_owner_of(const void* address);

namespace cudasim {
namespace {

using std::string, std::to_string;

// Past a 32-bit index of 16-byte elements, an address says nothing about what was meant.
constexpr uint64_t MAX_ATTRIBUTED_DISTANCE = uint64_t(1) << 36;

uint64_t distance(uint64_t address, const Allocation& to) {
  if (address < to.start) return to.start - address;
  return address - to.start < to.size ? 0 : address - to.start - to.size;
}

const Allocation* nearest(uint64_t address, const std::vector<const Allocation*>& candidates,
                          uint64_t within) {
  const Allocation* best = nullptr;
  for (const Allocation* candidate : candidates) {
    if (distance(address, *candidate) > within) continue;
    best = candidate;
    within = distance(address, *candidate);
  }
  return best;
}

string label_text(int label) { return label < 0 ? "" : " (tensor " + to_string(label) + ")"; }

string name_of(const Allocation& allocation) {
  return "a " + to_string(allocation.size) + "-byte allocation" + label_text(allocation.label);
}

auto& written() {
  static auto* ranges = new std::vector<std::pair<uint64_t, uint64_t>>;
  return *ranges;
}

bool is_mapped(uint64_t address) {
  unsigned char resident;
  return mincore(reinterpret_cast<void*>(address & -uint64_t(getpagesize())), 1, &resident) == 0;
}

}  // namespace

string access_text(const char* space, Access access, uint64_t bytes) {
  const char* verbs[] = {"read", "write", "atomic"};
  return string(space) + " " + verbs[int(access)] + " of " + to_string(bytes) + " bytes ";
}

string beside_text(uint64_t address, uint64_t start, uint64_t size, std::string_view block) {
  if (int64_t(address - start) < 0)
    return "at " + to_string(start - address) + " bytes before the start of " + string(block);
  uint64_t past = address - start < size ? 0 : address - start - size;
  return "at " + to_string(past) + " bytes past the end of " + string(block);
}

string place_text(uint64_t address, uint64_t bytes, std::string_view parameters) {
  const Allocation* meant = allocation_around(address);
  if (meant && address - meant->start < meant->size &&
      (!meant->contents || meant->holds(address, bytes)))
    return "at " + to_string(address - meant->start) + " bytes into " + name_of(*meant) +
           (meant->contents ? "" : " that was freed");
  meant = nearest(address, pointed_to(parameters), MAX_ATTRIBUTED_DISTANCE);
  // A pointer that was read from memory may be to any of them, so it has to be close.
  if (!meant) meant = nearest(address, live_allocations(), MAX_ATTRIBUTED_DISTANCE >> 8);
  if (meant) return beside_text(address, meant->start, meant->size, name_of(*meant));
  char text[32];
  snprintf(text, sizeof text, "at address 0x%lx", address);
  if (!is_mapped(address)) return text;
  int owner = opfuzz_owner_of ? opfuzz_owner_of(reinterpret_cast<void*>(address)) : NO_LABEL;
  return string(text) + " in host memory" + label_text(owner);
}

char* checked_range(const void* pointer, uint64_t bytes, Access access, const char* function) {
  uint64_t address = uint64_t(pointer);
  const Allocation* found = allocation_around(address);
  if (found && found->holds(address, bytes)) {
    if (access != Access::write && !found->has_known_contents())
      stop_as_void("it needs values from a kernel that was not run");
    Span span = found->span_at(address);
    if (address + bytes > span.start + span.size)
      stop_as_void("it needs the values of a reserved tensor");
    if (access != Access::read) written().push_back({address, bytes});
    return span.data + (address - span.start);
  }
  if (is_pinned(address, bytes)) return static_cast<char*>(const_cast<void*>(pointer));
  print(report_text(
      "invalid " + access_text("global", access, bytes) + place_text(address, bytes, {}),
      function));
  stop_with(ILLEGAL_ADDRESS);
}

void fill_range(uint64_t address, uint64_t bytes, std::string_view pattern, const char* function) {
  Allocation* found = allocation_around(address);
  if (found && found->holds(address, bytes)) return found->fill(address, bytes, pattern);
  char* pinned = checked_range(reinterpret_cast<void*>(address), bytes, Access::write, function);
  for (uint64_t at = 0; at < bytes; at += pattern.size()) pattern.copy(pinned + at, bytes - at);
}

void define_written() {
  for (auto [address, bytes] : written())
    if (const Allocation* found = allocation_around(address); found->holds(address, bytes))
      found->define(address, bytes);
  written().clear();
}

}  // namespace cudasim
