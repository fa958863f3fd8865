/* Tells which of some chosen places each call executes, for --reaching and --changed.
 *
 * A breakpoint of the coverage fires once in a campaign. These fire once in each call. */
#include <stdlib.h>

#include "runtime.h"

typedef struct {
  Instruction *address;
  Instruction original;
  uint32_t mark;
  bool is_armed;
} Site;

static Site *sites; /* sorted by address; several may share one */
static size_t site_count;
static bool any_fired;
static unsigned char *volatile marks; /* NULL between calls */

static bool patch(Instruction *address, Instruction instruction) {
  Instruction *written = begin_patch(address, sizeof *written);
  if (!written) return false;
  *written = instruction;
  return end_patch(address, sizeof *written, written);
}

static void arm(void) {
  any_fired = false;
  for (Site *site = sites; site < sites + site_count; site++)
    if (!site->is_armed) site->is_armed = patch(site->address, BREAKPOINT);
}

bool pass_watched(Instruction *address) {
  size_t low = 0, high = site_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (sites[middle].address < address)
      low = middle + 1;
    else
      high = middle;
  }
  if (low == site_count || sites[low].address != address) return false;
  if (!patch(address, sites[low].original)) raise(SIGKILL); /* as in coverage.c */
  unsigned char *now = marks;
  for (Site *site = sites + low; site < sites + site_count && site->address == address; site++) {
    site->is_armed = false;
    if (now) now[site->mark] = 1;
  }
  return any_fired = true;
}

static int by_address(const void *left, const void *right) {
  const Site *one = left, *other = right;
  return (one->address > other->address) - (one->address < other->address);
}

/* `places` has an offset and a mark for each site, in order. Call it once for a library, and before
 * opfuzz_cover, which then leaves these instructions alone. */
EXPORT bool opfuzz_watch_places(const char *path, const uint64_t *places, size_t count) {
  uintptr_t base;
  if (!count || !find_base(path, &base)) return false;
  size_t span = places[2 * (count - 1)] - places[0] + sizeof(Instruction);
  if (!allow_patches((char *)base + places[0], span) || !catch_traps()) return false;
  Site *grown = realloc(sites, (site_count + count) * sizeof *sites);
  if (!grown) return false;
  sites = grown;
  for (size_t i = 0; i < count; i++) {
    Instruction *address = (Instruction *)(base + places[2 * i]);
    if (!is_trap(*address))
      sites[site_count++] = (Site){address, *address, (uint32_t)places[2 * i + 1], false};
  }
  qsort(sites, site_count, sizeof *sites, by_address);
  arm();
  return true;
}

/* Until it is called with NULL, each site that is executed sets its byte of `to`. */
EXPORT void opfuzz_watch_into(unsigned char *to) {
  if (to && any_fired) arm();
  marks = to;
}
