#include "checks/undefined.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "device/faults.h"
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

constexpr size_t MAX_ORIGINS = 255;

uint8_t& origin_number(const Warp& warp, Operand operand) {
  return const_cast<uint8_t&>(warp.origins[(operand >> TAG_BITS) / sizeof(Mask)]);
}

template <class T> Mask differing(const char* first, const char* second) {
  return lanes_where([&](int lane) {
    return reinterpret_cast<const T*>(first)[lane] != reinterpret_cast<const T*>(second)[lane];
  });
}

Mask undefined_lanes(const Warp& warp, Operand operand) {
  if (operand & COMMON) return 0;
  const char* real = warp.bases[0] + (operand >> TAG_BITS);
  const char* twin = warp.twin_base + (operand >> TAG_BITS);
  if (operand & PREDICATE)
    return *reinterpret_cast<const Mask*>(real) ^ *reinterpret_cast<const Mask*>(twin);
  return operand & WIDE ? differing<uint64_t>(real, twin) : differing<uint32_t>(real, twin);
}

uint8_t origin_among_inputs(const Warp& warp, const Instruction& in) {
  const Operand* inputs = warp.of(in) + in.results;
  for (int number = 0; number < in.inputs; number++)
    if (!(inputs[number] & COMMON) && origin_number(warp, inputs[number]))
      return origin_number(warp, inputs[number]);
  return in.guard && !(in.guard & COMMON) ? origin_number(warp, in.guard) : 0;
}

// The finding is at the read, which is where the mistake shows in the source.
void report(const Origin& origin, const std::string& use, const Site& user) {
  const char* sources[] = {"a value", "a read of global memory that was never written",
                           "a read of shared memory that was never written",
                           "a shuffle reads a lane that does not take part, and that"};
  const char* sort = origin.kind == Origin::idle_lane ? "wrong mask" : "uninitialized";
  report_hazard(sort, sources[origin.kind] + (" " + use), origin.kind ? origin.site : user, "used",
                origin.kind ? user : Site{});
}

Mask reported_lanes(Warp& warp, Operand operand, Mask among, uint32_t place, const char* use) {
  Mask lanes = undefined_lanes(warp, operand) & among;
  if (!lanes) return 0;
  const Origin& origin = warp.launch->origins[origin_number(warp, operand)];
  if (const RacyReads& racy = warp.launch->racy_reads; racy.is_second_run())
    racy.confirm(origin.race, origin.kind == Origin::racy_read ? &origin.site : nullptr);
  else
    report(origin, use, warp.launch->site(place, warp.first_thread + __builtin_ctz(lanes)));
  return lanes;
}

// Whether either way touches memory before the two meet again. Sound kernels do compare undefined
// or racy values, as `tanh` does, in lanes whose results they then drop.
bool has_effect(const Kernel& kernel, const Block& branch, bool counts_shared) {
  std::set<uint32_t> ahead{branch.taken, branch.next}, seen;
  while (ahead.size() > 1) {
    uint32_t number = ahead.extract(ahead.begin()).value();
    if (!seen.insert(number).second) continue;
    const Block& block = kernel.blocks[number];
    if (counts_shared ? block.touches_memory : block.touches_global) return true;
    ahead.insert({block.condition ? block.taken : block.next, block.next});
  }
  return false;
}

bool is_same_store(const Kernel& kernel, const Instruction& first, const Instruction& second) {
  return first.run == second.run && first.inputs == second.inputs &&
         first.offset == second.offset &&
         kernel.operands[first.first_operand] == kernel.operands[second.first_operand];
}

