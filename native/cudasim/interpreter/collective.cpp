// What threads do together: shuffles, votes, reductions and barriers.
#include "checks/undefined.h"
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

// The lanes that `lane` works with, by the last operand.
Mask members(const Warp& warp, const Instruction& in, int lane) {
  return warp.lanes<Mask>(warp.of(in)[in.results + in.inputs - 1])[lane] & warp.mask;
}

enum Shuffle { UP, DOWN, BUTTERFLY, INDEX };

template <Shuffle way> void shuffle(Warp& warp, const Instruction& in) {
  const Operand* inputs = warp.of(in) + in.results;
  Input<uint32_t> given(warp, inputs[0]), by(warp, inputs[1]), bounds(warp, inputs[2]);
  alignas(32) int32_t sources[WARP], is_in_range[WARP];
  for (int lane = 0; lane < WARP; lane++) {
    int distance = by[lane] % WARP, segment = (bounds[lane] >> 8) % WARP;
    int limit = (lane & segment) | (bounds[lane] % WARP & ~segment);
    int source = way == UP          ? lane - distance
                 : way == DOWN      ? lane + distance
                 : way == BUTTERFLY ? lane ^ distance
                                    : (lane & segment) | (distance & ~segment);
    is_in_range[lane] = way == UP ? source >= limit : source <= limit;
    sources[lane] = is_in_range[lane] ? source : lane;
  }
  alignas(32) uint32_t values[WARP];
  for (int lane = 0; lane < WARP; lane++) values[lane] = given[sources[lane]];
  // What an idle lane gives is undefined.
  Mask lost = warp.mask & lanes_where([&](int lane) {
                return !((members(warp, in, lane) | LANE_BITS[lane]) >> sources[lane] & 1);
              });
  bool counts = !warp.launch->racy_reads.is_second_run();
  if (lost && counts && !warp.on_twin)
    meet_undefined(warp, {Origin::idle_lane, warp.site(in, __builtin_ctz(lost))});
  for (int lane : Lanes(lost)) values[lane] = warp.on_twin && counts ? 0x7F7F7F7F : 0;
  write(warp, in, warp.of(in)[0], values);
  if (in.results == 2)
    warp.set_predicate(warp.of(in)[1], lanes_where([&](int lane) { return is_in_range[lane]; }));
}

enum Vote { ALL, ANY, UNANIMOUS, BALLOT };

void vote(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  Mask ayes = warp.predicate(operands[1]), passed = 0;
  auto passes = [&](Mask voters) -> bool {
    Mask votes = ayes & voters;
    return in.mode == ANY ? votes : votes == voters || (in.mode == UNANIMOUS && !votes);
  };
  if (in.mode == BALLOT) {
    alignas(32) Mask values[WARP];
    for (int lane = 0; lane < WARP; lane++) values[lane] = ayes & members(warp, in, lane);
    return write(warp, in, operands[0], values);
  }
  if (is_shared_by_lanes(warp, operands[2]))
    passed = -Mask(passes(members(warp, in, warp.first_lane())));
  else
    for (int lane : Lanes(warp.mask)) passed |= Mask(passes(members(warp, in, lane))) << lane;
  warp.set_predicate(operands[0], passed);
}

// The mode says whether all have to match.
void match(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  alignas(32) Mask values[WARP] = {};
  Mask unanimous = 0;
  for (int lane : Lanes(warp.mask)) {
    for (int other : Lanes(members(warp, in, lane)))
      values[lane] |=
          Mask(warp.get(operands[in.results], other) == warp.get(operands[in.results], lane))
          << other;
    if (values[lane] == members(warp, in, lane))
      unanimous |= LANE_BITS[lane];
    else if (in.mode)
      values[lane] = 0;
  }
  write(warp, in, operands[0], values);
  if (in.results == 2) warp.set_predicate(operands[1], unanimous);
}

template <class T> void reduce(Warp& warp, const Instruction& in) {
  Input<T> given(warp, warp.of(in)[1]);
  alignas(32) T values[WARP] = {};
  for (int lane : Lanes(warp.mask)) {
    T total = given[lane];
    for (int other : Lanes(members(warp, in, lane) & ~LANE_BITS[lane])) {
      T value = given[other];
      T results[] = {T(total + value), std::min(total, value), std::max(total, value),
                     T(total & value), T(total | value),       T(total ^ value)};
      total = results[in.mode];
    }
    values[lane] = total;
  }
  write(warp, in, warp.of(in)[0], values);
}

