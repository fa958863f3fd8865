// Moves and selections, and the special registers.
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

template <class T> T same(T a) { return a; }
template <class T> T select(T a, T b, bool first) { return (a & -T(first)) | (b & ~-T(first)); }
template <class T, class Sign> T select_by_sign(T a, T b, Sign c) { return c >= 0 ? a : b; }

void move_predicate(Warp& warp, const Instruction& in) {
  warp.set_predicate(warp.of(in)[0], warp.predicate(warp.of(in)[1]));
}

// For these two the mode is the width of a part. The first part is the lowest.
void pack(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  for (int lane : Lanes(warp.mask)) {
    uint64_t whole = 0;
    for (int number = in.inputs; number; number--)
      whole = whole << in.mode | (warp.get(operands[number], lane) & UINT32_MAX >> (32 - in.mode));
    warp.set(operands[0], lane, whole);
  }
}

void unpack(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  for (int lane : Lanes(warp.mask)) {
    uint64_t whole = warp.get(operands[in.results], lane);
    for (int number = 0; number < in.results; number++, whole >>= in.mode)
      warp.set(operands[number], lane, whole & UINT32_MAX >> (32 - in.mode));
  }
}

// Of two parts, as nearly all are.
template <class Whole> Whole joined(uint32_t low, uint32_t high) {
  constexpr int BITS = 4 * sizeof(Whole);
  return Whole(high) << BITS | (low & UINT32_MAX >> (32 - BITS));
}

template <class Whole> void halve(Warp& warp, const Instruction& in) {
  constexpr int BITS = 4 * sizeof(Whole);
  const Operand* operands = warp.of(in);
  const Whole* whole = warp.lanes<Whole>(operands[2]);
  alignas(32) uint32_t lows[WARP], highs[WARP];
  for (int lane = 0; lane < WARP; lane++)
    lows[lane] = whole[lane] & UINT32_MAX >> (32 - BITS), highs[lane] = whole[lane] >> BITS;
  write(warp, in, operands[0], lows);
  write(warp, in, operands[1], highs);
}

template <class T> void fill(Warp& warp, const Instruction& in, T value) {
  alignas(32) T values[WARP];
  std::fill_n(values, WARP, value);
  write(warp, in, warp.of(in)[0], values);
}

void variable_address(Warp& warp, const Instruction& in) {
  fill(warp, in, warp.launch->variables[in.mode]);
}

// For the next two the mode is the axis.
uint32_t along(Dim3 sizes, uint32_t axis) {
  return axis == 0 ? sizes.x : axis == 1 ? sizes.y : sizes.z;
}

template <Dim3 Launch::* sizes> void of_launch(Warp& warp, const Instruction& in) {
  fill(warp, in, along(warp.launch->*sizes, in.mode));
}

void thread_index(Warp& warp, const Instruction& in) {
  alignas(32) uint32_t values[WARP];
  Dim3 index = warp.thread_index(0), block = warp.launch->block;
  if (index.x + WARP <= block.x) {
    for (int lane = 0; lane < WARP; lane++)
      values[lane] = along(index, in.mode) + (in.mode ? 0 : lane);
  } else {
    for (int lane = 0; lane < WARP; lane++) {
      values[lane] = along(index, in.mode);
      if (++index.x < block.x) continue;
      index.x = 0;
      if (++index.y == block.y) index = {0, 0, index.z + 1};
    }
  }
  write(warp, in, warp.of(in)[0], values);
}

enum { LANE, EQUAL, BELOW, NOT_ABOVE, ABOVE, NOT_BELOW };

void of_lane(Warp& warp, const Instruction& in) {
  alignas(32) uint32_t values[WARP];
  for (uint32_t lane = 0; lane < WARP; lane++) {
    uint32_t bit = 1u << lane, choices[] = {lane, bit, bit - 1, 2 * bit - 1, -2 * bit, -bit};
    values[lane] = choices[in.mode];
  }
  write(warp, in, warp.of(in)[0], values);
}

void mode_itself(Warp& warp, const Instruction& in) { fill(warp, in, in.mode); }
void warp_index(Warp& warp, const Instruction& in) { fill(warp, in, warp.first_thread / WARP); }

