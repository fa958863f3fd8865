/* The part of platform.h that is in the path of every allocation, for macOS. */
#include <pthread.h>
#include <stdlib.h>

#define C10_LIBRARY "libc10.dylib"
/* torch's cache of Metal graphs keeps a few heap blocks for each new shape. */
#define MAX_SLOTS 16384

/* heap.c has dyld put these in place, for every library but this one. */
#define REPLACING
#define REPLACEMENT(name) replaced_##name
void *replaced_malloc(size_t), *replaced_calloc(size_t, size_t), *replaced_realloc(void *, size_t);
void replaced_free(void *);
int replaced_posix_memalign(void **, size_t, size_t);

#define system_malloc malloc
#define system_calloc calloc
#define system_realloc realloc
#define system_free free
static inline void *system_memalign(size_t alignment, size_t size) {
  void *block;
  return posix_memalign(&block, alignment, size) ? NULL : block;
}

/* Whether the allocation under way is for Apple's own code, which is neither guarded nor limited. */
bool is_systems_request(void);

/* Not __thread, whose first use in each thread calls malloc. */
extern _Atomic(pthread_t) calling_thread;
static inline bool in_call(void) { return calling_thread && calling_thread == pthread_self(); }
static inline void set_in_call(bool now) {
  if (now || in_call()) calling_thread = now ? pthread_self() : NULL;
}
