/* Puts our allocator in front of macOS's, and tells Apple's own requests from the others.
 *
 * libmalloc sends its typed functions (malloc_type_malloc, which operator new may use) through the
 * plain ones when only those are interposed. */
#include <execinfo.h>
#include <libproc.h>
#include <malloc/malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include "arm64/arm64.h"
#include "macos/code.h"
#include "macos/interpose.h"

#define MAX_GO_BETWEEN_FRAMES 12

_Atomic(pthread_t) calling_thread;

INTERPOSE(malloc);
INTERPOSE(calloc);
INTERPOSE(realloc);
INTERPOSE(free);
INTERPOSE(posix_memalign);

/* Every c10::Error collects a backtrace that nobody reads, a large part of a rejected call. */
static int replaced_backtrace(void **frames, int most) {
  return in_call() ? 0 : backtrace(frames, most);
}
INTERPOSE(backtrace);

/* These allocate for their callers. */
static const char *const go_between_names[] = {
    "libopfuzz_runtime.dylib", "libsystem_malloc.dylib", "libc++abi.dylib", "libc++.1.dylib",
    "libffi.dylib"};
#define GO_BETWEENS (sizeof go_between_names / sizeof *go_between_names)
static Code go_betweens[GO_BETWEENS];

static bool is_go_between(uintptr_t address) {
  for (size_t i = 0; i < GO_BETWEENS; i++)
    if (code_holds(&go_betweens[i], address)) return true;
  return false;
}

/* Metal and Objective-C keep their blocks for long, which would fill the pool. They also count on
 * 16-byte alignment, and a request that fails ends the process. */
bool is_systems_request(void) {
  const FrameRecord *record = __builtin_frame_address(0);
  for (int depth = 0; record && depth < MAX_GO_BETWEEN_FRAMES; depth++) {
    uintptr_t caller = without_signature(record->return_address);
    if (!is_go_between(caller)) return is_apples_code(caller);
    record = (const FrameRecord *)record->previous;
  }
  return true;
}

/* A zone owns the guarded blocks, for malloc_size and for whoever frees a block through its zone. */
static size_t zone_size(malloc_zone_t *zone, const void *block) {
  const Slot *slot = slot_at(block);
  return (void)zone, slot && slot->state == SLOT_LIVE && slot->start == block ? slot->size : 0;
}
static void *zone_malloc(malloc_zone_t *zone, size_t size) { return (void)zone, malloc(size); }
static void *zone_valloc(malloc_zone_t *zone, size_t size) { return (void)zone, valloc(size); }
static void *zone_calloc(malloc_zone_t *zone, size_t count, size_t each) {
  return (void)zone, calloc(count, each);
}
static void *zone_memalign(malloc_zone_t *zone, size_t alignment, size_t size) {
  return (void)zone, system_memalign(alignment, size);
}
static void *zone_realloc(malloc_zone_t *zone, void *old, size_t size) {
  return (void)zone, replaced_realloc(old, size);
}
static void zone_free(malloc_zone_t *zone, void *block) { (void)zone, replaced_free(block); }
static void zone_nothing(malloc_zone_t *zone) { (void)zone; }
static boolean_t zone_check(malloc_zone_t *zone) { return (void)zone, true; }
static size_t zone_good_size(malloc_zone_t *zone, size_t size) { return (void)zone, size; }
/* opfuzz_guarded_bytes counts them, as on Linux. */
static void zone_statistics(malloc_zone_t *zone, malloc_statistics_t *statistics) {
  (void)zone, *statistics = (malloc_statistics_t){0};
}

/* libmalloc calls these of every zone, at a fork and in mstats(). */
static malloc_introspection_t introspection = {
    .good_size = zone_good_size, .check = zone_check, .statistics = zone_statistics,
    .force_lock = zone_nothing,  .force_unlock = zone_nothing};

static malloc_zone_t guarded_zone = {
    .version = 5, /* the first with memalign; later ones have more to fill in */
    .zone_name = "opfuzz",   .introspect = &introspection, .size = zone_size,
    .malloc = zone_malloc,   .calloc = zone_calloc,        .valloc = zone_valloc,
    .realloc = zone_realloc, .memalign = zone_memalign,    .free = zone_free,
    .destroy = zone_nothing};

bool prepare_heap(void) {
  static bool is_prepared;
  for (size_t i = 0; i < GO_BETWEENS; i++) find_library(&go_betweens[i], go_between_names[i]);
  if (!is_prepared && watch_apples_code()) {
    malloc_zone_register(&guarded_zone);
    is_prepared = true;
  }
  return is_prepared;
}

/* MADV_DONTNEED is only a hint here. */
void discard_pages(void *start, size_t bytes) {
  mmap(start, bytes, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

size_t footprint_bytes(void) {
  struct rusage_info_v0 usage;
  bool failed = proc_pid_rusage(getpid(), RUSAGE_INFO_V0, (rusage_info_t *)&usage);
  return failed ? 0 : usage.ri_phys_footprint;
}
