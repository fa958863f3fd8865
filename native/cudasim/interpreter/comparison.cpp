// setp and set. Every comparison is one of a few tests, perhaps with its sides swapped or inverted.
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

enum class Test : uint8_t { equal, less, at_most, differs, ordered };

struct Mode {
  Test test : 3;
  bool swaps : 1, inverts : 1;
  uint8_t combines;  // with a third operand: 1 for and, 2 for or, 3 for xor
  uint8_t half;      // 1 + the type's place among f16, bf16, f16x2 and bf16x2
  uint8_t truth;     // for `set`: the place in TRUTHS
};
constexpr uint32_t TRUTHS[] = {UINT32_MAX, 0x3f800000, 0x3c00, 0x3f80};

struct Row {
  std::string_view name;
  Test test;
  bool swaps, inverts;
};

constexpr Row INTEGER_ROWS[] = {
    {"eq", Test::equal, 0, 0}, {"ne", Test::equal, 0, 1}, {"lt", Test::less, 0, 0},
    {"lo", Test::less, 0, 0},  {"le", Test::less, 1, 1},  {"ls", Test::less, 1, 1},
    {"gt", Test::less, 1, 0},  {"hi", Test::less, 1, 0},  {"ge", Test::less, 0, 1},
    {"hs", Test::less, 0, 1},
};
constexpr Row FLOATING_ROWS[] = {
    {"eq", Test::equal, 0, 0},    {"neu", Test::equal, 0, 1},   {"ne", Test::differs, 0, 0},
    {"equ", Test::differs, 0, 1}, {"lt", Test::less, 0, 0},     {"geu", Test::less, 0, 1},
    {"gt", Test::less, 1, 0},     {"leu", Test::less, 1, 1},    {"le", Test::at_most, 0, 0},
    {"gtu", Test::at_most, 0, 1}, {"ge", Test::at_most, 1, 0},  {"ltu", Test::at_most, 1, 1},
    {"num", Test::ordered, 0, 0}, {"nan", Test::ordered, 0, 1},
};

template <class T, class Values>
__attribute__((always_inline)) inline Mask holds(Mode mode, Values a, Values b) {
  if (mode.swaps) std::swap(a, b);
  Mask mask;
  if (mode.test == Test::equal)
    mask = lanes_where([&](int lane) { return a[lane] == b[lane]; });
  else if (mode.test == Test::less || !std::is_floating_point_v<T>)
    mask = lanes_where([&](int lane) { return a[lane] < b[lane]; });
  else if (mode.test == Test::at_most)
    mask = lanes_where([&](int lane) { return a[lane] <= b[lane]; });
  else if (mode.test == Test::differs)
    mask = lanes_where([&](int lane) { return (a[lane] < b[lane]) | (a[lane] > b[lane]); });
  else
    mask = lanes_where([&](int lane) { return (a[lane] == a[lane]) & (b[lane] == b[lane]); });
  return mask ^ -Mask(mode.inverts);
}

// `second` is for a second predicate, or for the upper half of a result.
void deliver(Warp& warp, const Instruction& in, Mask first, Mask second) {
  Mode mode = bits_as<Mode>(in.mode);
  const Operand* operands = warp.of(in);
  if (mode.combines) {
    Mask other = warp.predicate(operands[in.results + 2]);
    for (Mask* mask : {&first, &second})
      *mask = mode.combines == 1   ? *mask & other
              : mode.combines == 2 ? *mask | other
                                   : *mask ^ other;
  }
  if (operands[0] & PREDICATE) {
    warp.set_predicate(operands[0], first);
    if (in.results == 2) warp.set_predicate(operands[1], second);
    return;
  }
  uint32_t truth = TRUTHS[mode.truth];
  for (int lane : Lanes(warp.mask)) {
    uint32_t low = first >> lane & 1 ? truth : 0, high = second >> lane & 1 ? truth : 0;
    warp.set(operands[0], lane, mode.half > 2 ? high << 16 | uint16_t(low) : low);
  }
}

template <class T, bool is_plain> void compare(Warp& warp, const Instruction& in) {
  const Operand* inputs = warp.of(in) + in.results;
  Mask mask =
      holds<T>(bits_as<Mode>(in.mode), Input<T>(warp, inputs[0]), Input<T>(warp, inputs[1]));
  if (is_plain)
    warp.set_predicate(inputs[-1], mask);
  else
    deliver(warp, in, mask, ~mask);
}

void compare_halves(Warp& warp, const Instruction& in) {
  Mode mode = bits_as<Mode>(in.mode);
  const Operand* inputs = warp.of(in) + in.results;
  auto compared = [&](int shift) {
    float sides[2][WARP] = {};
    for (int side : {0, 1})
      for (int lane : Lanes(warp.mask))
        sides[side][lane] =
            widen(uint16_t(warp.get(inputs[side], lane) >> shift), mode.half % 2 ? HALF : BFLOAT);
    return holds<float>(mode, +sides[0], +sides[1]);
  };
  Mask low = compared(0);
  deliver(warp, in, low, mode.half > 2 ? compared(16) : ~low);
}

template <size_t count> const Row* row_of(const Opcode& opcode, const Row (&rows)[count]) {
  const Row* row =
      std::find_if(rows, rows + count, [&](const Row& one) { return opcode.has(one.name); });
  return row == rows + count ? nullptr : row;
}

}  // namespace

MaybeForm comparison_form(const Opcode& opcode) {
  bool sets_number = opcode.name == "set";
  if ((!sets_number && opcode.name != "setp") || opcode.types.empty() || opcode.groups.empty())
    return {};
  std::string_view type = opcode.types.back(), result = opcode.type();
  bool is_floating = type[0] == 'f' || type[1] == 'f';
  const Row* row = is_floating ? row_of(opcode, FLOATING_ROWS) : row_of(opcode, INTEGER_ROWS);
  if (!row) return {};
  Mode mode{row->test, row->swaps, row->inverts, uint8_t(1 + opcode.which({"and", "or", "xor"})),
            0,         0};
  if (is_floating && type != "f32" && type != "f64")
    mode.half = 1 + (type[0] == 'b') + 2 * (type.back() == '2');
  if (sets_number)
    mode.truth = result == "f32" ? 1 : result[0] == 'f' ? 2 : result[1] == 'f' ? 3 : 0;

  bool is_plain = !sets_number && !mode.combines && opcode.groups[0] == 1;
  Form form{compare_halves,
            {sets_number ? Slot::u32 : Slot::predicate, slot_for(type), slot_for(type)},
            bits_as<uint32_t>(mode)};
  if (mode.combines) form.slots.push_back(Slot::predicate);
  form.flushes = opcode.has("ftz");
  form.is_pure = true;
  auto typed = [&](auto zero) -> MaybeForm {
    form.run = is_plain ? compare<decltype(zero), true> : compare<decltype(zero), false>;
    return form;
  };
  if (mode.half) return form;
  return type == "f32"   ? typed(float())
         : type == "f64" ? typed(double())
                         : for_integer(type, typed);
}

}  // namespace cudasim
