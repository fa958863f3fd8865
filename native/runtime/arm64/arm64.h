/* What Linux and macOS share on Arm. */
#include "runtime.h"

typedef struct {
  uintptr_t pc, sp, fp, lr;
  uint64_t syndrome; /* ESR_EL1, or 0 where the system does not pass it on */
} Registers;
Registers registers_of(void *signal_context); /* from each system's arm64.c */

/* The frame pointer points at one of these. */
typedef struct {
  uintptr_t previous, return_address;
} FrameRecord;

/* Pointer authentication keeps a signature in the bits above an address. */
static inline uintptr_t without_signature(uintptr_t address) {
  register uintptr_t link __asm__("x30") = address;
  __asm__("hint #7" : "+r"(link)); /* xpaclri, which does nothing where there are no signatures */
  return link;
}

/* fault.c */
bool is_misaligned(uint64_t syndrome);

/* records.c */
void walk_records(Walk *walk, Registers registers);
