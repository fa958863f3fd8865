#include "device/status.h"

#include <unistd.h>

#include <cstdio>
#include <mutex>
#include <string>

#include "device/limits.h"

// From native/runtime, where that is loaded too.
extern "C" __attribute__((weak)) bool opfuzz_set_in_call(bool in_call);

namespace cudasim {
namespace {

Status own_status;
std::recursive_mutex lock;

}  // namespace

Device device = {&own_status, SUCCESS, SUCCESS, INT64_MAX, 0, UINT64_MAX,   RESERVED_BYTES,
                 0xBE,        true,    true,    {},        0, STDERR_FILENO};
thread_local int current_device;

void print(std::string_view text) {
  if (write(device.output, text.data(), text.size()) < 0) return;
}

void void_call(std::string_view reason) {
  Status& status = *device.status;
  if (device.sticky_error) return;  // what came first stands
  device.sticky_error = NOT_SUPPORTED;
  status.events |= VOIDED;
  snprintf(status.reason, sizeof status.reason, "%.*s", int(reason.size()), reason.data());
  if (device.says_why) print("cudasim: cannot go on: " + std::string(reason) + "\n");
}

void stop_as_void(std::string_view reason) {
  void_call(reason);
  throw Stop();
}

void stop_with(Error error) {
  device.sticky_error = error;
  device.status->events |= FAULT;
  throw Stop();
}

void spend(int64_t warp_instructions) {
  if ((device.budget -= warp_instructions) < 0) stop_as_void("it is over the budget");
}

Entered::Entered() : was_guarded_(opfuzz_set_in_call && opfuzz_set_in_call(false)) { lock.lock(); }

Entered::~Entered() {
  lock.unlock();
  if (was_guarded_) opfuzz_set_in_call(true);
}

}  // namespace cudasim