// Whether all that a branch does to global memory, on each of its ways, is one plain store to the
// same address. It then only selects that store's value, which may yet be overwritten.
bool selects_a_store(const Kernel& kernel, const Block& branch) {
  std::map<uint32_t, int> ahead{{branch.taken, 0}, {branch.next, 0}};  // with the stores before
  std::set<Operand> written;
  const Instruction* store = nullptr;
  while (ahead.size() > 1) {
    auto [number, stores] = *ahead.begin();
    ahead.erase(ahead.begin());
    const Block& block = kernel.blocks[number];
    for (uint32_t index = block.first; index < block.first + block.count; index++) {
      const Instruction& in = kernel.instructions[index];
      const Operand* operands = kernel.operands.items + in.first_operand;
      if (!stores) written.insert(operands, operands + in.results);
      if (!in.touches_global) continue;
      bool is_plain = in.role == Role::effect && in.strength == Strength::plain && !in.guard;
      if (!is_plain || stores++ || written.count(operands[0])) return false;
      if (store && !is_same_store(kernel, *store, in)) return false;
      store = &in;
    }
    for (uint32_t next : {block.condition ? block.taken : block.next, block.next})
      if (next <= number || ahead.emplace(next, stores).first->second != stores) return false;
  }
  return ahead.begin()->second == 1;
}

// `if (x < *least) atomicMin(least, x)` ends with the same minimum, whichever value it has read.
bool is_peek_at_extreme(const Warp& warp, Operand condition) {
  const Launch& launch = *warp.launch;
  if (!launch.racy_reads.is_second_run() || !launch.kernel.keeps_extremes) return false;
  const Origin& origin = launch.origins[origin_number(warp, condition)];
  return origin.kind == Origin::racy_read && launch.racy_reads.is_against_atomic(origin.race);
}

void start_twin(Warp& warp) {
  const Kernel& kernel = warp.launch->kernel;
  size_t bytes = kernel.register_bytes + size_t(kernel.local_bytes) * WARP;
  warp.twin_memory.assign(warp.bases[0], warp.bases[0] + bytes);
  warp.twin_base = warp.twin_memory.data();
  warp.origins.assign(kernel.register_bytes / sizeof(Mask), 0);
  warp.steered = 0;
  warp.twin_carry = warp.carry;
  warp.twin_copies = warp.copies;
  warp.has_twin = warp.is_watched = true;
}

void swap_twins(Warp& warp) {
  std::swap(warp.bases[0], warp.twin_base);
  std::swap(warp.carry, warp.twin_carry);
  std::swap(warp.copies, warp.twin_copies);
  warp.local = warp.bases[0] + warp.launch->kernel.register_bytes;
  warp.on_twin = !warp.on_twin;
}

}  // namespace

void meet_undefined(Warp& warp, const Origin& origin) {
  if (!warp.has_twin) start_twin(warp);
  std::vector<Origin>& known = warp.launch->origins;
  auto found = std::find_if(known.begin(), known.end(), [&](const Origin& one) {
    return one.kind == origin.kind && one.site.kernel == origin.site.kernel &&
           one.site.line == origin.site.line;
  });
  if (found == known.end() && known.size() < MAX_ORIGINS) found = known.insert(found, origin);
  warp.new_origin = found == known.end() ? 0 : found - known.begin();
}

Mask lanes_on_twin(Warp& warp, const Instruction& in, Mask unguarded) {
  Mask flipped = in.guard ? undefined_lanes(warp, in.guard) & unguarded : 0;
  if (in.role < Role::load) return warp.mask ^ flipped;  // its guard is one more input
  RacyReads& racy = warp.launch->racy_reads;
  Mask reported = 0;
  if (flipped && (in.touches_global || in.role == Role::control || racy.is_second_run()) &&
      !is_peek_at_extreme(warp, in.guard))
    reported = reported_lanes(warp, in.guard, unguarded, in.place, "decides a branch");
  const Operand* inputs = warp.of(in) + in.results;
  if (in.role == Role::control) {
    for (int number = 0; number < in.inputs; number++)
      reported_lanes(warp, inputs[number], warp.mask, in.place, "decides a branch");
    return 0;
  }
  for (int number = 0; number < std::min<int>(in.inputs, in.role == Role::copy ? 2 : 1); number++)
    reported |= reported_lanes(warp, inputs[number], warp.mask, in.place, "decides an address");
  if (racy.is_second_run() && in.touches_global && in.role > Role::load && in.role != Role::copy) {
    // Global memory has no twin then, so what would be stored is compared here.
    for (int number = 1; number < in.inputs; number++)
      reported_lanes(warp, inputs[number], warp.mask, in.place, "");
    return 0;
  }
  if (racy.is_second_run()) return warp.mask & ~(flipped | reported);
  if (reported & warp.mask) racy.forbid_second_run();
  warp.mask &= ~reported;
  return warp.mask & ~flipped;
}

