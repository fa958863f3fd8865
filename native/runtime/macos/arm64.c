/* Reads and changes the registers of a signal's context, for macOS on Apple silicon. */
#include <sys/ucontext.h>

#include "arm64/arm64.h"

Registers registers_of(void *context) {
  mcontext_t machine = ((ucontext_t *)context)->uc_mcontext;
  return (Registers){machine->__ss.__pc, machine->__ss.__sp, machine->__ss.__fp, machine->__ss.__lr,
                     machine->__es.__esr};
}

void resume_at(void *context, uintptr_t address) {
  ((ucontext_t *)context)->uc_mcontext->__ss.__pc = address;
}

/* A protected page raises SIGBUS here. */
int signal_as_on_linux(int number, void *context) {
  return number == SIGBUS && !is_misaligned(registers_of(context).syndrome) ? SIGSEGV : number;
}

/* Apple's ABI has every function that calls another keep a frame record. */
void report_frames(void *signal_context) {
  static Walk walk;
  uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
  Registers here = {.pc = (uintptr_t)report_frames, .sp = frame, .fp = frame};
  walk_records(&walk, signal_context ? registers_of(signal_context) : here);
  report_walk(&walk);
}
