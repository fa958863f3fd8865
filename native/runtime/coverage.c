/* Block coverage of unmodified libraries, by a breakpoint on each block that is removed once hit.
 *
 * `seen` has a byte for each block and is shared by all workers, so a block is new only once. */
#define _GNU_SOURCE
#include "runtime.h"

#if defined(__x86_64__)
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define BREAKPOINT 0xcc
#define MAX_LIBRARIES 64

typedef struct {
  unsigned char *base;
  const uint32_t *offsets; /* sorted */
  size_t count;
  unsigned char *seen;
  unsigned char *original; /* the byte under each breakpoint */
  unsigned char *removed;  /* mirrors `seen` as far as this process has caught up */
} Library;

static Library libraries[MAX_LIBRARIES];
static int library_count;
static bool recording;

static bool find_block(const Library *library, const unsigned char *address, size_t *index) {
  uintptr_t offset = (uintptr_t)address - (uintptr_t)library->base;
  size_t low = 0, high = library->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (library->offsets[middle] < offset)
      low = middle + 1;
    else
      high = middle;
  }
  *index = low;
  return low < library->count && library->offsets[low] == offset;
}

static void on_breakpoint(int number, siginfo_t *info, void *context) {
  (void)number, (void)info;
  greg_t *next = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  unsigned char *address = (unsigned char *)*next - 1;
  for (Library *library = libraries; library < libraries + library_count; library++) {
    size_t index;
    if (!find_block(library, address, &index) || library->original[index] == BREAKPOINT) continue;
    *address = library->original[index];
    *next -= 1;
    if (recording && !library->seen[index]) {
      library->seen[index] = 1;
      call_events |= SAW_NEW_BLOCKS;
    }
    return;
  }
  abort(); /* the operator's own trap instruction */
}

/* `offsets` and `seen` must outlive the process. */
EXPORT bool opfuzz_cover(const char *path, const uint32_t *offsets, size_t count,
                         unsigned char *seen) {
  struct link_map *loaded;
  void *handle = dlopen(path, RTLD_NOLOAD | RTLD_LAZY);
  if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &loaded)) return false;
  if (!count || library_count == MAX_LIBRARIES) return false;

  unsigned char *base = (unsigned char *)loaded->l_addr;
  uintptr_t first = (uintptr_t)(base + offsets[0]) & ~((uintptr_t)sysconf(_SC_PAGESIZE) - 1);
  size_t span = (uintptr_t)(base + offsets[count - 1]) + 1 - first;
  if (mprotect((void *)first, span, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
  struct sigaction action = {.sa_sigaction = on_breakpoint, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  unsigned char *original = calloc(2, count);
  if (!original || sigaction(SIGTRAP, &action, NULL)) return false;

  Library *library = &libraries[library_count++];
  *library = (Library){base, offsets, count, seen, original, original + count};
  for (size_t i = 0; i < count; i++) {
    original[i] = base[offsets[i]];
    library->removed[i] = seen[i];
    if (!library->removed[i]) base[offsets[i]] = BREAKPOINT;
  }
  return true;
}

/* A parent calls this before it forks, so that no child pays for a known block again. */
EXPORT void opfuzz_remove_seen_breakpoints(void) {
  enum { CHUNK = 256 };
  for (Library *library = libraries; library < libraries + library_count; library++) {
    for (size_t start = 0; start < library->count; start += CHUNK) {
      size_t length = library->count - start < CHUNK ? library->count - start : CHUNK;
      if (!memcmp(library->seen + start, library->removed + start, length)) continue;
      for (size_t i = start; i < start + length; i++) {
        if (!library->seen[i] || library->removed[i]) continue;
        library->base[library->offsets[i]] = library->original[i];
        library->removed[i] = 1;
      }
    }
  }
}

/* Reruns do not record: a block that they used up could never put a case in the corpus. */
EXPORT void opfuzz_record_coverage(bool on) { recording = on; }

#else
EXPORT bool opfuzz_cover(const char *path, const uint32_t *offsets, size_t count,
                         unsigned char *seen) {
  return (void)path, (void)offsets, (void)count, (void)seen, false;
}
EXPORT void opfuzz_remove_seen_breakpoints(void) {}
EXPORT void opfuzz_record_coverage(bool on) { (void)on; }
#endif
