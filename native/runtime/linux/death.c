/* What a dying process needs of Linux. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime.h"

static THREAD_LOCAL uintptr_t lowest_stack_address;

/* This reads all of /proc/self/maps, so a parent does it for its children. */
void opfuzz_find_stack_end(void) {
  pthread_attr_t thread;
  if (pthread_getattr_np(pthread_self(), &thread)) return;
  void *lowest;
  size_t size;
  if (pthread_attr_getstack(&thread, &lowest, &size) == 0) lowest_stack_address = (uintptr_t)lowest;
  pthread_attr_destroy(&thread);
}

uintptr_t stack_end(void) { return lowest_stack_address; }

static void on_exit_called(int status, void *unused) { (void)unused, report_exit(status); }

bool watch_exit(void) { return on_exit(on_exit_called, NULL) == 0; }

/* x86-64 gives no address for a non-canonical or misaligned one. */
bool has_fault_address(const siginfo_t *info) { return info->si_code != SI_KERNEL; }

int signal_as_on_linux(int number, void *context) { return (void)context, number; }

size_t copy_readable(void *to, uintptr_t from, size_t bytes) {
  struct iovec ours = {to, bytes}, theirs = {(void *)from, bytes};
  ssize_t length = process_vm_readv(getpid(), &ours, 1, &theirs, 1, 0);
  if (length < 0 && errno != EFAULT) { /* emulators and some sandboxes lack that call */
    static int ends[2] = {-1, -1};
    if (ends[0] < 0 && pipe(ends)) return 0;
    length = write(ends[1], (void *)from, bytes);
    if (length > 0) length = read(ends[0], to, (size_t)length);
  }
  return length > 0 ? (size_t)length : 0;
}

/* From native/cudasim, where that is loaded too. */
__attribute__((weak)) bool cudasim_allocation_at(const void *address, size_t *offset, size_t *size,
                                                 int *owner);

void report_device_block(const char *address) {
  size_t offset, size;
  int owner;
  if (cudasim_allocation_at && cudasim_allocation_at(address, &offset, &size, &owner))
    report("block device %zu %zu %d\n", offset, size, owner);
}

void run_and_wait(char *const *command) {
  /* Not fork(): its handlers take locks that the crashed code may hold. */
  pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (child == 0) {
    execv(command[0], command);
    _exit(127);
  }
  if (child > 0) waitpid(child, NULL, 0);
}

void die_by(int number, bool is_supervised) {
  (void)is_supervised;
  signal(number, SIG_DFL);
  raise(number);
}
