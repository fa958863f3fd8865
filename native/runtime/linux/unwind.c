/* Walks the stack of a dying thread by its unwind tables. */
#include <unwind.h>

#include "linux/walks.h"

sigjmp_buf on_bad_frame;
static bool reached_fault; /* the frames before it are the handler's own */

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *state) {
  Walk *walk = state;
  int interrupted = 0;
  uintptr_t address = _Unwind_GetIPInfo(frame, &interrupted);
  reached_fault |= interrupted;
  if (!reached_fault || !address) return _URC_NO_REASON;
  /* A return address may already belong to the next function. */
  Place place = walk->places[walk->count++] = locate(address - !interrupted);
  return place.library && walk->count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void leave_bad_frame(int number) { (void)number, siglongjmp(on_bad_frame, 1); }

/* A smashed stack can make the unwinder fault. The frames up to there still count. */
void walk_stack(Walk *walk, bool from_signal) {
  reached_fault = !from_signal;
  walk->count = 0;
  if (!sigsetjmp(on_bad_frame, 1)) _Unwind_Backtrace(add_frame, walk);
}

void report_frames(void *signal_context) {
  static Walk walk, rest;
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
    rest.count = 0;
    walk_from_caller(&rest, &walk, signal_context);
    report_walk(&rest);
  }
  sigprocmask(SIG_SETMASK, &mask, NULL);
  sigaction(SIGSEGV, &earlier, NULL);
}
