#include "interpreter/warp.h"

namespace cudasim {

Dim3 Launch::thread_index(uint32_t thread) const {
  if (thread < block.x) return {thread, 0, 0};
  return {thread % block.x, thread / block.x % block.y, thread / block.x / block.y};
}

Site Launch::site(uint32_t number) const {
  Site found{name, {grid, block, shared_bytes - kernel.shared_bytes}};
  if (!number) number = kernel.place;
  if (!number) return found;
  const Place& place = kernel.places[kernel.places[number].shown];
  found.file = &kernel.strings[place.file];
  found.line = place.line;
  return found;
}

Site Launch::site(uint32_t place, uint32_t thread) const {
  Site found = site(place);
  found.has_thread = true;
  found.thread = thread_index(thread);
  found.block = block_index;
  return found;
}

}  // namespace cudasim