void run_on_twin(Warp& warp, const Instruction& in, Mask lanes) {
  // An access that only the real registers have made gives both the same.
  for (int number = 0; in.role >= Role::load && number < in.results; number++) {
    Operand result = warp.of(in)[number];
    size_t at = result >> TAG_BITS, bytes = result & WIDE ? 8 : 4;
    for (int lane : Lanes(warp.mask & ~lanes))
      memcpy(warp.twin_base + at + lane * bytes, warp.bases[0] + at + lane * bytes, bytes);
  }
  Mask steered = in.touches_global ? warp.steered & (warp.mask | lanes) : 0;
  if (steered && !warp.new_origin) warp.new_origin = warp.steering_origin;
  if ((warp.mask = lanes)) {
    swap_twins(warp);
    in.run(warp, in);
    swap_twins(warp);
  }
  warp.steered &= ~steered;
  uint8_t origin = std::exchange(warp.new_origin, 0);
  if (!origin) origin = origin_among_inputs(warp, in);
  for (int number = 0; number < in.results; number++) {
    Operand result = warp.of(in)[number];
    uint8_t& known = origin_number(warp, result);
    if (origin || known) known = !undefined_lanes(warp, result) ? 0 : origin ? origin : known;
  }
}

void check_branch_on_twin(Warp& warp, const Block& block) {
  const Launch& launch = *warp.launch;
  Mask lanes = undefined_lanes(warp, block.condition) & warp.mask;
  bool is_second_run = launch.racy_reads.is_second_run();
  if (!lanes || is_peek_at_extreme(warp, block.condition) ||
      !has_effect(launch.kernel, block, is_second_run))
    return;
  if (is_second_run || !selects_a_store(launch.kernel, block)) {
    reported_lanes(warp, block.condition, warp.mask, block.place, "decides a branch");
    return;
  }
  warp.steered |= lanes;
  warp.steering_origin = origin_number(warp, block.condition);
}

const Origin& origin_of_inputs(const Warp& warp, const Instruction& in) {
  return warp.launch->origins[warp.new_origin ? warp.new_origin : origin_among_inputs(warp, in)];
}

bool check_defined(const Allocation& allocation, uint64_t address, uint64_t bytes,
                   const char* whither) {
  if (allocation.is_reserved || !allocation.has_known_contents()) return false;
  Span span = allocation.span_at(address);
  const Shadow& shadow = *span.shadow;
  uint64_t start = address - span.start;
  if (!shadow.twin || !shadow.writer.kernel ||
      !memcmp(span.data + start, shadow.twin + start, bytes))
    return false;
  uint64_t at =
      std::mismatch(span.data + start, span.data + start + bytes, shadow.twin + start).first -
      span.data;
  if (shadow.was_stored(at)) {
    report(shadow.origin, std::string("reaches ") + whither, shadow.writer);
    return true;
  }
  // CUB's reductions hand structures with padding to the host, as for `thrust::find`.
  if (strstr(shadow.writer.kernel, "DeviceReduce")) return false;
  report_hazard(
      "unwritten",
      "memory that no thread wrote, " + place_text(span.start + at, 1, {}) + ", reaches " + whither,
      shadow.writer);
  return true;
}

}  // namespace cudasim
