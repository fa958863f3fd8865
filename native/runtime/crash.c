/* Writes what is known about a fatal signal or exit() as lines of text, then lets the process die.
 *
 * Frames are written as library and offset; opfuzz/_native/crash_report.py names them from symbol
 * tables, outside the damaged process. Nothing here allocates. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "runtime.h"

#define LONGEST_INSTRUCTION 15
/* Farther from a block than this, an address says nothing about which block was meant. */
#define MAX_ATTRIBUTED_DISTANCE ((size_t)1 << 20)
#define STACK_END_MARGIN ((uintptr_t)64 << 10)

/* SIGXCPU is how a worker's parent asks where a call is stuck. */
static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGXCPU};

static struct sigaction earlier_actions[NSIG];
static char handler_stack[256 << 10];
static int report_fd = -1;
static char *const *reader_command;
static THREAD_LOCAL uintptr_t stack_end;

void report(const char *format, ...) {
  char line[4400];
  va_list values;
  va_start(values, format);
  int length = vsnprintf(line, sizeof line, format, values);
  va_end(values);
  if (length > 0 && length < (int)sizeof line && write(report_fd, line, (size_t)length) < 0) return;
}

/* From native/cudasim, where that is loaded too. */
__attribute__((weak)) bool cudasim_allocation_at(const void *address, size_t *offset, size_t *size,
                                                 int *owner);

static void report_device_block(const char *address) {
  size_t offset, size;
  int owner;
  if (cudasim_allocation_at && cudasim_allocation_at(address, &offset, &size, &owner))
    report("block device %zu %zu %d\n", offset, size, owner);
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

#if defined(__x86_64__)
static void report_instruction(uintptr_t address) {
  unsigned char bytes[LONGEST_INSTRUCTION];
  char hex[2 * sizeof bytes + 1] = "";
  /* A plain read would fault again where the code ends at an unmapped page. */
  struct iovec to = {bytes, sizeof bytes}, from = {(void *)address, sizeof bytes};
  ssize_t length = process_vm_readv(getpid(), &to, 1, &from, 1, 0);
  for (ssize_t i = 0; i < length; i++) snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
  if (length > 0) report("instruction %s\n", hex);
}

static uintptr_t report_machine_state(ucontext_t *context) {
  enum { PAGE_FAULT = 14, WAS_WRITE = 2, WAS_FETCH = 16 };
  greg_t *registers = context->uc_mcontext.gregs;
  bool page_fault = registers[REG_TRAPNO] == PAGE_FAULT;
  if (page_fault && (registers[REG_ERR] & WAS_FETCH)) {
    report("access call\n");
    /* No code lies here to unwind from, so step back into the caller. */
    registers[REG_RIP] = *(greg_t *)registers[REG_RSP] - 1;
    registers[REG_RSP] += sizeof(greg_t);
  } else {
    if (page_fault) report("access %s\n", registers[REG_ERR] & WAS_WRITE ? "write" : "read");
    report_instruction((uintptr_t)registers[REG_RIP]);
  }
  return (uintptr_t)registers[REG_RSP];
}
#elif defined(__aarch64__)
static uintptr_t report_machine_state(ucontext_t *context) { return context->uc_mcontext.sp; }
#else
static uintptr_t report_machine_state(ucontext_t *context) { return (void)context, UINTPTR_MAX; }
#endif

static void run_reader(void) {
  if (!reader_command) return;
  /* Not fork(): its handlers take locks that the crashed code may hold. */
  pid_t reader = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (reader == 0) {
    execv(reader_command[0], reader_command);
    _exit(127);
  }
  if (reader > 0) waitpid(reader, NULL, 0);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context) {
  in_call = false;
  report("signal %d\n", number);
  if (call_events & SAW_FAILED_ALLOCATION) report("allocation_failed 1\n");
  if ((number == SIGSEGV || number == SIGBUS) && info->si_code > 0) {
    /* The processor gives no address for a non-canonical or misaligned one. */
    if (info->si_code != SI_KERNEL) report("address %lu\n", (uintptr_t)info->si_addr);
    report_block_near(info->si_addr);
    if (report_machine_state(context) < stack_end + STACK_END_MARGIN) report("stack_overflow 1\n");
  }
  report_frames(context);
  run_reader();
  park_if_possible(number);
  /* Behind ours may be libFuzzer's handler, which saves the input, or Python's faulthandler. */
  struct sigaction *earlier = &earlier_actions[number];
  if (earlier->sa_flags & SA_SIGINFO)
    earlier->sa_sigaction(number, info, context);
  else if (earlier->sa_handler != SIG_DFL && earlier->sa_handler != SIG_IGN)
    earlier->sa_handler(number);
  signal(number, SIG_DFL);
  raise(number);
}

static void on_exit_called(int status, void *unused) {
  (void)unused;
  if (!in_call) return;
  in_call = false;
  report("exit %d\n", status);
  if (call_events & SAW_FAILED_ALLOCATION) report("allocation_failed 1\n");
  report_frames(NULL);
  run_reader();
  /* Under a supervisor, skip torch's destructors: they are slow and can crash by themselves. */
  if (!reader_command) _exit(status);
}

_Noreturn void crash_on_bad_free(void *block) {
  in_call = false;
  report("access free\n");
  report_block_near(block);
  abort();
}

/* This reads all of /proc/self/maps, so a parent does it for its children. */
EXPORT void opfuzz_find_stack_end(void) {
  pthread_attr_t thread;
  if (pthread_getattr_np(pthread_self(), &thread)) return;
  void *lowest;
  size_t size;
  if (pthread_attr_getstack(&thread, &lowest, &size) == 0) stack_end = (uintptr_t)lowest;
  pthread_attr_destroy(&thread);
}

/* Reports go to `fd`. `command`, if any, is run afterwards and must outlive the process. */
EXPORT bool opfuzz_report_crashes(int fd, char *const *command) {
  bool installed = report_fd >= 0;
  report_fd = fd;
  reader_command = command;
  if (installed) return true;

  if (!stack_end) opfuzz_find_stack_end();
  if (sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL))
    return false;
  struct sigaction action = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  size_t count = sizeof fatal_signals / sizeof *fatal_signals;
  /* A fault inside the handler then ends the process at once. */
  for (size_t i = 0; i < count; i++) sigaddset(&action.sa_mask, fatal_signals[i]);
  for (size_t i = 0; i < count; i++)
    if (sigaction(fatal_signals[i], &action, &earlier_actions[fatal_signals[i]])) return false;
  return on_exit(on_exit_called, NULL) == 0;
}
