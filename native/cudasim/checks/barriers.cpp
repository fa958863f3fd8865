#include "checks/barriers.h"

#include <cstdio>

#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

constexpr char SORT[] = "divergent barrier";

uint32_t barrier_place(const Kernel& kernel, uint32_t number) {
  const Block& block = kernel.blocks[number];
  return kernel.instructions[block.first + block.count - 1].place;
}

bool leads_to(const Kernel& kernel, uint32_t from, uint32_t to) {
  std::vector<bool> seen(kernel.blocks.count);
  for (std::vector<uint32_t> stack{from}; !stack.empty();) {
    const Block& block = kernel.blocks[stack.back()];
    stack.pop_back();
    for (uint32_t next : {block.condition ? block.taken : EXIT, block.next}) {
      if (next == to) return true;
      if (next == EXIT || seen[next]) continue;
      seen[next] = true;
      stack.push_back(next);
    }
  }
  return false;
}

std::string hex(Mask mask) {
  char text[16];
  snprintf(text, sizeof text, "0x%08x", mask);
  return text;
}

}  // namespace

bool BarrierWatch::comes_after(const Kernel& kernel, uint32_t block, uint32_t barrier) {
  auto [entry, is_new] = verdicts_.try_emplace(uint64_t(block) << 32 | barrier);
  if (is_new) entry->second = leads_to(kernel, barrier, block) && !leads_to(kernel, block, barrier);
  return entry->second;
}

void BarrierWatch::note_arrival(const Warp& warp, uint32_t block) {
  const Launch& launch = *warp.launch;
  uint32_t thread = warp.first_thread + warp.first_lane();
  if (!waiting_.is_set) waiting_ = {block, thread, true};
  if (waiting_.block == block) return;
  report_hazard(SORT, "threads of one block wait at different barriers",
                launch.site(barrier_place(launch.kernel, waiting_.block), waiting_.thread),
                "another is reached", launch.site(barrier_place(launch.kernel, block), thread));
}

void BarrierWatch::check_opening(const Launch& launch) {
  const Kernel& kernel = launch.kernel;
  Visit waiting = std::exchange(waiting_, {}), furthest = std::exchange(furthest_, {});
  if (!waiting.is_set || furthest.block <= waiting.block ||
      !comes_after(kernel, furthest.block, waiting.block))
    return;
  report_hazard(SORT, "some threads of a block go on without reaching a barrier",
                launch.site(barrier_place(kernel, waiting.block), waiting.thread), "skipped",
                launch.site(kernel.blocks[furthest.block].place, furthest.thread));
}

void BarrierWatch::report_deadlock(const Warp& warp) const {
  const Launch& launch = *warp.launch;
  report_hazard(SORT, "threads wait at a barrier for ever",
                launch.site(warp.barrier_place, warp.first_thread + __builtin_ctz(warp.live)));
}

void check_members(Warp& warp, const Block& block, bool gives_up) {
  const Mask* each = warp.lanes<Mask>(block.members);
  bool names_all = (each[warp.first_lane()] & warp.mask) == warp.mask;
  if (!gives_up && names_all && is_shared_by_lanes(warp, block.members)) return;
  for (int lane : Lanes(warp.mask)) {
    Mask named = each[lane];
    const char* trouble = nullptr;
    if (!(named >> lane & 1))
      trouble = " leaves out the lane that passes it";
    else if (gives_up && named & warp.live & ~warp.mask)
      trouble = " names lanes that are waiting elsewhere";
    else if (each[__builtin_ctz(named & warp.mask)] != named)
      trouble = " names lanes that pass another mask";
    if (!trouble) continue;
    Site site = warp.site(warp.launch->kernel.instructions[block.first], lane);
    return report_hazard("wrong mask", "the mask " + hex(named) + trouble, site);
  }
}

}  // namespace cudasim
