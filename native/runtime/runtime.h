/* What the parts of the runtime share. Names that start with opfuzz_ are called from Python. */
#ifndef OPFUZZ_RUNTIME_H
#define OPFUZZ_RUNTIME_H

#include "platform.h"

#define EXPORT __attribute__((visibility("default")))

/* Bits of the argument of opfuzz_begin_case, mirrored in opfuzz/_native/runtime.py. */
enum {
  GUARD_TENSORS = 1 << 0,
  GUARD_HEAP = 1 << 1,
  GUARD_START = 1 << 2,   /* a block starts at a protected page instead of ending at one */
  GUARD_FREED = 1 << 3,   /* a freed block stays protected until the call ends */
  GUARD_ALIGNED = 1 << 4, /* blocks keep all the alignment that they are owed */
  GUARD_PADDING = 1 << 5, /* what that leaves behind a tensor is checked for writes */
  POISON_SHIFT = 8,       /* the byte that new blocks are filled with */
};

/* Bits of the result of opfuzz_end_call. */
enum {
  SAW_NEW_BLOCKS = 1 << 0,
  SAW_FAILED_ALLOCATION = 1 << 1,
  SAW_DAMAGED_PADDING = 1 << 2,
  SAW_FULL_POOL = 1 << 3,
};
extern int call_events;

/* slots.c */
enum { OWNER_HEAP = -2, OWNER_TENSOR = -1 }; /* 0 and up: the number of an argument tensor */
typedef struct {
  char *start;
  size_t size;
  size_t open_bytes; /* accessible bytes, which end at the slot's top */
  int owner;
  int next;    /* in the free list or the quarantine */
  int padding; /* the byte that fills the space behind the block, or -1 */
  enum { SLOT_FREE, SLOT_LIVE, SLOT_QUARANTINED } state;
} Slot;

#define MAX_BLOCK_BYTES ((size_t)32 << 20)
extern uintptr_t pool_start, pool_bytes;
static inline bool pool_holds(const void *p) { return (uintptr_t)p - pool_start < pool_bytes; }
bool pool_reserve(void);
void *slot_take(size_t size, size_t alignment, int owner, int mode);
void slot_release(void *block, bool quarantine);
Slot *slot_at(const void *address);
void slots_end_call(bool check_padding);

/* allocator.c */
bool refuses(size_t size); /* notes the failure, if it does */
void *guarded_tensor(size_t size, size_t alignment);

/* coverage.c */
bool pass_breakpoint(void *signal_context); /* false if it is none of ours */

/* watch.c */
bool pass_watched(Instruction *address); /* false if it is no site */

/* crash.c */
bool catch_traps(void);
_Noreturn void crash_on_bad_free(void *block);
void report_exit(int status);
__attribute__((format(printf, 1, 2))) void report(const char *format, ...);

/* frames.c */
#define MAX_FRAMES 80
/* Even the shallowest operator has more frames than this between it and the start of its thread. */
#define FEWEST_IN_A_WHOLE_STACK 12
#define MAX_SEARCHED_STACK_BYTES ((size_t)512 << 10)
typedef struct {
  uintptr_t address;
  uintptr_t offset;
  const char *library; /* NULL if the address is in no library's code */
  bool from_link;      /* from Arm's link register: the caller, or the same function again */
} Place;
typedef struct {
  int count;
  Place places[MAX_FRAMES];
} Walk;
bool find_library(Code *found, const char *file_name);
Place locate(uintptr_t address);
bool is_whole(const Walk *walk);
void report_walk(const Walk *walk);

/* park.c: returns only where the process has to die */
void park_if_possible(int signal_number);

#endif
