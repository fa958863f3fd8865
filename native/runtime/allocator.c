/* Replaces the C allocator, to send tensors, and heap blocks made during a call, to guarded slots.
 *
 * A tensor is whatever libc10 asks of posix_memalign. That needs no torch header or symbol name,
 * so one build serves every torch version. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <string.h>

#include "runtime.h"

extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t),
    *__libc_memalign(size_t, size_t);
extern void __libc_free(void *);

/* Bigger heap blocks are scratch space for honest work; guarding them costs more than it finds. */
#define MAX_GUARDED_HEAP_BYTES ((size_t)1 << 20)
/* malloc owes 16-byte alignment, but an 8-byte overrun would hide in that padding. A small block
 * whose size is no multiple of 16 holds no type that needs it. From this size on it may: a C++
 * exception is such a header followed by an object of any size. */
#define FULLY_ALIGNED_FROM 128

int call_events;
THREAD_LOCAL bool in_call;

static int mode;
static bool in_case;
static size_t allocation_limit = SIZE_MAX;
static uintptr_t c10_start, c10_bytes;

static void *noting_failure(void *block, size_t size) {
  if (!block && size && in_case) {
    call_events |= SAW_FAILED_ALLOCATION;
    errno = ENOMEM;
  }
  return block;
}

static bool over_limit(size_t size) { return in_call && size > allocation_limit; }

static void *guarded_heap_block(size_t size, size_t alignment) {
  if (!in_call || !(mode & GUARD_HEAP) || size - 1 >= MAX_GUARDED_HEAP_BYTES) return NULL;
  return slot_take(size, alignment, OWNER_HEAP, mode);
}

static size_t heap_alignment(size_t size) {
  return size < FULLY_ALIGNED_FROM && !(mode & GUARD_ALIGNED) ? 8 : 16;
}

EXPORT void *malloc(size_t size) {
  void *block = guarded_heap_block(size, heap_alignment(size));
  return block ? block : noting_failure(over_limit(size) ? NULL : __libc_malloc(size), size);
}

EXPORT void *calloc(size_t count, size_t each) {
  size_t size;
  if (__builtin_mul_overflow(count, each, &size) || over_limit(size)) return noting_failure(NULL, 1);
  void *block = guarded_heap_block(size, heap_alignment(size));
  return block ? memset(block, 0, size) : noting_failure(__libc_calloc(count, each), size);
}

EXPORT void free(void *block) {
  if (pool_holds(block))
    slot_release(block, in_call && (mode & GUARD_FREED));
  else
    __libc_free(block);
}

EXPORT void *realloc(void *old, size_t size) {
  if (!old) return malloc(size);
  if (!pool_holds(old))
    return noting_failure(over_limit(size) ? NULL : __libc_realloc(old, size), size);
  Slot *slot = slot_at(old);
  if (!slot || slot->state != SLOT_LIVE || slot->start != old) crash_on_bad_free(old);
  void *block = size ? malloc(size) : NULL;
  if (block) memcpy(block, old, size < slot->size ? size : slot->size);
  if (block || !size) free(old);
  return block;
}

EXPORT size_t malloc_usable_size(void *block) {
  static size_t (*original)(void *);
  Slot *slot = slot_at(block);
  if (slot) return slot->size;
  if (!original) original = (size_t(*)(void *))dlsym(RTLD_NEXT, "malloc_usable_size");
  return original(block);
}

EXPORT int posix_memalign(void **result, size_t alignment, size_t size) {
  if (alignment < sizeof(void *) || (alignment & (alignment - 1))) return EINVAL;
  bool tensor = (uintptr_t)__builtin_return_address(0) - c10_start < c10_bytes;
  void *block = NULL;
  if (!over_limit(size)) {
    if (!tensor)
      block = guarded_heap_block(size, alignment);
    else if (in_case && (mode & GUARD_TENSORS) && size - 1 < MAX_BLOCK_BYTES)
      block = slot_take(size, mode & GUARD_ALIGNED ? alignment : 1, OWNER_TENSOR, mode);
    if (!block) block = __libc_memalign(alignment, size);
  }
  if (!noting_failure(block, size)) return ENOMEM;
  *result = block;
  return 0;
}

/* Every c10::Error collects a backtrace that nobody reads, a large part of a rejected call. */
EXPORT int backtrace(void **frames, int most) {
  static int (*original)(void **, int);
  if (in_call) return 0;
  if (!original) original = (int (*)(void **, int))dlsym(RTLD_NEXT, "backtrace");
  return original(frames, most);
}

static int find_c10(struct dl_phdr_info *library, size_t size, void *unused) {
  (void)size, (void)unused;
  const char *name = strrchr(library->dlpi_name, '/');
  if (!name || strcmp(name, "/libc10.so")) return 0;
  for (int i = 0; i < library->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
    c10_start = library->dlpi_addr + segment->p_vaddr;
    c10_bytes = segment->p_memsz;
  }
  return 1;
}

/* Call once torch is loaded. During a call, a request above `limit` fails at once. */
EXPORT bool opfuzz_prepare_guards(size_t limit) {
  allocation_limit = limit;
  return dl_iterate_phdr(find_c10, NULL) && pool_reserve();
}

EXPORT bool opfuzz_is_guarded(void *block) { return pool_holds(block); }

EXPORT void opfuzz_begin_case(int new_mode) {
  mode = pool_bytes ? new_mode : 0;
  in_case = true;
  call_events = 0;
}

/* Fills an argument with a repeating pattern, and remembers which argument it is. */
EXPORT void opfuzz_fill_argument(char *block, size_t size, const char *pattern, size_t period,
                                 int number) {
  size_t done = period < size ? period : size;
  memcpy(block, pattern, done);
  for (; done < size; done *= 2) memcpy(block + done, block, done < size - done ? done : size - done);
  Slot *slot = slot_at(block);
  if (slot) slot->owner = number;
}

EXPORT void opfuzz_begin_call(void) { in_call = true; }

/* The next two are for native/cudasim. */
EXPORT bool opfuzz_set_in_call(bool now) {
  bool earlier = in_call;
  in_call = now;
  return earlier;
}

EXPORT int opfuzz_owner_of(const void *address) {
  const Slot *slot = slot_at(address);
  return slot && slot->state == SLOT_LIVE ? slot->owner : OWNER_HEAP;
}

EXPORT int opfuzz_end_call(void) {
  in_call = in_case = false;
  slots_end_call(mode & GUARD_ALIGNED);
  return call_events;
}
