// The CUDA runtime: what nvcc's own code calls to register and launch kernels, and their
// attributes.
#include <unordered_map>

#include "api/entry.h"

using namespace cudasim;

namespace {

struct Configuration {
  Dim3 grid, block;
  size_t shared_bytes;
  void* stream;
};

struct Variable {
  Module* module;
  const char* name;
  size_t bytes;
};

struct Registry {
  std::unordered_map<const void*, Function> functions;  // by their stubs in host code
  std::unordered_map<const void*, Variable> variables;
};

Registry& registry() {
  static Registry* only = new Registry;
  return *only;
}

// Launches nest where one is in the arguments of another.
constexpr int MAX_CONFIGURATIONS = 16;
thread_local __attribute__((tls_model("initial-exec"))) struct {
  Configuration stack[MAX_CONFIGURATIONS];
  unsigned depth;
} pending;

template <class Work> Error with_function(const void* stub, Work work) {
  return attempt([&] {
    auto found = registry().functions.find(stub);
    return found == registry().functions.end() ? INVALID_DEVICE_FUNCTION : work(found->second);
  });
}

struct FunctionAttributes {
  size_t shared_bytes, constant_bytes, local_bytes;
  int max_threads, registers, ptx_version, binary_version, caches_in_l1, max_dynamic_shared_bytes;
  int preferred_carveout, later_ones[23];
};
constexpr int MAX_DYNAMIC_SHARED_ATTRIBUTE = 8;

struct ExtendedConfiguration : Configuration {
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

}  // namespace

std::vector<Function*> cudasim::registered_functions() {
  std::vector<Function*> functions;
  for (auto& [stub, function] : registry().functions) functions.push_back(&function);
  return functions;
}

EXPORT void* __cudaRegisterFatBinary(const void* image) {
  Entered entered;
  return new Module(image, false);
}

EXPORT void __cudaRegisterFunction(Module* module, const void* stub, char*, const char* name) {
  Entered entered;
  registry().functions.insert_or_assign(stub, Function{module, name});
}

EXPORT void __cudaRegisterVar(Module* module, const void* shadow, char*, const char* name, int,
                              size_t bytes) {
  Entered entered;
  registry().variables.insert_or_assign(shadow, Variable{module, name, bytes});
}

SUCCEEDS(__cudaRegisterFatBinaryEnd)
SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(__cudaRegisterManagedVar)
EXPORT char __cudaInitModule() { return 1; }

EXPORT int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes, void* stream) {
  pending.stack[pending.depth++ % MAX_CONFIGURATIONS] = {grid, block, shared_bytes, stream};
  return SUCCESS;
}

EXPORT int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes,
                                      void** stream) {
  const Configuration& last = pending.stack[--pending.depth % MAX_CONFIGURATIONS];
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *stream = last.stream;
  return SUCCESS;
}

EXPORT int cudaLaunchKernel(const void* stub, Dim3 grid, Dim3 block, void** arguments,
                            size_t shared_bytes, void* stream) {
  return with_function(stub, [&](Function& function) {
    if (device.sticky_error) return device.sticky_error;
    Error error = function.launch({grid, block, shared_bytes}, stream, arguments);
    return error == INVALID_CONFIGURATION && cuda_major() >= 13 ? INVALID_VALUE : error;
  });
}
ALSO_NAMED(cudaLaunchKernel, cudaLaunchKernel_ptsz);
ALSO_NAMED(cudaLaunchKernel, cudaLaunchCooperativeKernel);

// CUDA 13 launches by a handle, for which the stub serves.
EXPORT int __cudaGetKernel(const void** handle, const void* stub) { return give(handle, stub); }
ALSO_NAMED(__cudaGetKernel, cudaGetKernel);
ALSO_NAMED(cudaLaunchKernel, __cudaLaunchKernel);
ALSO_NAMED(cudaLaunchKernel, __cudaLaunchKernel_ptsz);

EXPORT int cudaLaunchKernelExC(const ExtendedConfiguration* given, const void* stub,
                               void** arguments) {
  if (has_clusters(given->attributes, given->attribute_count)) return lacks_clusters();
  return cudaLaunchKernel(stub, given->grid, given->block, arguments, given->shared_bytes,
                          given->stream);
}
ALSO_NAMED(cudaLaunchKernelExC, cudaLaunchKernelExC_ptsz);

EXPORT int cudaFuncGetAttributes(FunctionAttributes* attributes, const void* stub) {
  return with_function(stub, [&](Function& function) {
    const Kernel* kernel = function.kernel();
    // Host code picks the tuning that matches the PTX by this.
    int version = kernel ? function.module->architecture() : ARCHITECTURE;
    return give(attributes, FunctionAttributes{function.static_shared_bytes(),
                                               0,
                                               kernel ? kernel->local_bytes : 0,
                                               int(function.max_threads()),
                                               32,
                                               version,
                                               ARCHITECTURE,
                                               0,
                                               function.dynamic_shared_limit(),
                                               -1,
                                               {}});
  });
}

EXPORT int cudaFuncSetAttribute(const void* stub, int attribute, int value) {
  return with_function(stub, [&](Function& function) {
    return attribute == MAX_DYNAMIC_SHARED_ATTRIBUTE ? function.set_dynamic_shared_limit(value)
                                                     : SUCCESS;
  });
}
SUCCEEDS(cudaFuncSetCacheConfig)
SUCCEEDS(cudaFuncSetSharedMemConfig)

EXPORT int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* stub, int threads,
                                                         size_t shared_bytes) {
  return with_function(stub, [&](Function& function) {
    return give(blocks, function.blocks_per_multiprocessor(threads, shared_bytes));
  });
}
ALSO_NAMED(cudaOccupancyMaxActiveBlocksPerMultiprocessor,
           cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags);

EXPORT int cudaGetSymbolAddress(void** address, const void* shadow) {
  return attempt([&] {
    auto found = registry().variables.find(shadow);
    if (found == registry().variables.end()) return INVALID_SYMBOL;
    auto [module, name, bytes] = found->second;
    return give(address, module->address_of(name, bytes));
  });
}
