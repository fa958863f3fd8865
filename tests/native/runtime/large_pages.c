/* Preloaded, this holds a process to pages of 16 KiB, as Apple silicon has: it says that they are
 * that large, and protects memory only in such steps. */
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((uintptr_t)16 << 10)
#define ORIGINAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

long sysconf(int name) { return name == _SC_PAGESIZE ? (long)PAGE : ORIGINAL(sysconf)(name); }

void *mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset) {
  char *start = ORIGINAL(mmap)(at, bytes + PAGE, access, flags, file, offset);
  return start == MAP_FAILED ? start : start + -(uintptr_t)start % PAGE;
}

int mprotect(void *start, size_t bytes, int access) {
  static __typeof__(mprotect) *original;
  if (!original) original = ORIGINAL(mprotect);
  if ((uintptr_t)start % PAGE) return errno = EINVAL, -1;
  return original(start, bytes + -bytes % PAGE, access);
}
