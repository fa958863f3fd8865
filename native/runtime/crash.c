/* Writes what is known about a fatal signal or exit() as lines of text, then lets the process die.
 *
 * Frames are written as library and offset; opfuzz/_native/crash_report.py names them from symbol
 * tables, outside the damaged process. Nothing here allocates. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime.h"

/* Farther from a block than this, an address says nothing about which block was meant. */
#define MAX_ATTRIBUTED_DISTANCE ((size_t)1 << 20)
#define STACK_END_MARGIN ((uintptr_t)64 << 10)

/* SIGXCPU is how a worker's parent asks where a call is stuck. */
static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGXCPU};

static struct sigaction earlier_actions[NSIG];
static char handler_stack[256 << 10];
static int report_fd = -1;
static char *const *reader_command;

void report(const char *format, ...) {
  char line[4400];
  va_list values;
  va_start(values, format);
  int length = vsnprintf(line, sizeof line, format, values);
  va_end(values);
  if (length > 0 && length < (int)sizeof line && write(report_fd, line, (size_t)length) < 0) return;
}

static void report_block_near(const char *address) {
  report_device_block(address);
  if (pool_holds(address)) report("in_pool 1\n");
  const Slot *slot = slot_at(address);
  if (!slot) return;
  const char *end = slot->start + slot->size;
  bool inside = address >= slot->start && address < end;
  if (slot->state == SLOT_FREE && !inside) return;
  const char *place = address < slot->start ? "before" : address >= end ? "after" : "freed";
  size_t distance = address < slot->start ? slot->start - address
                    : address >= end      ? address - end
                                          : address - slot->start;
  if (distance <= MAX_ATTRIBUTED_DISTANCE || inside)
    report("block %s %zu %zu %d\n", place, distance, slot->size, slot->owner);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context) {
  set_in_call(false);
  report("signal %d\n", signal_as_on_linux(number, context));
  if (call_events & SAW_FAILED_ALLOCATION) report("allocation_failed 1\n");
  if ((number == SIGSEGV || number == SIGBUS) && info->si_code > 0) {
    if (has_fault_address(info)) report("address %lu\n", (uintptr_t)info->si_addr);
    report_block_near(info->si_addr);
    if (report_access(info, context) < stack_end() + STACK_END_MARGIN) report("stack_overflow 1\n");
  }
  report_frames(context);
  if (reader_command) run_and_wait(reader_command);
  park_if_possible(number);
  /* Behind ours may be libFuzzer's handler, which saves the input, or Python's faulthandler. */
  struct sigaction *earlier = &earlier_actions[number];
  if (earlier->sa_flags & SA_SIGINFO)
    earlier->sa_sigaction(number, info, context);
  else if (earlier->sa_handler != SIG_DFL && earlier->sa_handler != SIG_IGN)
    earlier->sa_handler(number);
  die_by(number, !reader_command);
}

static void on_trap(int number, siginfo_t *info, void *context) {
  if (pass_breakpoint(context)) return;
  if (!TRAPS_ARE_CRASHES) abort(); /* the operator's own trap instruction */
  on_fatal_signal(number, info, context);
}

bool catch_traps(void) {
  struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  return sigaction(SIGTRAP, &action, NULL) == 0;
}

void report_exit(int status) {
  if (!in_call()) return;
  set_in_call(false);
  report("exit %d\n", status);
  if (call_events & SAW_FAILED_ALLOCATION) report("allocation_failed 1\n");
  report_frames(NULL);
  if (reader_command) run_and_wait(reader_command);
  /* Under a supervisor, skip torch's destructors: they are slow and can crash by themselves. */
  if (!reader_command) _exit(status);
}

_Noreturn void crash_on_bad_free(void *block) {
  set_in_call(false);
  report("access free\n");
  report_block_near(block);
  abort();
}

/* Reports go to `fd`. `command`, if any, is run afterwards and must outlive the process. */
EXPORT bool opfuzz_report_crashes(int fd, char *const *command) {
  bool installed = report_fd >= 0;
  report_fd = fd;
  reader_command = command;
  if (installed) return true;

  if (!stack_end()) opfuzz_find_stack_end();
  if (sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL))
    return false;
  struct sigaction action = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  size_t count = sizeof fatal_signals / sizeof *fatal_signals;
  /* A fault inside the handler then ends the process at once. */
  for (size_t i = 0; i < count; i++) sigaddset(&action.sa_mask, fatal_signals[i]);
  for (size_t i = 0; i < count; i++)
    if (sigaction(fatal_signals[i], &action, &earlier_actions[fatal_signals[i]])) return false;
  return (!TRAPS_ARE_CRASHES || catch_traps()) && watch_exit();
}
