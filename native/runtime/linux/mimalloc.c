/* Guards tensors where torch takes them from a mimalloc of its own, as its wheels for Arm do.
 *
 * posix_memalign never sees those, so this replaces c10::alloc_cpu and c10::free_cpu. */
#include <dlfcn.h>
#include <stdlib.h>

#include "runtime.h"

#define ALLOC_CPU "_ZN3c109alloc_cpuEm"
#define FREE_CPU "_ZN3c108free_cpuEPv"
#define TENSOR_ALIGNMENT 64
#define IMPOSSIBLE_BYTES ((size_t)1 << 62)

EXPORT void *alloc_cpu(size_t size) __asm__(ALLOC_CPU);
EXPORT void free_cpu(void *block) __asm__(FREE_CPU);

/* Python loads torch privately, where RTLD_NEXT does not look. */
static void *torchs_own(const char *name) {
  Code c10;
  bool is_loaded = find_library(&c10, C10_LIBRARY);
  void *function = dlsym(is_loaded ? dlopen(c10.path, RTLD_NOLOAD | RTLD_LAZY) : RTLD_NEXT, name);
  if (!function) abort();
  return function;
}

void *alloc_cpu(size_t size) {
  static void *(*original)(size_t);
  if (!original) original = (void *(*)(size_t))torchs_own(ALLOC_CPU);
  if (size > PTRDIFF_MAX) return original(size);        /* which has words for a negative size */
  if (refuses(size)) return original(IMPOSSIBLE_BYTES); /* to have it throw its usual error */
  void *block = guarded_tensor(size, TENSOR_ALIGNMENT);
  return block ? block : original(size);
}

void free_cpu(void *block) {
  static void (*original)(void *);
  if (!original) original = (void (*)(void *))torchs_own(FREE_CPU);
  (pool_holds(block) ? free : original)(block);
}
