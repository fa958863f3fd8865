/* Preloaded behind the runtime, this breaks what one of its parts needs of the system. */
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define ORIGINAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static int breaks(const char *what) { return strstr(getenv("BROKEN"), what) != NULL; }

/* As a loader that refuses the runtime. */
__attribute__((constructor)) static void refuse(void) {
  if (breaks("loading") && dlsym(RTLD_DEFAULT, "opfuzz_begin_case")) raise(SIGKILL);
}

/* As a system that ends a process for changing its code. */
int mprotect(void *start, size_t bytes, int access) {
  if (breaks("signed code") && (access & PROT_EXEC) && (access & PROT_WRITE)) raise(SIGKILL);
  return ORIGINAL(mprotect)(start, bytes, access);
}

void *mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset) {
  if (breaks("reserving") && bytes > (size_t)8 << 30) raise(SIGKILL);
  return ORIGINAL(mmap)(at, bytes, access, flags, file, offset);
}

int sigaltstack(const stack_t *now, stack_t *before) {
  Dl_info caller;
  if (breaks("signal stacks") && dladdr(__builtin_return_address(0), &caller) &&
      strstr(caller.dli_fname, "libopfuzz_runtime"))
    raise(SIGKILL);
  return ORIGINAL(sigaltstack)(now, before);
}

int setrlimit64(__rlimit_resource_t which, const struct rlimit64 *limit) {
  return breaks("limits") && which == RLIMIT_AS ? 0 : ORIGINAL(setrlimit64)(which, limit);
}
