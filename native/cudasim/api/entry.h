// What the functions of the stand-in share.
#pragma once

#include <algorithm>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "device/faults.h"
#include "device/limits.h"
#include "device/status.h"
#include "ptx/kernel.h"
#include "ptx/lexer.h"
#include "ptx/module.h"

// The same function, as code that is compiled for a stream for each thread names it.
#define ALSO_NAMED(function, name) EXPORT decltype(function) name __attribute__((alias(#function)))
// One that has nothing to do where all work is done at once.
#define SUCCEEDS(name) \
  EXPORT int name() { return 0; }

namespace cudasim {

// Runs `work`, which gives an Error, and keeps that for cudaGetLastError.
template <class Work> Error attempt(Work work) {
  Entered entered;
  Error error;
  try {
    error = work();
    define_written();
  } catch (const Stop&) {
    error = device.sticky_error;
  } catch (const Unsupported& trouble) {
    void_call("the interpreter cannot read " + trouble.what);
    error = device.sticky_error;
  } catch (const std::bad_alloc&) {
    device.status->events |= FAILED_ALLOCATION;
    error = OUT_OF_MEMORY;
  }
  if (error) device.last_error = error;
  return error;
}

// For work on the device, which does none after a fault.
template <class Work> Error attempt_on_device(Work work) {
  return attempt([&] { return device.sticky_error ? device.sticky_error : work(); });
}

template <class T, class Value> Error give(T* place, Value value) {
  if (!place) return INVALID_VALUE;
  *place = T(value);
  return SUCCESS;
}

// The kernels that have run since opfuzz last asked, a name on each line. Null until it first asks.
extern std::string* launches;

// 12 or 13, by the runtime library that the program has linked.
int cuda_major();
// 0 for one that is not known. The driver and the runtime number them alike.
int device_attribute(int attribute);
const char* error_text(int error);
const char* error_name(int error);

struct LaunchAttribute {
  int id;
  alignas(8) Dim3 cluster;
  char other_values[52];
};

inline bool has_clusters(const LaunchAttribute* attributes, unsigned count) {
  constexpr int CLUSTER_ATTRIBUTE = 4;
  return std::any_of(attributes, attributes + count, [](const LaunchAttribute& one) {
    return one.id == CLUSTER_ATTRIBUTE && one.cluster.count() > 1;
  });
}

inline Error lacks_clusters() {
  return attempt([]() -> Error { stop_as_void("the interpreter lacks clusters of blocks"); });
}

// A kernel, as a program has registered it.
struct Function {
  Module* module;
  const char* name;
  const Kernel* decoded = nullptr;
  std::vector<uint64_t> variables{};
  int max_dynamic_shared_bytes = -1;  // until the program asks for more than the default

  // Null where it cannot be run.
  const Kernel* kernel();
  uint32_t static_shared_bytes();
  uint32_t max_threads();
  int dynamic_shared_limit();
  Error set_dynamic_shared_limit(int bytes);
  int blocks_per_multiprocessor(int threads, size_t dynamic_shared_bytes);
  // The parameters are in `packed`, or else each behind a pointer.
  Error launch(const Geometry& geometry, void* stream, void** pointers,
               const char* packed = nullptr);
  // Its first line.
  Site site(const Geometry& geometry);
};

extern bool last_launch_had_ptx;
// Of those that libraries have registered.
std::vector<Function*> registered_functions();

// False for any kernel but the one that fills torch's contiguous tensors.
bool fill_as_torch(const char* kernel, void** parameters);

}  // namespace cudasim
