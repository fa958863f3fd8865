/* Reads and changes the registers of a signal's context, for Linux on x86-64. */
#include <stdio.h>
#include <ucontext.h>

#include "linux/walks.h"

#define LONGEST_INSTRUCTION 15

static greg_t *registers_of(void *context) { return ((ucontext_t *)context)->uc_mcontext.gregs; }

Instruction *trapping_instruction(void *context) {
  return (Instruction *)registers_of(context)[REG_RIP] - 1;
}

void resume_at(void *context, uintptr_t address) { registers_of(context)[REG_RIP] = (greg_t)address; }

static void report_instruction(uintptr_t address) {
  unsigned char bytes[LONGEST_INSTRUCTION];
  char hex[2 * sizeof bytes + 1] = "";
  /* A plain read would fault again where the code ends at an unmapped page. */
  size_t length = copy_readable(bytes, address, sizeof bytes);
  for (size_t i = 0; i < length; i++) snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
  if (length) report("instruction %s\n", hex);
}

uintptr_t report_access(const siginfo_t *info, void *context) {
  (void)info;
  enum { PAGE_FAULT = 14, WAS_WRITE = 2, WAS_FETCH = 16 };
  greg_t *registers = registers_of(context);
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

/* The caller's return address is somewhere up the stack: the first from which a whole walk works. */
void walk_from_caller(Walk *rest, const Walk *known, void *context) {
  (void)known;
  greg_t *registers = registers_of(context);
  greg_t stack = registers[REG_RSP], instruction = registers[REG_RIP];
  static volatile size_t searched;
  for (searched = 0; searched < MAX_SEARCHED_STACK_BYTES; searched += sizeof(greg_t)) {
    if (sigsetjmp(on_bad_frame, 0)) break; /* the top of the stack */
    greg_t word = *(greg_t *)(stack + searched);
    if (word < (1 << 20) || pool_holds((void *)word) || !locate(word).library) continue;
    registers[REG_RIP] = word - 1;
    registers[REG_RSP] = stack + searched + sizeof(greg_t);
    walk_stack(rest, true);
    if (is_whole(rest)) break;
    rest->count = 0;
  }
  registers[REG_RSP] = stack, registers[REG_RIP] = instruction;
}
