// The CUDA runtime: memory.
#include <cstdlib>

#include "api/entry.h"
#include "api/streams.h"
#include "checks/undefined.h"
#include "device/memory.h"

using namespace cudasim;

EXPORT int cudaGetSymbolAddress(void** address, const void* shadow);

namespace {

constexpr size_t PINNED_ALIGNMENT = 4096;
enum MemoryType { UNREGISTERED, HOST, DEVICE };

struct PointerAttributes {
  int type, device;
  const void *device_pointer, *host_pointer;
};

// As with unified addressing, a pointer says for itself where it is.
char* side_of_copy(const void* pointer, size_t bytes, Access access) {
  if (is_device_address(uint64_t(pointer)))
    return checked_range(pointer, bytes, access, "cudaMemcpy");
  return static_cast<char*>(const_cast<void*>(pointer));
}

// What is undefined stays so on the device, and is reported on its way to the host.
void copy_undefined(const Allocation& source, uint64_t from, uint64_t to, size_t bytes) {
  const Allocation* target = allocation_around(to);
  if (!target) return void(check_defined(source, from, bytes, "the host"));
  Span given = source.span_at(from), taken = target->span_at(to);
  const char* twin = given.shadow->twin + (from - given.start);
  if (!given.shadow->twin || !memcmp(twin, given.data + (from - given.start), bytes)) return;
  std::string undefined(twin, bytes);
  define_written();
  target->make_twin();
  if (taken.shadow->twin) undefined.copy(taken.shadow->twin + (to - taken.start), bytes);
  inherit(*taken.shadow, *given.shadow);
}

}  // namespace

EXPORT int cudaMalloc(void** pointer, size_t bytes) {
  return attempt([&] {
    if (device.is_like_a_gpu && device.status->events & FAULT) return device.sticky_error;
    uint64_t address = bytes ? allocate(bytes) : 0;
    return bytes && !address ? OUT_OF_MEMORY : give(pointer, address);
  });
}
ALSO_NAMED(cudaMalloc, cudaMallocAsync);

// It works after a fault too, so that the process can go on.
EXPORT int cudaFree(void* pointer) {
  return attempt([&] { return !pointer || release(uint64_t(pointer)) ? SUCCESS : INVALID_VALUE; });
}
ALSO_NAMED(cudaFree, cudaFreeAsync);

EXPORT int cudaMemGetInfo(size_t* free, size_t* total) {
  give(total, MEMORY_BYTES);
  return give(free, MEMORY_BYTES - allocated_bytes());
}

EXPORT int cudaMemcpy(void* to, const void* from, size_t bytes) {
  return attempt_on_device([&] {
    if (!bytes) return SUCCESS;
    if (!to || !from) return INVALID_VALUE;
    // What a skipped kernel wrote may move about on the device, as long as it stays unknown.
    const Allocation* source = allocation_around(uint64_t(from));
    if (source && source->holds(uint64_t(from), bytes) && !source->has_known_contents() &&
        is_device_address(uint64_t(to))) {
      checked_range(to, bytes, Access::write, "cudaMemcpy");
      forget_contents();
      return SUCCESS;
    }
    note_copy();
    const char* data = side_of_copy(from, bytes, Access::read);
    memmove(side_of_copy(to, bytes, Access::write), data, bytes);
    if (source) copy_undefined(*source, uint64_t(from), uint64_t(to), bytes);
    return SUCCESS;
  });
}
ALSO_NAMED(cudaMemcpy, cudaMemcpyAsync);
ALSO_NAMED(cudaMemcpy, cudaMemcpy_ptds);
ALSO_NAMED(cudaMemcpy, cudaMemcpyAsync_ptsz);

EXPORT int cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t bytes) {
  return cudaMemcpy(to, from, bytes);
}
ALSO_NAMED(cudaMemcpyPeerAsync, cudaMemcpyPeer);

EXPORT int cudaMemcpy2D(char* to, size_t to_pitch, const char* from, size_t from_pitch,
                        size_t width, size_t height) {
  if (width > to_pitch || width > from_pitch) return attempt([] { return INVALID_VALUE; });
  int error = SUCCESS;
  for (size_t row = 0; row < height && width && !error; row++)
    error = cudaMemcpy(to + row * to_pitch, from + row * from_pitch, width);
  return error;
}
ALSO_NAMED(cudaMemcpy2D, cudaMemcpy2DAsync);

EXPORT int cudaMemcpyToSymbol(const void* shadow, const void* from, size_t bytes, size_t offset) {
  void* to;
  int error = cudaGetSymbolAddress(&to, shadow);
  return error ? error : cudaMemcpy(static_cast<char*>(to) + offset, from, bytes);
}
ALSO_NAMED(cudaMemcpyToSymbol, cudaMemcpyToSymbolAsync);

EXPORT int cudaMemcpyFromSymbol(void* to, const void* shadow, size_t bytes, size_t offset) {
  void* from;
  int error = cudaGetSymbolAddress(&from, shadow);
  return error ? error : cudaMemcpy(to, static_cast<char*>(from) + offset, bytes);
}
ALSO_NAMED(cudaMemcpyFromSymbol, cudaMemcpyFromSymbolAsync);

EXPORT int cudaMemset(void* to, int value, size_t bytes) {
  return attempt_on_device([&] {
    if (!bytes) return SUCCESS;
    if (!is_device_address(uint64_t(to)) && !is_pinned(uint64_t(to), bytes)) return INVALID_VALUE;
    char byte = value;
    fill_range(uint64_t(to), bytes, {&byte, 1}, "cudaMemset");
    return SUCCESS;
  });
}
ALSO_NAMED(cudaMemset, cudaMemsetAsync);
ALSO_NAMED(cudaMemset, cudaMemset_ptds);
ALSO_NAMED(cudaMemset, cudaMemsetAsync_ptsz);

EXPORT int cudaHostAlloc(void** pointer, size_t bytes) {
  return attempt([&] {
    if (bytes > device.largest_request || posix_memalign(pointer, PINNED_ALIGNMENT, bytes))
      throw std::bad_alloc();
    pin(*pointer, bytes);
    return SUCCESS;
  });
}
ALSO_NAMED(cudaHostAlloc, cudaMallocHost);

EXPORT int cudaHostRegister(void* pointer, size_t bytes) {
  return attempt([&] { return pin(pointer, bytes), SUCCESS; });
}

EXPORT int cudaHostUnregister(void* pointer) {
  return attempt([&] { return unpin(pointer) ? SUCCESS : INVALID_VALUE; });
}

EXPORT int cudaFreeHost(void* pointer) {
  int error = pointer ? cudaHostUnregister(pointer) : SUCCESS;
  if (!error) free(pointer);
  return error;
}

EXPORT int cudaHostGetDevicePointer(void** on_device, void* on_host) {
  return attempt(
      [&] { return is_pinned(uint64_t(on_host), 0) ? give(on_device, on_host) : INVALID_VALUE; });
}

EXPORT int cudaPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  Entered entered;
  if (const Allocation* found = allocation_around(uint64_t(pointer)))
    return give(attributes,
                PointerAttributes{DEVICE, std::max(found->device, 0), pointer, nullptr});
  if (is_pinned(uint64_t(pointer), 1))
    return give(attributes, PointerAttributes{HOST, 0, pointer, pointer});
  return give(attributes, PointerAttributes{UNREGISTERED, -2, nullptr, pointer});
}
