/* What the portable parts ask of a system (linux/, macos/) and of a processor. */
#ifndef OPFUZZ_PLATFORM_H
#define OPFUZZ_PLATFORM_H

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__APPLE__)
#include "macos/inline.h"
#else
#include "linux/inline.h"
#endif

/* Memory */
size_t footprint_bytes(void); /* what the process occupies, as against what it has mapped */
void discard_pages(void *start, size_t bytes);
bool prepare_heap(void); /* before the first guarded block */
/* Returns how many bytes could be read. It never faults. */
size_t copy_readable(void *to, uintptr_t from, size_t bytes);

/* Loaded code. An offset into a library counts from its `base`. */
typedef struct {
  const char *path;
  uintptr_t base, start, bytes;
} Code;
static inline bool code_holds(const Code *code, uintptr_t at) { return at - code->start < code->bytes; }
/* Gives the first stretch of code that `is_wanted` accepts. */
bool find_code(Code *found, bool (*is_wanted)(const Code *, const void *), const void *argument);
bool find_base(const char *path, uintptr_t *base);

/* Changing code: allow it once, write to what begin_patch returns unless that is NULL, and end. */
bool allow_patches(void *start, size_t bytes);
void *begin_patch(void *start, size_t bytes);
bool end_patch(void *start, size_t bytes, void *written);

/* A dying process */
__attribute__((visibility("default"))) void opfuzz_find_stack_end(void);
uintptr_t stack_end(void); /* of this thread; 0 if it is not known */
bool watch_exit(void);     /* has exit() call report_exit */
bool has_fault_address(const siginfo_t *info);
int signal_as_on_linux(int number, void *context);
void report_device_block(const char *address);
void run_and_wait(char *const *command);
void die_by(int number, bool is_supervised);
/* From where a signal struck, or without its context from the caller. */
void report_frames(void *signal_context);

/* The processor */
#if defined(__aarch64__)
typedef uint32_t Instruction;
#define BREAKPOINT 0xd4200000 /* brk #0 */
static inline bool is_trap(Instruction word) { return (word & 0xffe0001f) == BREAKPOINT; }
#define TRAPS_ARE_CRASHES true /* __builtin_trap raises SIGTRAP here, and SIGILL on x86-64 */
#else
typedef unsigned char Instruction; /* its first byte */
#define BREAKPOINT 0xcc
static inline bool is_trap(Instruction byte) { return byte == BREAKPOINT; }
#define TRAPS_ARE_CRASHES false
#endif
Instruction *trapping_instruction(void *context);
void resume_at(void *context, uintptr_t address);
/* Reports the kind of a bad access and its instruction. Returns the stack pointer. */
uintptr_t report_access(const siginfo_t *info, void *context);

#endif
