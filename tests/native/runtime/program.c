/* Takes `SCENARIO [ARGUMENT]...` and misbehaves in that way under the preloaded runtime, whose
 * report goes to standard output. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, used, visibility("default")))
#define RUNTIME(result, name, ...) ((result(*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, "opfuzz_" name))

enum { GUARD_TENSORS = 1, GUARD_HEAP = 2, GUARD_START = 4, GUARD_FREED = 8 };
enum { DEPTH = 14, ALLOCATION_LIMIT = 16 << 20 };

static char **arguments;
static volatile int64_t sink;
static void *(*volatile allocate)(size_t) = malloc; /* so that no compiler sees through it */
static void (*volatile release)(void *) = free;

static long number(int index) { return strtol(arguments[index], NULL, 0); }

static void begin_call(int mode) {
  RUNTIME(void, "begin_case", int)(mode);
  RUNTIME(void, "begin_call", void)();
}

static char *block_of(size_t size, int mode) { return begin_call(GUARD_HEAP | mode), allocate(size); }

KEPT void store(char *at) { *(volatile int64_t *)at = 1; }
KEPT void load(char *at) { sink = *(volatile int32_t *)at; }

KEPT void overrun(void) { store(block_of(number(0), 0) + number(0)), sink++; }
KEPT void underrun(void) { load(block_of(24, GUARD_START) - 4), sink++; }

KEPT void use_after_free(void) {
  char *block = block_of(24, GUARD_FREED);
  release(block), load(block + 8), sink++;
}

KEPT void double_free(void) {
  char *block = block_of(24, 0);
  release(block), release(block), sink++;
}

KEPT void bad_call(void) { ((void (*)(void))number(0))(), sink++; }
KEPT void trap(void) { __builtin_trap(); }
KEPT void leave(void) { begin_call(0), exit(7); }

KEPT void recurse(void) {
  volatile char room[512] = {0};
  if (!room[0]) recurse();
  sink += room[1];
}

/* A fault after a call has returned, when Arm's link register points back into this function. */
KEPT void after_call(void) { *(volatile char *)(block_of(8, 0) + 8) = 1, sink++; }

/* Neither has unwind tables. The second also takes the frame pointer for itself. */
void bare(char *at), bare_and_unchained(char *at);
#define BARE(name, code) \
  __asm__(".text\n.type " #name ",%function\n" #name ":\n" code "\n.size " #name ",.-" #name)
#if defined(__aarch64__)
BARE(bare, "str xzr, [x0]; ret");
BARE(bare_and_unchained, "stp x29, x30, [sp, -16]!; mov x29, 5; mov x30, 6; str xzr, [x0]; brk 1");
#else
BARE(bare, "movq $0, (%rdi); ret");
BARE(bare_and_unchained, "sub $24, %rsp; movq $0, (%rsp); movq $0, 8(%rsp); movq $0, 16(%rsp);"
                         "movq $0, (%rdi); ud2");
#endif
KEPT void no_tables(void) { bare(block_of(8, 0) + 8), sink++; }
KEPT void no_chain(void) { bare_and_unchained(block_of(8, 0) + 8), sink++; }

/* Uses blocks of many sizes to their last byte, again and again. */
KEPT void honest(void) {
  int guarded = 0;
  for (int round = 0; round < 3; round++)
    for (size_t size = 1; size < 900000; size += size / 2 + 1) {
      char *block = realloc(memset(block_of(size, round == 1 ? GUARD_FREED : 0), 7, size), size + 9);
      guarded += RUNTIME(bool, "is_guarded", void *)(block) && block[size - 1] == 7;
      release(memset(block, 1, size + 9));
      RUNTIME(int, "end_call", void)();
    }
  printf("guarded %d\npage %ld\n", guarded, sysconf(_SC_PAGESIZE));
}

static void *allocate_in_thread(void *unused) { return (void)unused, allocate(24); }

KEPT void other_thread(void) {
  pthread_t thread;
  void *block;
  begin_call(GUARD_HEAP);
  pthread_create(&thread, NULL, allocate_in_thread, NULL), pthread_join(thread, &block);
  printf("guarded %d\n", RUNTIME(bool, "is_guarded", void *)(block));
}

KEPT void too_large(void) {
  bool granted = block_of(ALLOCATION_LIMIT + 1, 0);
  printf("granted %d\nevents %d\n", granted, RUNTIME(int, "end_call", void)());
}

/* The cap that macOS has. */
KEPT void grow(void) {
  RUNTIME(bool, "cap_footprint", size_t)(number(0) << 20);
  begin_call(0);
  int megabytes = 0;
  for (char *block; megabytes < 300 && (block = allocate(1 << 20)); megabytes++) memset(block, 1, 1 << 20);
  printf("megabytes %d\nsmall %d\n", megabytes, allocate(100) != NULL);
  printf("events %d\n", RUNTIME(int, "end_call", void)());
}

/* As Python loads torch: privately. */
KEPT void tensor(void) {
  void *(*make)(size_t) = dlsym(dlopen(arguments[0], RTLD_NOW), "make_tensor");
  RUNTIME(bool, "prepare_guards", size_t)(ALLOCATION_LIMIT);
  make(12);
  begin_call(GUARD_TENSORS);
  load((char *)make(12) + 12), sink++;
}

/* Takes a library, how many times to call its `covered`, and the offsets of its blocks. */
KEPT void cover(void) {
  static uint32_t offsets[256];
  static unsigned char seen[256];
  size_t count = 0;
  for (; arguments[2 + count]; count++) offsets[count] = number(2 + count);
  int (*covered)(int) = dlsym(dlopen(arguments[0], RTLD_NOW), "covered");
  RUNTIME(bool, "cover", char *, void *, size_t, void *)(arguments[0], offsets, count, seen);
  RUNTIME(void, "record_coverage", bool)(true);
  for (int call = 0; call < number(1); call++) {
    begin_call(0);
    int result = covered(call / 2), events = RUNTIME(int, "end_call", void)();
    printf("call%d %d %d\n", call, result, events), fflush(stdout);
    RUNTIME(void, "remove_seen_breakpoints", void)();
  }
}

#if defined(__aarch64__)
/* An emulator may pass on no syndrome. This adds one to a fault's context, as the kernel does. */
static struct sigaction runtimes_action;

static void add_syndrome(int signal, siginfo_t *info, void *context) {
  uint32_t *record = (uint32_t *)((ucontext_t *)context)->uc_mcontext.__reserved;
  while (record[1] && record[0] != 0x45535201) record += record[1] / sizeof *record;
  memcpy(record, (uint32_t[]){0x45535201, 16, number(0), 0, 0, 0}, 6 * sizeof *record);
  runtimes_action.sa_sigaction(signal, info, context);
}

KEPT void with_syndrome(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = add_syndrome, .sa_flags = SA_SIGINFO},
            &runtimes_action);
  load(block_of(8, 0) + 8), sink++;
}
#endif

/* A stack as deep as an operator's. */
KEPT void descend(int depth, void (*scenario)(void)) {
  depth ? descend(depth - 1, scenario) : scenario();
  sink++;
}

int main(int count, char **words) {
  if (count < 2 || !RUNTIME(bool, "prepare_guards", size_t)(ALLOCATION_LIMIT)) return 2;
  RUNTIME(bool, "report_crashes", int, void *)(1, NULL);
  arguments = words + 2;
  descend(DEPTH, (void (*)(void))dlsym(RTLD_DEFAULT, words[1]));
  fflush(stdout);
  _exit(0);
}
