// Lets opfuzz compute on the CPU what a kernel of torch's would have, where that has no PTX.
// opfuzz/worker/backends/cpu_stand_in.py calls these, and results are compared through them.
#include "api/entry.h"
#include "device/memory.h"

using namespace cudasim;

namespace {

constexpr int64_t UNDONE = SKIPPED_KERNEL | VOIDED;

struct Before {
  int64_t events;
  uint64_t last_forgotten_serial;
  bool says_why;
};

std::vector<Before>& befores() {
  static auto* stack = new std::vector<Before>;
  return *stack;
}

// Null unless all of the range has values that are known.
const Allocation* with_values(uint64_t address, uint64_t bytes) {
  const Allocation* found = allocation_around(address);
  bool has_values = found && found->holds(address, bytes) && !found->is_reserved;
  return has_values && found->has_known_contents() ? found : nullptr;
}

}  // namespace

// Begins an operator whose skipped kernels may yet be made up for. False if it is too late.
EXPORT bool cudasim_begin_stand_in() {
  Entered entered;
  if (device.sticky_error || !device.runs_kernels) return false;
  befores().push_back({device.status->events, last_forgotten_serial, device.says_why});
  device.status->events &= ~UNDONE;
  device.says_why = false;
  return true;
}

EXPORT bool cudasim_needs_stand_in() {
  return device.status->events & UNDONE && !(device.status->events & FAULT);
}

// With `is_made_up_for`, it is as if nothing had been skipped.
EXPORT void cudasim_end_stand_in(bool is_made_up_for) {
  Entered entered;
  Before before = befores().back();
  befores().pop_back();
  if (is_made_up_for) {
    if (device.status->events & VOIDED) device.sticky_error = device.last_error = SUCCESS;
    device.status->events &= ~UNDONE;
    last_forgotten_serial = before.last_forgotten_serial;
  }
  device.status->events |= before.events;
  device.says_why = before.says_why;
}

// Copies memory to the host, or its twin. Gives -1 where it has no values, else whether they
// differ.
EXPORT int cudasim_read(uint64_t address, uint64_t bytes, char* host, bool of_twin) {
  Entered entered;
  const Allocation* found = with_values(address, bytes);
  if (!found) return -1;
  Span span = found->span_at(address);
  const char *data = span.data + (address - span.start), *twin = span.shadow->twin;
  twin = twin ? twin + (address - span.start) : data;
  if (host) memcpy(host, of_twin ? twin : data, bytes);
  return twin != data && memcmp(data, twin, bytes);
}

// Whether memory is defined, and has the same bytes as that of the host.
EXPORT bool cudasim_equals(uint64_t address, uint64_t bytes, const char* host) {
  Entered entered;
  if (device.sticky_error || cudasim_read(address, bytes, nullptr, false)) return false;
  Span span = allocation_around(address)->span_at(address);
  return !memcmp(span.data + (address - span.start), host, bytes);
}

// `source` is the memory that any undefined values in it have come from.
EXPORT void cudasim_write(uint64_t address, uint64_t bytes, const char* host, const char* twin,
                          uint64_t source) {
  Entered entered;
  const Allocation* found = with_values(address, bytes);
  if (!found) return;
  Span span = found->span_at(address);
  memcpy(span.data + (address - span.start), host, bytes);
  if (!twin || !memcmp(host, twin, bytes)) return found->define(address, bytes);
  found->make_twin();
  if (span.shadow->twin) memcpy(span.shadow->twin + (address - span.start), twin, bytes);
  if (const Allocation* from = with_values(source, 0))
    inherit(*span.shadow, *from->span_at(source).shadow);
}
