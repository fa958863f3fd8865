/* A pool of slots, each holding one block between protected pages.
 *
 * The pool is reserved without access and slots open on first use, so a parent that has run no
 * case forks as fast as it would without it. A small block in a reused slot costs no system call. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime.h"

#define MIN_SLOTS 256
/* Heap blocks can outlive a call (caches, statics); they may not take the slots that tensors need. */
#define SLOTS_KEPT_FOR_TENSORS 128
/* Wide, so that a stray access rarely lands in a neighbour; no power of two, as bad indices are. */
#define SLOT_BYTES (2 * MAX_BLOCK_BYTES + 37 * ((size_t)64 << 10))
#define SLOT_TOP (SLOT_BYTES - MAX_BLOCK_BYTES / 2)
/* Above this a freed block's pages go back to the system. */
#define KEPT_RESIDENT_BYTES ((size_t)256 << 10)
/* A free slot of up to this size stays open, for the next block of as many pages. */
#define KEPT_OPEN_PAGES 16
/* What glibc would spend on top of a block, so that the tiniest leak counts as it does there. */
#define BLOCK_OVERHEAD 8
#define NO_SLOT (-1)

uintptr_t pool_start, pool_bytes;

static Slot slots[MAX_SLOTS];
static int capacity, opened, in_use;
static int free_lists[KEPT_OPEN_PAGES + 1] = {[0 ... KEPT_OPEN_PAGES] = NO_SLOT}; /* by open pages */
static int quarantine_list = NO_SLOT, last_quarantined; /* oldest first */
static size_t page, live_bytes;
static atomic_flag busy = ATOMIC_FLAG_INIT;

static void lock(void) {
  while (atomic_flag_test_and_set_explicit(&busy, memory_order_acquire)) continue;
}

static void unlock(void) { atomic_flag_clear_explicit(&busy, memory_order_release); }

static char *top_of(const Slot *slot) {
  return (char *)pool_start + (size_t)(slot - slots) * SLOT_BYTES + SLOT_TOP;
}

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) & ~(unit - 1); }

bool pool_reserve(void) {
  page = (size_t)sysconf(_SC_PAGESIZE);
  for (int count = MAX_SLOTS; !pool_bytes && count >= MIN_SLOTS; count /= 2) {
    void *pool = mmap(NULL, count * SLOT_BYTES, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pool == MAP_FAILED) continue;
    capacity = count;
    pool_start = (uintptr_t)pool;
    pool_bytes = count * SLOT_BYTES;
  }
  return pool_bytes != 0;
}

static bool set_open_bytes(Slot *slot, size_t wanted) {
  char *top = top_of(slot);
  size_t now = slot->open_bytes;
  if (wanted > now && mprotect(top - wanted, wanted - now, PROT_READ | PROT_WRITE)) return false;
  if (wanted < now) {
    if (now > KEPT_RESIDENT_BYTES) discard_pages(top - now, now - wanted);
    if (mprotect(top - now, now - wanted, PROT_NONE)) return false;
  }
  slot->open_bytes = wanted;
  return true;
}

static void push(int *list, Slot *slot) {
  slot->next = *list;
  *list = (int)(slot - slots);
}

static void make_free(Slot *slot) {
  if (slot->open_bytes > KEPT_OPEN_PAGES * page) set_open_bytes(slot, 0);
  size_t pages = slot->open_bytes / page;
  slot->state = SLOT_FREE;
  push(&free_lists[pages <= KEPT_OPEN_PAGES ? pages : 0], slot);
  in_use--;
}

static Slot *pop(int *list) {
  if (*list == NO_SLOT) return NULL;
  Slot *slot = &slots[*list];
  *list = slot->next;
  return slot;
}

/* There is one, as long as in_use is below capacity. */
static Slot *free_slot(size_t pages) {
  Slot *slot = pages <= KEPT_OPEN_PAGES ? pop(&free_lists[pages]) : NULL;
  if (!slot) slot = pop(&free_lists[0]);
  if (!slot && opened < capacity) slot = &slots[opened++];
  for (int *list = free_lists; !slot; list++) slot = pop(list);
  return slot;
}

void *slot_take(size_t size, size_t alignment, int owner, int mode) {
  if (alignment > page) return NULL;
  lock();
  if (in_use >= capacity - (owner == OWNER_HEAP ? SLOTS_KEPT_FOR_TENSORS : 0)) {
    call_events |= SAW_FULL_POOL;
    unlock();
    return NULL;
  }
  size_t padded = round_up(size, alignment);
  Slot *slot = free_slot(round_up(padded, page) / page);
  in_use++;
  if (!set_open_bytes(slot, round_up(padded, page))) {
    make_free(slot);
    unlock();
    return NULL;
  }
  int poison = (mode >> POISON_SHIFT) & 0xff;
  slot->start = top_of(slot) - (mode & GUARD_START ? slot->open_bytes : padded);
  slot->size = size;
  slot->owner = owner;
  slot->padding = owner != OWNER_HEAP && (mode & GUARD_PADDING) && !(mode & GUARD_START) ? poison : -1;
  slot->state = SLOT_LIVE;
  live_bytes += size + BLOCK_OVERHEAD;
  unlock();
  return memset(slot->start, poison, padded);
}

/* Damage counts once, since the block of a parked thread stays for good. */
static void inspect_padding(Slot *slot) {
  for (const char *byte = slot->start + slot->size; slot->padding >= 0 && byte < top_of(slot); byte++) {
    if ((unsigned char)*byte == slot->padding) continue;
    call_events |= SAW_DAMAGED_PADDING;
    slot->padding = -1;
  }
}

/* A loop or a whole script would otherwise drain the pool, so the oldest block makes room. */
static bool put_in_quarantine(Slot *slot) {
  if (in_use >= capacity / 2) {
    if (quarantine_list == NO_SLOT) return false;
    make_free(pop(&quarantine_list));
  }
  if (!set_open_bytes(slot, 0)) return false;
  int *end = quarantine_list == NO_SLOT ? &quarantine_list : &slots[last_quarantined].next;
  *end = last_quarantined = (int)(slot - slots);
  slot->next = NO_SLOT;
  slot->state = SLOT_QUARANTINED;
  return true;
}

void slot_release(void *block, bool quarantine) {
  Slot *slot = slot_at(block);
  if (!slot || slot->state != SLOT_LIVE || slot->start != block) crash_on_bad_free(block);
  inspect_padding(slot);
  lock();
  live_bytes -= slot->size + BLOCK_OVERHEAD;
  if (!(quarantine && put_in_quarantine(slot))) make_free(slot);
  unlock();
}

EXPORT size_t opfuzz_guarded_bytes(void) { return live_bytes; }

Slot *slot_at(const void *address) {
  if (!pool_holds(address)) return NULL;
  size_t index = ((uintptr_t)address - pool_start) / SLOT_BYTES;
  return index < (size_t)opened ? &slots[index] : NULL;
}

void slots_end_call(bool check_padding) {
  lock();
  for (Slot *slot; (slot = pop(&quarantine_list));) make_free(slot);
  for (int i = 0; check_padding && i < opened; i++)
    if (slots[i].state == SLOT_LIVE) inspect_padding(&slots[i]);
  unlock();
}