void active_mask(Warp& warp, const Instruction& in) {
  for (int lane : Lanes(warp.mask)) warp.set(warp.of(in)[0], lane, warp.mask);
}

void elect(Warp& warp, const Instruction& in) {
  Mask leaders = 0;
  for (int lane : Lanes(warp.mask)) {
    int leader = __builtin_ctz(members(warp, in, lane) | LANE_BITS[lane]);
    warp.set(warp.of(in)[0], lane, leader);
    leaders |= LANE_BITS[leader];
  }
  warp.set_predicate(warp.of(in)[1], leaders);
}

void meet(Warp&, const Instruction&) {}

Barrier& barrier_of(Warp& warp, const Instruction& in, int inputs) {
  const Operand* operands = warp.of(in);
  warp.barrier = warp.get(operands[0], warp.first_lane()) % BARRIERS;
  warp.barrier_place = in.place;
  Barrier& barrier = warp.launch->barriers[warp.barrier];
  barrier.threads = inputs > 1 ? warp.get(operands[1], warp.first_lane()) : 0;
  return barrier;
}

// The scheduler counts a warp in once all its lanes have come.
void wait(Warp& warp, const Instruction& in) { barrier_of(warp, in, in.inputs); }
void arrive(Warp& warp, const Instruction& in) { barrier_of(warp, in, in.inputs).arrived += WARP; }

void wait_and_vote(Warp& warp, const Instruction& in) {
  Barrier& barrier = barrier_of(warp, in, in.inputs - 1);
  barrier.ayes += __builtin_popcount(warp.predicate(warp.of(in)[in.inputs - 1]) & warp.mask);
  barrier.votes += __builtin_popcount(warp.mask);
}

enum Tally { EVERY, SOME, COUNT };

void tally(Warp& warp, const Instruction& in) {
  Operand result = warp.of(in)[0];
  if (in.mode != COUNT)
    return warp.set_predicate(
        result, -Mask(in.mode == SOME ? warp.vote.ayes > 0 : warp.vote.ayes == warp.vote.votes));
  for (int lane : Lanes(warp.mask)) warp.set(result, lane, warp.vote.ayes);
}

MaybeForm barrier_form(const Opcode& opcode) {
  if (opcode.groups.empty()) return {};
  Form form{wait, std::vector(opcode.groups.size(), Slot::u32), 0, Role::control, false};
  form.waits_for = Form::barrier;
  if (opcode.has("warp") || opcode.has("arrive")) {
    form.run = opcode.has("warp") ? meet : arrive;
    form.waits_for = opcode.has("warp") ? Form::last_operand : Form::whole_warp;
  } else if (opcode.has("red")) {
    form.run = wait_and_vote;
    form.after_barrier = tally;
    form.mode = opcode.which({"and", "or", "popc"});
    form.slots.back() = Slot::predicate;
  }
  return form;
}

MaybeForm exchange(Handler run, std::vector<Slot> slots, int mode = 0) {
  if (mode < 0) return {};
  Form form{run, std::move(slots), uint32_t(mode), Role::exchange};
  form.slots.push_back(Slot::u32);
  form.waits_for = Form::last_operand;
  return form;
}

}  // namespace

MaybeForm collective_form(const Opcode& opcode) {
  std::string_view name = opcode.name;
  if (name == "bar" || name == "barrier") return barrier_form(opcode);
  if (name == "activemask") return Form{active_mask, {Slot::u32}};
  if (!opcode.has("sync")) return {};
  if (name == "shfl") {
    Handler ways[] = {shuffle<UP>, shuffle<DOWN>, shuffle<BUTTERFLY>, shuffle<INDEX>};
    int way = opcode.which({"up", "down", "bfly", "idx"});
    return exchange(ways[std::max(way, 0)], std::vector(4, Slot::u32), way);
  }
  if (name == "vote")
    return exchange(vote, {slot_for(opcode.type()), Slot::predicate},
                    opcode.which({"all", "any", "uni", "ballot"}));
  if (name == "match")
    return exchange(match, {Slot::u32, slot_for(opcode.type())}, opcode.which({"any", "all"}));
  if (name == "redux" && opcode.type() != "f32")
    return exchange(opcode.has("s32") ? reduce<int32_t> : reduce<uint32_t>, {Slot::u32, Slot::u32},
                    opcode.which({"add", "min", "max", "and", "or", "xor"}));
  return name == "elect" ? exchange(elect, {Slot::u32}) : MaybeForm();
}

}  // namespace cudasim
