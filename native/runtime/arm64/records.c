/* Walks an Arm stack along its chain of frame records, which needs no unwind tables. */
#include "arm64/arm64.h"

/* Gives the call that a return address follows. Its library is NULL if it follows none. */
static Place call_before(uintptr_t return_address) {
  uintptr_t address = without_signature(return_address);
  Instruction word = 0;
  if (address % sizeof word == 0) copy_readable(&word, address - sizeof word, sizeof word);
  bool is_direct = (word & 0xfc000000) == 0x94000000;   /* bl */
  bool is_indirect = (word & 0xfefff000) == 0xd63f0000; /* blr, and those that authenticate */
  return is_direct || is_indirect ? locate(address - 1) : (Place){0};
}

static bool read_record(FrameRecord *record, uintptr_t address) {
  return copy_readable(record, address, sizeof *record) == sizeof *record;
}

static void follow(Walk *walk, uintptr_t at) {
  FrameRecord record;
  for (; walk->count < MAX_FRAMES && read_record(&record, at); at = record.previous) {
    Place place = call_before(record.return_address);
    if (place.library) walk->places[walk->count++] = place;
    if (record.previous <= at) break;
  }
}

/* Hand-written code may use the frame pointer for something else. Its caller's record is then
 * somewhere up the stack: the first from which a whole walk works. */
static void search(Walk *walk, uintptr_t stack) {
  int known = walk->count;
  FrameRecord record;
  for (uintptr_t at = stack; at - stack < MAX_SEARCHED_STACK_BYTES; at += sizeof at) {
    if (!read_record(&record, at)) break; /* the top of the stack */
    bool leads_up = record.previous > at && record.previous - at < MAX_SEARCHED_STACK_BYTES;
    if (!leads_up || !call_before(record.return_address).library) continue;
    follow(walk, at);
    if (is_whole(walk)) return;
    walk->count = known;
  }
}

/* A function that calls no other makes no record, so only the link register has its caller. */
static void add_link(Walk *walk, Registers registers) {
  Place link = call_before(registers.lr);
  bool is_known = without_signature(registers.lr) - sizeof(Instruction) == registers.pc ||
                  (walk->count > 1 && walk->places[1].address == link.address);
  if (!link.library || is_known) return;
  if (walk->count < MAX_FRAMES) walk->count++;
  for (int i = walk->count - 1; i > 1; i--) walk->places[i] = walk->places[i - 1];
  link.from_link = true;
  walk->places[1] = link;
}

void walk_records(Walk *walk, Registers registers) {
  walk->places[0] = locate(registers.pc);
  walk->count = 1;
  if (registers.fp >= registers.sp) follow(walk, registers.fp);
  if (walk->count == 1) search(walk, registers.sp);
  add_link(walk, registers);
}
