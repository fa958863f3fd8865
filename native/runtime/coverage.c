/* Block coverage of unmodified libraries, by a breakpoint on each block that is removed once hit.
 *
 * `seen` has a byte for each block and is shared by all workers, so a block is new only once. */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

#define MAX_LIBRARIES 64

typedef struct {
  uintptr_t base;
  const uint32_t *offsets; /* sorted */
  size_t count;
  unsigned char *seen;
  Instruction *original;  /* what is under each breakpoint */
  unsigned char *removed; /* mirrors `seen` as far as this process has caught up */
} Library;

static Library libraries[MAX_LIBRARIES];
static int library_count;
static bool recording;

static bool find_block(const Library *library, const Instruction *address, size_t *index) {
  uintptr_t offset = (uintptr_t)address - library->base;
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

static bool restore(const Library *library, size_t index) {
  void *address = (void *)(library->base + library->offsets[index]);
  Instruction *written = begin_patch(address, sizeof *written);
  if (!written) return false;
  *written = library->original[index];
  return end_patch(address, sizeof *written, written);
}

/* On Arm, a trap between an exclusive load and its store makes the store fail. The code then tries
 * again, as it must after any interrupt, and finds the breakpoint gone. */
bool pass_breakpoint(void *signal_context) {
  Instruction *address = trapping_instruction(signal_context);
  bool is_ours = pass_watched(address); /* a block that starts there still counts */
  for (Library *library = libraries; library < libraries + library_count; library++) {
    size_t index;
    if (!find_block(library, address, &index)) continue;
    if (!is_ours && is_trap(library->original[index])) continue;
    /* Out of memory, which is not the operator's fault. */
    if (!is_ours && !restore(library, index)) raise(SIGKILL);
    if (recording && !library->seen[index]) {
      library->seen[index] = 1;
      call_events |= SAW_NEW_BLOCKS;
    }
    is_ours = true;
    break;
  }
  if (is_ours) resume_at(signal_context, (uintptr_t)address);
  return is_ours;
}

/* `offsets` and `seen` must outlive the process. */
EXPORT bool opfuzz_cover(const char *path, const uint32_t *offsets, size_t count,
                         unsigned char *seen) {
  uintptr_t base;
  if (!count || library_count == MAX_LIBRARIES || !find_base(path, &base)) return false;

  char *first = (char *)base + offsets[0];
  size_t span = offsets[count - 1] - offsets[0] + sizeof(Instruction);
  Instruction *original = calloc(count, sizeof(Instruction) + 1);
  if (!original || !allow_patches(first, span) || !catch_traps()) return false;
  char *written = begin_patch(first, span);
  if (!written) return false;

  Library *library = &libraries[library_count++];
  *library = (Library){base, offsets, count, seen, original, (unsigned char *)(original + count)};
  for (size_t i = 0; i < count; i++) {
    Instruction *instruction = (Instruction *)(written + (offsets[i] - offsets[0]));
    original[i] = *instruction;
    library->removed[i] = seen[i];
    if (!library->removed[i] && !is_trap(original[i])) *instruction = BREAKPOINT;
  }
  if (end_patch(first, span, written)) return true;
  library_count--;
  return false;
}

/* A parent calls this before it forks, so that no child pays for a known block again. */
EXPORT void opfuzz_remove_seen_breakpoints(void) {
  enum { CHUNK = 256 };
  for (Library *library = libraries; library < libraries + library_count; library++) {
    for (size_t start = 0; start < library->count; start += CHUNK) {
      size_t length = library->count - start < CHUNK ? library->count - start : CHUNK;
      if (!memcmp(library->seen + start, library->removed + start, length)) continue;
      for (size_t i = start; i < start + length; i++) {
        if (library->seen[i] && !library->removed[i]) library->removed[i] = restore(library, i);
      }
    }
  }
}

/* Reruns do not record: a block that they used up could never put a case in the corpus. */
EXPORT void opfuzz_record_coverage(bool on) { recording = on; }
