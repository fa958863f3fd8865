/* Lets a process outlive a fatal signal, by stopping for good only the thread that met it.
 *
 * Nothing is unwound, so whatever that thread holds stays held. Whether the process is fit to go on
 * is for its parent to judge, from the crash report. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime.h"

#define HANDLER_STACK_BYTES ((size_t)256 << 10)

static pthread_t parkable;
static int parent_fd, successor_fd;
static int (*holds_gil)(void);

/* A parked thread writes "p" to both files. One that holds Python's lock cannot be spared. */
EXPORT bool opfuzz_park_on_fault(int parent, int successor, int (*holds_pythons_lock)(void)) {
  stack_t stack;
  if (sigaltstack(NULL, &stack)) return false;
  if (stack.ss_flags & SS_DISABLE) {
    stack = (stack_t){.ss_sp = malloc(HANDLER_STACK_BYTES), .ss_size = HANDLER_STACK_BYTES};
    if (!stack.ss_sp || sigaltstack(&stack, NULL)) return false;
  }
  parkable = pthread_self();
  parent_fd = parent, successor_fd = successor, holds_gil = holds_pythons_lock;
  return true;
}

void park_if_possible(int number) {
  /* Code that aborts has found its own state broken. */
  if (!holds_gil || number == SIGABRT || !pthread_equal(pthread_self(), parkable)) return;
  if (holds_gil()) return;
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, NULL);
  if (write(parent_fd, "p", 1) != 1 || write(successor_fd, "p", 1) != 1) _exit(128 + number);
  for (;;) pause();
}
