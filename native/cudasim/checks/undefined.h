// Follows undefined values: uninitialized memory, and what a shuffle takes from an idle lane.
//
// Once a warp has met one, it runs each instruction twice, the second time on twins of its
// registers and of memory, in which what was undefined is different. A value depends on it if and
// only if the two differ. So padding that is copied, or a lane that is masked out, is no finding.
#pragma once

#include "device/memory.h"
#include "interpreter/warp.h"

namespace cudasim {

// The instruction in hand yields something undefined. Call it before that writes any result.
void meet_undefined(Warp& warp, const Origin& origin);

// The lanes that are to run it on the twin. Those whose address or guard is undefined are
// reported, and taken out of `warp.mask`.
Mask lanes_on_twin(Warp& warp, const Instruction& in, Mask unguarded);
// After it has run for real, on the lanes of `warp.mask`.
void run_on_twin(Warp& warp, const Instruction& in, Mask lanes);
void check_branch_on_twin(Warp& warp, const Block& block);
// Of the undefined input of a store.
const Origin& origin_of_inputs(const Warp& warp, const Instruction& in);

// Reports undefined bytes in memory that a kernel has had, as they go `whither`. True for any.
bool check_defined(const Allocation& allocation, uint64_t address, uint64_t bytes,
                   const char* whither);

}  // namespace cudasim
