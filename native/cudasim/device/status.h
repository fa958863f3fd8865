// What has happened on the simulated device, for CUDA's callers and for opfuzz.
#pragma once

#include <cstdint>
#include <string_view>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace cudasim {

// The values of cudaError_t that are used. The driver's CUresult has the same numbers.
enum Error : int {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INVALID_CONFIGURATION = 9,
  INVALID_SYMBOL = 13,
  INVALID_DEVICE_FUNCTION = 98,
  INVALID_DEVICE = 101,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  ILLEGAL_ADDRESS = 700,
  ASSERT = 710,
  MISALIGNED_ADDRESS = 716,
  LAUNCH_FAILURE = 719,
  NOT_SUPPORTED = 801,
};

// Bits of Status::events, mirrored in opfuzz/_native/cudasim.py. The first two are the runtime's.
enum Event : int64_t {
  NEW_BLOCKS = 1 << 0,
  FAILED_ALLOCATION = 1 << 1,
  FAULT = 1 << 4,
  VOIDED = 1 << 5,
  SKIPPED_KERNEL = 1 << 6,
  REFUSED_LAUNCH = 1 << 7,
  HAZARD = 1 << 8,   // a fault that a GPU would not stop at, such as a race
  SAMPLED = 1 << 9,  // only the first and last blocks of a launch have run
  LAUNCHED = 1 << 10,
};

// A death in anything but IN_HOST_CODE is ours, and time spent PREPARING is not the operator's.
enum Activity : int64_t { IN_HOST_CODE, INTERPRETING, PREPARING };

// A worker keeps this in its journal, so that it outlives the process.
struct Status {
  int64_t events;
  int64_t activity;
  char reason[112];  // why the call is void
};

struct Device {
  Status* status;
  Error last_error;          // until cudaGetLastError takes it
  Error sticky_error;        // until the next call of an operator begins
  int64_t budget;            // warp instructions left to this call
  uint64_t instructions;     // in all
  uint64_t largest_request;  // of cudaMalloc
  uint64_t reserves_from;    // an allocation of this size has only the pages that are touched
  uint8_t poison;            // fills new memory
  bool runs_kernels;
  bool says_why;      // a void is printed
  uint8_t* coverage;  // a byte for each kernel block, by its hash; null while none is recorded
  uint32_t coverage_bytes;
  int output;  // the file that reports go to
  // It shows no more than a GPU would: no reports, no hazards, and nothing of what is undefined.
  bool is_like_a_gpu = false;
};
extern Device device;
// Of the simulated GPUs, which share all of the above.
extern thread_local __attribute__((tls_model("initial-exec"))) int current_device;

// Ends the work in hand. The device's state says why.
struct Stop {};

// Nothing that follows says anything about the operator.
void void_call(std::string_view reason);
[[noreturn]] void stop_as_void(std::string_view reason);
[[noreturn]] void stop_with(Error error);
// Raises Stop where the call has used its budget up.
void spend(int64_t warp_instructions);
void print(std::string_view text);

// Held during each call into the stand-in. Our own allocations stay out of the guard pages.
class Entered {
 public:
  Entered();
  ~Entered();

 private:
  bool was_guarded_;
};

class During {
 public:
  explicit During(Activity activity) : earlier_(device.status->activity) {
    device.status->activity = activity;
  }
  ~During() { device.status->activity = earlier_; }

 private:
  int64_t earlier_;
};

}  // namespace cudasim
