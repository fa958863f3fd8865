// What opfuzz calls: opfuzz/_native/cudasim.py, and the crash handler of native/runtime.
#include <cstdlib>
#include <utility>

#include "api/entry.h"
#include "device/memory.h"

using namespace cudasim;

namespace {

__attribute__((constructor)) void read_settings() {
  device.runs_kernels = !getenv("OPFUZZ_CUDASIM_WITHOUT_KERNELS");
}

}  // namespace

// From now on the status is kept at `status`.
EXPORT void cudasim_report_to(Status* status, bool says_why) {
  device.status = status;
  device.says_why = says_why;
}

// Returns whether it did until now.
EXPORT bool cudasim_run_kernels(bool runs) { return std::exchange(device.runs_kernels, runs); }

EXPORT void cudasim_print_to(int file) { device.output = file; }
EXPORT const Status* cudasim_status() { return device.status; }
EXPORT uint64_t cudasim_instructions() { return device.instructions; }
EXPORT bool cudasim_last_launch_had_ptx() { return last_launch_had_ptx; }
EXPORT void cudasim_limit_requests(uint64_t bytes) { device.largest_request = bytes; }

// `bytes` is a power of two.
EXPORT void cudasim_record_coverage(uint8_t* seen, uint32_t bytes) {
  device.coverage = seen;
  device.coverage_bytes = bytes;
}

// Makes the device as good as new after a fault, but for what is allocated.
EXPORT void cudasim_begin_call(int64_t budget, int poison) {
  device.status->events = 0;
  device.last_error = device.sticky_error = SUCCESS;
  device.budget = budget;
  device.poison = poison;
}

// Fills an argument with a repeating pattern, and remembers which argument it is.
EXPORT void cudasim_fill_argument(uint64_t address, size_t size, const char* pattern, size_t period,
                                  int number) {
  Allocation* found = allocation_around(address);
  if (!found || !found->holds(address, size)) return;
  found->label = number;
  char* data = found->data + (address - found->start);
  size_t done = std::min(period, size);
  memcpy(data, pattern, done);
  for (; done < size; done *= 2) memcpy(data + done, data, std::min(done, size - done));
}

// For an address at which host code has faulted.
EXPORT bool cudasim_allocation_at(uint64_t address, size_t* offset, size_t* size, int* label) {
  const Allocation* found = allocation_around(address);
  if (!found || !found->holds(address, 1)) return false;
  *offset = address - found->start;
  *size = found->size;
  *label = found->label;
  return true;
}
