/* What a dying process needs of macOS. */
#include <crt_externs.h>
#include <mach/mach.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "macos/interpose.h"
#include "runtime.h"

#define SIGNAL_STATUS 128 /* as a shell has it */

static bool watches_exit;

void opfuzz_find_stack_end(void) {} /* a thread knows it at any time */

uintptr_t stack_end(void) {
  pthread_t self = pthread_self();
  return (uintptr_t)pthread_get_stackaddr_np(self) - pthread_get_stacksize_np(self);
}

/* There is no on_exit here, and atexit does not tell the status. */
__attribute__((noreturn)) static void replaced_exit(int status) {
  if (watches_exit) report_exit(status);
  exit(status);
}
INTERPOSE(exit);

bool watch_exit(void) { return watches_exit = true; }

bool has_fault_address(const siginfo_t *info) { return (void)info, true; }

size_t copy_readable(void *to, uintptr_t from, size_t bytes) {
  vm_size_t copied = 0;
  return vm_read_overwrite(mach_task_self(), from, bytes, (vm_address_t)to, &copied) ? 0 : copied;
}

void report_device_block(const char *address) { (void)address; } /* cudasim needs Linux */

void run_and_wait(char *const *command) {
  pid_t child;
  if (!posix_spawn(&child, command[0], NULL, NULL, command, *_NSGetEnviron())) waitpid(child, NULL, 0);
}

/* A death by one of these signals starts ReportCrash, which is slow and may open a dialog. An exit
 * does not, and the supervisor has the signal from the report. */
void die_by(int number, bool is_supervised) {
  if (is_supervised) _exit(SIGNAL_STATUS + number);
  signal(number, SIG_DFL);
  raise(number);
}
