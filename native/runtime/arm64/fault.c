/* Tells what a faulting Arm instruction tried to do, from the exception's syndrome. */
#include "arm64/arm64.h"

enum { FETCH_ABORT = 0x20, MISALIGNED_FETCH = 0x22, DATA_ABORT = 0x24 };
enum { STATUS_BITS = 0x3f, MISALIGNED = 0x21, WAS_WRITE = 1 << 6, WAS_CACHE_UPKEEP = 1 << 8 };

static unsigned class_of(uint64_t syndrome) { return syndrome >> 26 & 0x3f; }

bool is_misaligned(uint64_t syndrome) {
  return class_of(syndrome) == DATA_ABORT && (syndrome & STATUS_BITS) == MISALIGNED;
}

Instruction *trapping_instruction(void *context) { return (Instruction *)registers_of(context).pc; }

uintptr_t report_access(const siginfo_t *info, void *context) {
  Registers registers = registers_of(context);
  uint64_t syndrome = registers.syndrome;
  unsigned class = class_of(syndrome);
  Instruction instruction;
  bool has_code = copy_readable(&instruction, registers.pc, sizeof instruction) == sizeof instruction;
  bool was_fetch = syndrome ? class == FETCH_ABORT || class == MISALIGNED_FETCH
                            : !has_code || (uintptr_t)info->si_addr == registers.pc;
  if (was_fetch) {
    report("access call\n");
    /* No code lies here to unwind from, so step back into the caller. */
    resume_at(context, without_signature(registers.lr) - sizeof instruction);
    return registers.sp;
  }
  if (class == DATA_ABORT && !(syndrome & WAS_CACHE_UPKEEP))
    report("access %s\n", syndrome & WAS_WRITE ? "write" : "read");
  if (is_misaligned(syndrome)) report("misaligned 1\n");
  if (has_code) report("arm_instruction %08x\n", instruction);
  return registers.sp;
}
