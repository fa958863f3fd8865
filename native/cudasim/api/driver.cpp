// The CUDA driver, as far as programs use it to run kernels that they compile as they go.
#include <dlfcn.h>

#include "api/entry.h"
#include "device/memory.h"

using namespace cudasim;

namespace {

char contexts[DEVICES];  // their addresses are

enum FunctionAttribute {
  THREADS,
  SHARED,
  CONSTANT_BYTES,
  LOCAL,
  REGISTERS,
  PTX,
  BINARY,
  DYNAMIC_SHARED = 8,
  LAST_ATTRIBUTE = 15
};
enum Extra : uintptr_t { END, BUFFER };
constexpr int MEMORY_TYPE_ATTRIBUTE = 2, DEVICE_POINTER_ATTRIBUTE = 3, DEVICE_ATTRIBUTE = 9;

struct Configuration {
  Dim3 grid, block;
  unsigned shared_bytes;
  void* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// The driver's errors are not kept for cudaGetLastError.
template <class Work> Error attempt_in_driver(Work work) {
  Error earlier = device.last_error, error = attempt(work);
  device.last_error = earlier;
  return error == INVALID_CONFIGURATION ? INVALID_VALUE : error;
}

int lacking() {
  return attempt_in_driver(
      []() -> Error { stop_as_void("it calls a function of the driver that the stand-in lacks"); });
}

}  // namespace

SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuLogsRegisterCallback)
SUCCEEDS(cuLogsUnregisterCallback)
SUCCEEDS(cuLibraryUnload)
SUCCEEDS(cuModuleUnload)

EXPORT int cuCtxGetCurrent(void** current) { return give(current, contexts + current_device); }
EXPORT int cuCtxSetCurrent(char* context) {
  if (context) current_device = context - contexts;
  return SUCCESS;
}
EXPORT int cuDevicePrimaryCtxRetain(void** context, unsigned number) {
  return number < DEVICES ? give(context, contexts + number) : INVALID_DEVICE;
}
EXPORT int cuDeviceGet(int* found, unsigned number) {
  return number < DEVICES ? give(found, number) : INVALID_DEVICE;
}
EXPORT int cuCtxGetDevice(int* found) { return give(found, current_device); }
EXPORT int cuCtxGetLimit(size_t* limit) { return give(limit, 1 << 20); }
EXPORT int cuDeviceGetCount(int* count) { return give(count, DEVICES); }
EXPORT int cuDeviceGetAttribute(int* value, int attribute) {
  return give(value, device_attribute(attribute));
}
EXPORT int cuGetErrorString(int error, const char** text) { return give(text, error_text(error)); }
EXPORT int cuGetErrorName(int error, const char** name) { return give(name, error_name(error)); }

EXPORT int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* is_active) {
  give(flags, 0);
  return give(is_active, 1);
}

EXPORT int cuPointerGetAttribute(uint64_t* value, int attribute, uint64_t pointer) {
  if (attribute != DEVICE_POINTER_ATTRIBUTE) return lacking();
  return attempt_in_driver([&] {
    return is_device_address(pointer) || is_pinned(pointer, 1) ? give(value, pointer)
                                                               : INVALID_VALUE;
  });
}

EXPORT int cuPointerGetAttributes(unsigned count, const int* attributes, void** values,
                                  uint64_t pointer) {
  Entered entered;
  const Allocation* found = allocation_around(pointer);
  bool is_host = !found && is_pinned(pointer, 1);
  for (unsigned number = 0; number < count; number++) {
    if (attributes[number] == DEVICE_POINTER_ATTRIBUTE)
      give(static_cast<uint64_t*>(values[number]), found || is_host ? pointer : 0);
    else if (attributes[number] == MEMORY_TYPE_ATTRIBUTE)
      give(static_cast<unsigned*>(values[number]), found ? 2 : is_host);
    else if (attributes[number] == DEVICE_ATTRIBUTE)
      give(static_cast<int*>(values[number]), found ? std::max(found->device, 0) : -2);
    else
      return lacking();
  }
  return SUCCESS;
}

EXPORT int cuModuleLoadData(Module** module, const void* image) {
  return attempt_in_driver([&] { return give(module, new Module(image, true)); });
}
ALSO_NAMED(cuModuleLoadData, cuModuleLoadDataEx);
ALSO_NAMED(cuModuleLoadData, cuModuleLoadFatBinary);
ALSO_NAMED(cuModuleLoadData, cuLibraryLoadData);

EXPORT int cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return attempt_in_driver([&] {
    Function found{module, strdup(name)};
    bool is_missing = device.runs_kernels && module->has_ptx() && !found.kernel();
    return is_missing ? NOT_FOUND : give(function, new Function(found));
  });
}

ALSO_NAMED(cuModuleGetFunction, cuLibraryGetKernel);
EXPORT int cuKernelGetFunction(Function** function, Function* kernel) {
  return give(function, kernel);
}

EXPORT int cuModuleGetGlobal_v2(uint64_t* address, size_t* bytes, Module* module,
                                const char* name) {
  return attempt_in_driver([&] {
    if (module->definition(name).empty()) return NOT_FOUND;
    const Allocation* found = allocation_around(module->address_of(name));
    if (!found) return NOT_FOUND;
    give(address, found->start), give(bytes, found->size);
    return SUCCESS;
  });
}

EXPORT int cuFuncGetAttribute(int* value, int attribute, Function* function) {
  return attempt_in_driver([&] {
    switch (attribute) {
      case THREADS: return give(value, function->max_threads());
      case SHARED: return give(value, function->static_shared_bytes());
      case REGISTERS: return give(value, 32);
      case PTX:
      case BINARY: return give(value, ARCHITECTURE);
      case DYNAMIC_SHARED: return give(value, function->dynamic_shared_limit());
      default: return give(value, 0);
    }
  });
}

EXPORT int cuFuncSetAttribute(Function* function, int attribute, int value) {
  return attempt_in_driver([&] {
    if (attribute > LAST_ATTRIBUTE) return INVALID_VALUE;  // Triton tries one that newer GPUs have
    return attribute == DYNAMIC_SHARED ? function->set_dynamic_shared_limit(value) : SUCCESS;
  });
}

EXPORT int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* function, int threads,
                                                       size_t shared_bytes) {
  return attempt_in_driver(
      [&] { return give(blocks, function->blocks_per_multiprocessor(threads, shared_bytes)); });
}

EXPORT int cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, void* stream, void** arguments, void** extra) {
  const char* packed = nullptr;
  for (; !arguments && extra && uintptr_t(extra[0]) != END; extra += 2)
    if (uintptr_t(extra[0]) == BUFFER) packed = static_cast<char*>(extra[1]);
  return attempt_in_driver([&] {
    if (device.sticky_error) return device.sticky_error;
    return function->launch({{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes},
                            stream, arguments, packed);
  });
}

EXPORT int cuLaunchKernelEx(const Configuration* given, Function* function, void** arguments,
                            void** extra) {
  if (has_clusters(given->attributes, given->attribute_count)) return lacks_clusters();
  auto [grid, block] = std::pair(given->grid, given->block);
  return cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                        given->shared_bytes, given->stream, arguments, extra);
}

// How torch finds the driver's functions.
EXPORT int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                            unsigned long long, int* status) {
  Entered entered;
  void* own = dlsym(dlopen("libcuda.so.1", RTLD_NOLOAD | RTLD_LAZY), name);
  give(status, 0);
  return give(function, own ? own : reinterpret_cast<void*>(lacking));
}

EXPORT int cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                   int* status) {
  return cudaGetDriverEntryPointByVersion(name, function, 0, flags, status);
}