void dynamic_shared_bytes(Warp& warp, const Instruction& in) {
  fill(warp, in, warp.launch->shared_bytes - warp.launch->kernel.shared_bytes);
}

// Time is the count of instructions, and so the same on every run.
template <class T> void clock(Warp& warp, const Instruction& in) {
  fill(warp, in, T(device.instructions + warp.launch->first_budget - device.budget));
}

struct Special {
  std::string_view name;
  Handler run;
  uint32_t mode;
};

constexpr Special SPECIALS[] = {
    {"%tid", thread_index, 0},
    {"%ntid", of_launch<&Launch::block>, 0},
    {"%ctaid", of_launch<&Launch::block_index>, 0},
    {"%nctaid", of_launch<&Launch::grid>, 0},
    {"%laneid", of_lane, LANE},
    {"%lanemask_eq", of_lane, EQUAL},
    {"%lanemask_lt", of_lane, BELOW},
    {"%lanemask_le", of_lane, NOT_ABOVE},
    {"%lanemask_gt", of_lane, ABOVE},
    {"%lanemask_ge", of_lane, NOT_BELOW},
    {"%warpid", warp_index, 0},
    {"%nwarpid", mode_itself, MAX_THREADS_PER_MULTIPROCESSOR / WARP},
    {"%smid", mode_itself, 0},
    {"%nsmid", mode_itself, MULTIPROCESSORS},
    {"%dynamic_smem_size", dynamic_shared_bytes, 0},
    {"%clock", clock<uint32_t>, 0},
    {"%clock64", clock<uint64_t>, 0},
    {"%globaltimer", clock<uint64_t>, 0},
};

MaybeForm with_slots(Form form, std::vector<Slot> slots, Role role = Role::compute) {
  form.slots = std::move(slots);
  form.role = role;
  return form;
}

}  // namespace

const Handler added::variable_address = cudasim::variable_address;

Handler added::special_register(std::string_view name, uint32_t& mode, bool& wide) {
  size_t dot = name.find('.');
  for (const Special& special : SPECIALS) {
    if (special.name != name.substr(0, dot)) continue;
    mode = dot == name.npos ? special.mode : name.back() - 'x';
    wide = special.run == clock<uint64_t>;
    return special.run;
  }
  return nullptr;
}

MaybeForm move_form(const Opcode& opcode) {
  int bits = bits_of(opcode.type());
  if (!bits || bits > 64 || opcode.groups.size() < 2) return {};
  Slot slot = slot_for(opcode.type());
  bool wide = bits == 64;
  if (opcode.name == "selp")
    return with_slots(wide ? all_lanes<select<uint64_t>>() : all_lanes<select<uint32_t>>(),
                      {slot, slot, slot, Slot::predicate}, Role::select);
  if (opcode.name == "slct") {
    Form by_float = wide ? active_lanes<select_by_sign<uint64_t, float>>()
                         : active_lanes<select_by_sign<uint32_t, float>>();
    Form by_integer = wide ? active_lanes<select_by_sign<uint64_t, int32_t>>()
                           : active_lanes<select_by_sign<uint32_t, int32_t>>();
    return with_slots(opcode.type(1) == "f32" ? by_float : by_integer,
                      {slot, slot, slot, slot_for(opcode.type(1))});
  }
  // An address is the same in its own space and in the generic one.
  if (opcode.name != "mov" && opcode.name != "cvta") return {};
  uint32_t results = opcode.groups[0], inputs = opcode.groups[1];
  if (results > 1 && inputs > 1) return {};
  if (results == 2 && bits >= 32)
    return Form{wide ? halve<uint64_t> : halve<uint32_t>, {Slot::u32, slot}};
  if (inputs == 2 && bits >= 32)
    return with_slots(wide ? all_lanes<joined<uint64_t>>() : all_lanes<joined<uint32_t>>(),
                      {slot, Slot::u32});
  if (results > 1) return Form{unpack, {Slot::u32, slot}, bits / results};
  if (inputs > 1) return Form{pack, {slot, Slot::u32}, bits / inputs};
  if (slot == Slot::predicate) return Form{move_predicate, {slot, slot}};
  return with_slots(wide ? all_lanes<same<uint64_t>>() : all_lanes<same<uint32_t>>(), {slot, slot});
}

}  // namespace cudasim
