/* Stands for libc10: tensors come from posix_memalign, or on Arm from an allocator of its own. */
#include <stdatomic.h>
#include <stdlib.h>

void *alloc_cpu(size_t size) __asm__("_ZN3c109alloc_cpuEm");

__attribute__((noinline, weak)) void *alloc_cpu(size_t size) {
#if defined(__aarch64__)
  static char arena[4096];
  return size < sizeof arena ? arena : NULL;
#else
  void *block;
  return posix_memalign(&block, 64, size) ? NULL : block;
#endif
}

void *make_tensor(size_t size) { return alloc_cpu(size); }

/* Has data right behind a branch, and the data reads as a branch too. */
int constant(void);
#if defined(__aarch64__)
__asm__(".text\n.type constant,%function\nconstant: ldr w0, 1f; cbz w0, 1f; and w0, w0, 0xff; ret\n"
        "1: .word 0x54000028, 0x54000028\n.size constant,.-constant");
#else
int constant(void) { return 0x28; }
#endif

/* On Arm the exchange has a branch between an exclusive load and its store. */
int covered(int choice) {
  static atomic_int last;
  static volatile int taken;
  int expected = 0;
  if (choice == 2) __builtin_trap();
  if (choice == 1) return taken = constant();
  atomic_compare_exchange_strong(&last, &expected, 5);
  return atomic_exchange(&last, 0);
}
