/* Replaces the C allocator, to send tensors, and heap blocks made during a call, to guarded slots.
 *
 * A tensor is whatever libc10 asks of posix_memalign. That needs no torch header or symbol name,
 * so one build serves every torch version. */
#include <errno.h>
#include <string.h>

#include "runtime.h"

/* Bigger heap blocks are scratch space for honest work; guarding them costs more than it finds. */
#define MAX_GUARDED_HEAP_BYTES ((size_t)1 << 20)
/* malloc owes 16-byte alignment, but an 8-byte overrun would hide in that padding. A small block
 * whose size is no multiple of 16 holds no type that needs it. From this size on it may: a C++
 * exception is such a header followed by an object of any size. */
#define FULLY_ALIGNED_FROM 128
/* Reading the footprint is a system call, so it waits until this much has been asked for. */
#define BYTES_BETWEEN_FOOTPRINTS ((size_t)8 << 20)

int call_events;

static int mode;
static bool in_case;
static size_t allocation_limit = SIZE_MAX;
static size_t footprint_cap; /* 0 where the system caps memory */
static Code c10;

static void *noting_failure(void *block, size_t size) {
  if (!block && size && in_case) {
    call_events |= SAW_FAILED_ALLOCATION;
    errno = ENOMEM;
  }
  return block;
}

static bool over_cap(size_t size) {
  static size_t asked;
  if (size < BYTES_BETWEEN_FOOTPRINTS && (asked += size) < BYTES_BETWEEN_FOOTPRINTS) return false;
  if (is_systems_request()) return false;
  asked = 0; /* so the small blocks of the error that follows are granted */
  return size > footprint_cap || footprint_bytes() > footprint_cap - size;
}

static inline bool over_limit(size_t size) {
  if (in_call() && size > allocation_limit) return !is_systems_request();
  return footprint_cap && in_case && over_cap(size);
}

bool refuses(size_t size) { return over_limit(size) && !noting_failure(NULL, size); }

static void *guarded_heap_block(size_t size, size_t alignment) {
  if (!in_call() || !(mode & GUARD_HEAP) || size - 1 >= MAX_GUARDED_HEAP_BYTES) return NULL;
  return is_systems_request() ? NULL : slot_take(size, alignment, OWNER_HEAP, mode);
}

void *guarded_tensor(size_t size, size_t alignment) {
  if (!in_case || !(mode & GUARD_TENSORS) || size - 1 >= MAX_BLOCK_BYTES) return NULL;
  return slot_take(size, mode & GUARD_ALIGNED ? alignment : 1, OWNER_TENSOR, mode);
}

static size_t heap_alignment(size_t size) {
  return size < FULLY_ALIGNED_FROM && !(mode & GUARD_ALIGNED) ? 8 : 16;
}

REPLACING void *REPLACEMENT(malloc)(size_t size) {
  if (over_limit(size)) return noting_failure(NULL, size);
  void *block = guarded_heap_block(size, heap_alignment(size));
  return block ? block : noting_failure(system_malloc(size), size);
}

REPLACING void *REPLACEMENT(calloc)(size_t count, size_t each) {
  size_t size;
  if (__builtin_mul_overflow(count, each, &size) || over_limit(size)) return noting_failure(NULL, 1);
  void *block = guarded_heap_block(size, heap_alignment(size));
  return block ? memset(block, 0, size) : noting_failure(system_calloc(count, each), size);
}

REPLACING void REPLACEMENT(free)(void *block) {
  if (pool_holds(block))
    slot_release(block, in_call() && (mode & GUARD_FREED));
  else
    system_free(block);
}

REPLACING void *REPLACEMENT(realloc)(void *old, size_t size) {
  if (!old) return REPLACEMENT(malloc)(size);
  if (!pool_holds(old))
    return noting_failure(over_limit(size) ? NULL : system_realloc(old, size), size);
  Slot *slot = slot_at(old);
  if (!slot || slot->state != SLOT_LIVE || slot->start != old) crash_on_bad_free(old);
  void *block = size ? REPLACEMENT(malloc)(size) : NULL;
  if (block) memcpy(block, old, size < slot->size ? size : slot->size);
  if (block || !size) REPLACEMENT(free)(old);
  return block;
}

REPLACING int REPLACEMENT(posix_memalign)(void **result, size_t alignment, size_t size) {
  if (alignment < sizeof(void *) || (alignment & (alignment - 1))) return EINVAL;
  bool tensor = code_holds(&c10, (uintptr_t)__builtin_return_address(0));
  void *block = NULL;
  if (!over_limit(size)) {
    block = tensor ? guarded_tensor(size, alignment) : guarded_heap_block(size, alignment);
    if (!block) block = system_memalign(alignment, size);
  }
  if (!noting_failure(block, size)) return ENOMEM;
  *result = block;
  return 0;
}

/* Call once torch is loaded. During a call, a request above `limit` fails at once. */
EXPORT bool opfuzz_prepare_guards(size_t limit) {
  allocation_limit = limit;
  find_library(&c10, C10_LIBRARY);
  return prepare_heap() && pool_reserve();
}

/* For a system with no usable cap of its own: during a case, requests fail once the process has
 * grown by `extra` bytes. */
EXPORT bool opfuzz_cap_footprint(size_t extra) {
  size_t now = footprint_bytes();
  footprint_cap = now && prepare_heap() ? now + extra : 0;
  return footprint_cap != 0;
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

EXPORT void opfuzz_begin_call(void) { set_in_call(true); }

/* The next two are for native/cudasim. */
EXPORT bool opfuzz_set_in_call(bool now) {
  bool earlier = in_call();
  set_in_call(now);
  return earlier;
}

EXPORT int opfuzz_owner_of(const void *address) {
  const Slot *slot = slot_at(address);
  return slot && slot->state == SLOT_LIVE ? slot->owner : OWNER_HEAP;
}

EXPORT int opfuzz_end_call(void) {
  set_in_call(false);
  in_case = false;
  slots_end_call(mode & GUARD_PADDING);
  return call_events;
}
