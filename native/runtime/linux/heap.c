/* The rest of glibc that has to know of guarded blocks and calls, and memory as Linux sees it. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime.h"

THREAD_LOCAL bool thread_is_in_call;

EXPORT size_t malloc_usable_size(void *block) {
  static size_t (*original)(void *);
  Slot *slot = slot_at(block);
  if (slot) return slot->size;
  if (!original) original = (size_t(*)(void *))dlsym(RTLD_NEXT, "malloc_usable_size");
  return original(block);
}

/* Every c10::Error collects a backtrace that nobody reads, a large part of a rejected call. */
EXPORT int backtrace(void **frames, int most) {
  static int (*original)(void **, int);
  if (in_call()) return 0;
  if (!original) original = (int (*)(void **, int))dlsym(RTLD_NEXT, "backtrace");
  return original(frames, most);
}

bool prepare_heap(void) { return true; }

void discard_pages(void *start, size_t bytes) { madvise(start, bytes, MADV_DONTNEED); }

size_t footprint_bytes(void) {
  char pages[128] = ""; /* mapped, resident, and more */
  int file = open("/proc/self/statm", O_RDONLY);
  if (file < 0) return 0;
  const char *resident = read(file, pages, sizeof pages - 1) > 0 ? strchr(pages, ' ') : NULL;
  close(file);
  return resident ? strtoul(resident, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE) : 0;
}
