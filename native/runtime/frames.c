/* Walks the stack of a dying thread, and reports each frame as a library and an offset. */
#define _GNU_SOURCE
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>
#include <unwind.h>

#include "runtime.h"

#define MAX_FRAMES 80
/* Even the shallowest operator has more frames than this between it and the start of its thread. */
#define FEWEST_IN_A_WHOLE_STACK 12
#define MAX_SEARCHED_STACK_BYTES ((size_t)512 << 10)

typedef struct {
  uintptr_t address;
  uintptr_t offset;
  const char *library; /* NULL if the address is in no library's code */
} Place;

typedef struct {
  bool reached_fault; /* the frames before it are the handler's own */
  int count;
  Place places[MAX_FRAMES];
} Walk;

static sigjmp_buf on_bad_frame;

static int locate_in(struct dl_phdr_info *library, size_t size, void *state) {
  (void)size;
  Place *place = state;
  uintptr_t offset = place->address - library->dlpi_addr;
  for (int i = 0; i < library->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
    if (offset - segment->p_vaddr >= segment->p_memsz) continue;
    *place = (Place){place->address, offset, library->dlpi_name};
    return 1;
  }
  return 0;
}

static Place locate(uintptr_t address) {
  Place place = {address, 0, NULL};
  dl_iterate_phdr(locate_in, &place);
  return place;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *state) {
  Walk *walk = state;
  int interrupted = 0;
  uintptr_t address = _Unwind_GetIPInfo(frame, &interrupted);
  walk->reached_fault |= interrupted;
  if (!walk->reached_fault || !address) return _URC_NO_REASON;
  /* A return address may already belong to the next function. */
  Place place = walk->places[walk->count++] = locate(address - !interrupted);
  return place.library && walk->count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void leave_bad_frame(int number) { (void)number, siglongjmp(on_bad_frame, 1); }

/* A smashed stack can make the unwinder fault. The frames up to there still count. */
static void walk_stack(Walk *walk, bool from_signal) {
  walk->reached_fault = !from_signal;
  walk->count = 0;
  if (!sigsetjmp(on_bad_frame, 1)) _Unwind_Backtrace(add_frame, walk);
}

#if defined(__x86_64__)
/* JIT kernels and hand-written BLAS have no unwind tables, so a walk ends inside them. Their
 * caller's return address is somewhere up the stack: the first one from which a whole walk works. */
static void walk_from_caller(Walk *walk, ucontext_t *context) {
  greg_t *registers = context->uc_mcontext.gregs;
  greg_t stack = registers[REG_RSP], instruction = registers[REG_RIP];
  static volatile size_t searched;
  for (searched = 0; searched < MAX_SEARCHED_STACK_BYTES; searched += sizeof(greg_t)) {
    if (sigsetjmp(on_bad_frame, 0)) break; /* the top of the stack */
    greg_t word = *(greg_t *)(stack + searched);
    if (word < (1 << 20) || pool_holds((void *)word) || !locate(word).library) continue;
    registers[REG_RIP] = word - 1;
    registers[REG_RSP] = stack + searched + sizeof(greg_t);
    walk_stack(walk, true);
    if (walk->count >= FEWEST_IN_A_WHOLE_STACK && walk->places[walk->count - 1].library) break;
    walk->count = 0;
  }
  registers[REG_RSP] = stack, registers[REG_RIP] = instruction;
}
#else
static void walk_from_caller(Walk *walk, ucontext_t *context) { (void)walk, (void)context; }
#endif

static void report_walk(const Walk *walk) {
  for (const Place *place = walk->places; place < walk->places + walk->count; place++)
    report("frame %lu %s\n", place->offset, place->library ? place->library : "?");
}

void report_frames(void *signal_context) {
  static Walk walk;
  struct sigaction catching = {.sa_handler = leave_bad_frame, .sa_flags = SA_NODEFER | SA_ONSTACK};
  struct sigaction earlier;
  sigset_t faults, mask;
  sigemptyset(&faults);
  sigaddset(&faults, SIGSEGV);
  sigaction(SIGSEGV, &catching, &earlier);
  sigprocmask(SIG_UNBLOCK, &faults, &mask);

  walk_stack(&walk, signal_context);
  bool cut_short = signal_context && walk.count < FEWEST_IN_A_WHOLE_STACK;
  report_walk(&walk);
  if (cut_short) {
    walk.count = 0;
    walk_from_caller(&walk, signal_context);
    report_walk(&walk);
  }
  sigprocmask(SIG_SETMASK, &mask, NULL);
  sigaction(SIGSEGV, &earlier, NULL);
}
