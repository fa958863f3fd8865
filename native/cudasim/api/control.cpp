// What opfuzz calls: opfuzz/_native/cudasim.py, and the crash handler of native/runtime.
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "api/entry.h"
#include "api/streams.h"
#include "checks/undefined.h"
#include "device/memory.h"
#include "ptx/decoder.h"

// From native/runtime, where that is loaded too.
extern "C" __attribute__((weak)) bool opfuzz_set_in_call(bool in_call);

using namespace cudasim;

namespace {

__attribute__((constructor)) void read_settings() {
  device.runs_kernels = !getenv("OPFUZZ_CUDASIM_WITHOUT_KERNELS");
  device.is_like_a_gpu = getenv("OPFUZZ_CUDASIM_LIKE_A_GPU");
}

int64_t earlier_events;  // of the calls before this one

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
// For one call, after which 0 brings back the usual size, and what sampling has made unknown.
EXPORT void cudasim_reserve_from(uint64_t bytes) {
  Entered entered;
  static uint64_t known;
  if (bytes)
    known = last_forgotten_serial;
  else if (device.reserves_from != RESERVED_BYTES)
    last_forgotten_serial = known;
  device.reserves_from = bytes ? bytes : RESERVED_BYTES;
}

// Around a compiler that runs in this process, whose time and memory are not the operator's.
EXPORT void cudasim_compiling(bool begins) {
  static bool was_guarded;
  device.status->activity = begins ? PREPARING : IN_HOST_CODE;
  if (opfuzz_set_in_call) was_guarded = opfuzz_set_in_call(!begins && was_guarded);
}

// The text lasts until the next call.
EXPORT const char* cudasim_take_launches() {
  Entered entered;
  static std::string& taken = *new std::string;
  if (!launches) launches = new std::string;
  taken.swap(*launches);
  launches->clear();
  return taken.c_str();
}

EXPORT void cudasim_forget_events() { earlier_events = 0; }

// Reports any undefined bytes in a result, and returns whether there were.
EXPORT bool cudasim_check_result(uint64_t address, size_t bytes) {
  Entered entered;
  const Allocation* found = allocation_around(address);
  return found && found->holds(address, bytes) && check_defined(*found, address, bytes, "a result");
}

// For a library that has been loaded: 0 if it has no kernel that we know of, 1 if they have no
// PTX, 2 if that has no lines, and otherwise 3.
EXPORT int cudasim_kernels_in(const char* path) {
  int best = 0;
  attempt([&] {
    for (Function* function : registered_functions()) {
      Module& module = *function->module;
      std::error_code unreadable;
      if (best < 3 && !module.is_torchs() &&
          std::filesystem::equivalent(module.library(), path, unreadable))
        best = std::max(best, 1 + module.has_ptx() + module.has_lines());
    }
    return SUCCESS;
  });
  return best;
}

// `bytes` is a power of two.
EXPORT void cudasim_record_coverage(uint8_t* seen, uint32_t bytes) {
  device.coverage = seen;
  device.coverage_bytes = bytes;
}

// Makes the device as good as new after a fault, but for what is allocated.
EXPORT void cudasim_begin_call(int64_t budget, int poison) {
  earlier_events |= std::exchange(device.status->events, 0);
  device.last_error = device.sticky_error = SUCCESS;
  device.budget = budget;
  device.poison = poison;
  Entered entered;
  forget_hazards();
  forget_waits();
}

// Ends a void, and gives a new budget. A fault and a failed launch stay, as they do on a GPU.
EXPORT void cudasim_renew(int64_t budget) {
  if (device.sticky_error == NOT_SUPPORTED) device.last_error = device.sticky_error = SUCCESS;
  device.status->events &= FAULT;
  device.budget = budget;
}

// Fills an argument with a repeating pattern, and remembers which argument it is.
EXPORT void cudasim_fill_argument(uint64_t address, size_t size, const char* pattern, size_t period,
                                  int number) {
  Allocation* found = allocation_around(address);
  if (!found || !found->holds(address, size)) return;
  found->label = number;
  if (size) attempt([&] { return found->fill(address, size, {pattern, period}), SUCCESS; });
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

// The user's kernels that were never launched belong in the count of lines too.
EXPORT __attribute__((destructor)) void cudasim_write_trace() {
  if (!is_tracing()) return;
  for (Function* function : registered_functions())
    attempt([&] {
      Module& module = *function->module;
      if (!module.is_torchs() && module.has_lines())
        if (const Kernel* kernel = kernel_named(module, function->name))
          trace_of(*kernel, function->name);
      return SUCCESS;
    });
  write_traces(earlier_events | device.status->events, device.status->reason);
}
