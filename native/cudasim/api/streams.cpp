// The CUDA runtime: streams and events. All work is done when it is asked for.
#include "api/streams.h"

#include <dlfcn.h>

#include <unordered_map>

#include "api/entry.h"

using namespace cudasim;

namespace {

constexpr unsigned NON_BLOCKING = 1;
constexpr uintptr_t LAST_DEFAULT_STREAM = 2;  // null, the legacy one, and each thread's own

struct Stream {
  int device;
  bool is_blocking;    // it and the default stream wait for each other
  uint64_t waited_in;  // the call in which it was last told to wait for an event
};

auto& streams() {
  static auto* known = new std::unordered_map<const void*, Stream>;
  return *known;
}

uint64_t call = 1;
bool is_idle, has_just_copied;

// torch tells its own streams from others by the low bits of a handle.
void* new_handle() {
  static uintptr_t last = 0x10000;
  return reinterpret_cast<void*>(last += 256);
}

bool is_default(const void* stream) { return uintptr_t(stream) <= LAST_DEFAULT_STREAM; }

// False in a program without torch.
bool ask_torch(void*& stream) {
  using Ask = int(int device, void** stream);
  static Ask* ask = [] {
    void* torch = dlopen("libtorch_cuda.so", RTLD_NOLOAD | RTLD_LAZY);
    void* found = torch ? dlsym(torch, "aoti_torch_get_current_cuda_stream") : nullptr;
    return reinterpret_cast<Ask*>(found);
  }();
  return ask && !ask(current_device, &stream);
}

bool are_in_order(void* stream, void* current) {
  if (stream == current || (is_default(stream) && is_default(current))) return true;
  if (is_idle || streams()[is_default(stream) ? nullptr : stream].waited_in == call) return true;
  return (is_default(stream) && streams()[current].is_blocking) ||
         (is_default(current) && streams()[stream].is_blocking);
}

}  // namespace

void cudasim::check_stream(void* stream, const Site& site) {
  has_just_copied = false;
  auto known = streams().find(stream);
  if (!is_default(stream) && known != streams().end() && known->second.device != current_device) {
    print(report_text("wrong device: a launch on device " + std::to_string(current_device) +
                          " names a stream of device " + std::to_string(known->second.device),
                      site));
    stop_with(INVALID_HANDLE);
  }
  void* current;
  if (!ask_torch(current)) return;
  if (stream == current) is_idle = false;
  if (!are_in_order(stream, current))
    report_hazard("wrong stream",
                  is_default(stream) ? "a launch goes to the default stream, not the current one"
                                     : "a launch goes to a stream that waits for nothing",
                  site);
}

void cudasim::note_copy() { has_just_copied = true; }

// torch waits after each copy from the host. An operator cannot count on its inputs coming so.
void cudasim::note_wait_by_host(bool for_whole_device) {
  is_idle = for_whole_device || !std::exchange(has_just_copied, false);
}

void cudasim::forget_waits() {
  is_idle = has_just_copied = false;
  call++;
}

// As on a GPU, waiting shows a kernel's fault but not a launch that failed.
EXPORT int cudaDeviceSynchronize() { return note_wait_by_host(true), device.sticky_error; }
ALSO_NAMED(cudaDeviceSynchronize, cuCtxSynchronize);
EXPORT int cudaStreamSynchronize() { return note_wait_by_host(false), device.sticky_error; }
ALSO_NAMED(cudaStreamSynchronize, cudaStreamSynchronize_ptsz);
ALSO_NAMED(cudaStreamSynchronize, cudaEventSynchronize);
ALSO_NAMED(cudaStreamSynchronize, cuStreamSynchronize);

EXPORT int cudaStreamCreateWithFlags(void** stream, unsigned flags) {
  return attempt([&] {
    void* handle = new_handle();
    streams()[handle] = {current_device, !(flags & NON_BLOCKING), 0};
    return give(stream, handle);
  });
}
ALSO_NAMED(cudaStreamCreateWithFlags, cudaStreamCreateWithPriority);
ALSO_NAMED(cudaStreamCreateWithFlags, cuStreamCreate);
EXPORT int cudaStreamCreate(void** stream) { return cudaStreamCreateWithFlags(stream, 0); }

EXPORT int cudaStreamDestroy(void* stream) {
  return attempt([&] { return streams().erase(stream), SUCCESS; });
}
ALSO_NAMED(cudaStreamDestroy, cuStreamDestroy_v2);

EXPORT int cudaStreamWaitEvent(void* stream) {
  return attempt([&] {
    streams()[is_default(stream) ? nullptr : stream].waited_in = call;
    return SUCCESS;
  });
}
ALSO_NAMED(cudaStreamWaitEvent, cuStreamWaitEvent);

EXPORT int cudaEventCreate(void** event) {
  return attempt([&] { return give(event, new_handle()); });
}
ALSO_NAMED(cudaEventCreate, cudaEventCreateWithFlags);

// Its priority and its state of capture are both 0.
EXPORT int cudaStreamGetPriority(void*, int* value) { return give(value, 0); }
ALSO_NAMED(cudaStreamGetPriority, cudaStreamIsCapturing);
ALSO_NAMED(cudaStreamGetPriority, cudaStreamGetCaptureInfo);
ALSO_NAMED(cudaStreamGetPriority, cudaStreamGetCaptureInfo_v2);

// Not zero, which benchmarks divide by.
EXPORT int cudaEventElapsedTime(float* milliseconds) { return give(milliseconds, 1); }
ALSO_NAMED(cudaEventElapsedTime, cudaEventElapsedTime_v2);

EXPORT int cudaLaunchHostFunc(void*, void (*function)(void*), void* data) {
  return function(data), SUCCESS;
}

EXPORT int cudaStreamAddCallback(void* stream, void (*function)(void*, int, void*), void* data) {
  return function(stream, SUCCESS, data), SUCCESS;
}

SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventQuery)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventRecordWithFlags)
SUCCEEDS(cudaStreamQuery)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
