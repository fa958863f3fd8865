/* Reads and changes the registers of a signal's context, for Linux on Arm. */
#include <string.h>
#include <ucontext.h>

#include "arm64/arm64.h"
#include "linux/walks.h"

/* After the registers comes a list of records, each with its tag and size, up to a size of 0. */
static uint64_t syndrome_in(const mcontext_t *machine) {
  enum { SYNDROME_TAG = 0x45535201 };
  struct {
    uint32_t tag, size;
    uint64_t value;
  } record;
  for (size_t at = 0; at + sizeof record <= sizeof machine->__reserved; at += record.size) {
    memcpy(&record, machine->__reserved + at, sizeof record);
    if (record.tag == SYNDROME_TAG) return record.value;
    if (!record.size) break;
  }
  return 0;
}

Registers registers_of(void *context) {
  const mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
  return (Registers){machine->pc, machine->sp, machine->regs[29], machine->regs[30],
                     syndrome_in(machine)};
}

void resume_at(void *context, uintptr_t address) {
  ((ucontext_t *)context)->uc_mcontext.pc = address;
}

void walk_from_caller(Walk *rest, const Walk *known, void *context) {
  walk_records(rest, registers_of(context));
  int repeated = is_whole(rest) ? 1 : rest->count;
  for (int i = repeated; i < rest->count && i <= known->count; i++)
    if (known->count && rest->places[i].address == known->places[known->count - 1].address)
      repeated = i + 1;
  rest->count -= repeated;
  memmove(rest->places, rest->places + repeated, (size_t)rest->count * sizeof(Place));
}
