// Follows the value of a bad load. It is used once it decides a store, an address or a branch.
#include "device/faults.h"
#include "interpreter/warp.h"

namespace cudasim {
namespace {

Mask taint_of(const Warp& warp, Operand operand) {
  auto found = warp.tainted.find(operand & ~NEGATED);
  return found == warp.tainted.end() ? 0 : found->second;
}

void stop_if_any(Warp& warp, Mask used) {
  if (!(used & warp.mask)) return;
  print(report_text(warp.bad_load.what + "; its value is used", warp.bad_load.site));
  stop_with(ILLEGAL_ADDRESS);
}

Mask taint_of_result(const Warp& warp, const Instruction& in) {
  const Operand* inputs = warp.of(in) + in.results;
  auto of = [&](int number) { return taint_of(warp, inputs[number]); };
  if (in.role == Role::select) {
    Mask first = warp.predicate(inputs[2]);
    return of(2) | (of(0) & first) | (of(1) & ~first);
  }
  if (in.role == Role::both || in.role == Role::either) {  // one sound side may settle it
    auto leaves_open = [&](int number) {
      return of(number) |
             (warp.predicate(inputs[number]) ^ (in.role == Role::both ? 0 : ALL_LANES));
    };
    return (of(0) & leaves_open(1)) | (of(1) & leaves_open(0));
  }
  Mask any = 0;
  for (int number = 0; number < in.inputs; number++) any |= of(number);
  return in.role == Role::exchange && (any & warp.mask) ? ALL_LANES : any;
}

}  // namespace

void note_bad_load(Warp& warp, const Instruction& in, int lane, std::string what) {
  if (!warp.has_bad_load) warp.bad_load = {std::move(what), warp.site(in, lane)};
  warp.has_bad_load = warp.is_watched = true;
  for (int number = 0; number < in.results; number++)
    warp.tainted[warp.of(in)[number]] |= Mask(1) << lane;
}

void follow_bad_load(Warp& warp, const Instruction& in) {
  if (in.guard) {
    stop_if_any(warp, taint_of(warp, in.guard));
    if (!(warp.mask &= warp.predicate(in.guard))) return;
  }
  Mask taint = taint_of_result(warp, in);
  if (in.role >= Role::load) stop_if_any(warp, taint);
  for (int number = 0; number < in.results; number++) {
    Mask& place = warp.tainted[warp.of(in)[number]];
    place = (place & ~warp.mask) | (taint & warp.mask);
  }
}

void check_branch_after_bad_load(Warp& warp, Operand condition) {
  stop_if_any(warp, taint_of(warp, condition));
}

void report_unused_load(const BadLoad& load) {
  if (device.is_like_a_gpu) return;  // whose compiler may have dropped it
  print(report_text(load.what + "; its value is not used", load.site));
  device.status->events |= FAULT;
}

}  // namespace cudasim
