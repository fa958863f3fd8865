/* For a processor whose registers we cannot read: no coverage, and no word on read or write. */
#include "linux/walks.h"

Instruction *trapping_instruction(void *context) { return (void)context, NULL; }

void resume_at(void *context, uintptr_t address) { (void)context, (void)address; }

uintptr_t report_access(const siginfo_t *info, void *context) {
  return (void)info, (void)context, UINTPTR_MAX;
}

void walk_from_caller(Walk *rest, const Walk *known, void *context) {
  (void)rest, (void)known, (void)context;
}
