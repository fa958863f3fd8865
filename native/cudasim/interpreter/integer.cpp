// Integer arithmetic. It is compiled with -fwrapv, as a GPU's wraps.
#include <limits>

#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

template <class T>
using Wider = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 2, int32_t,
                       std::conditional_t<sizeof(T) == 4, int64_t, __int128>>,
    std::conditional_t<sizeof(T) == 2, uint32_t,
                       std::conditional_t<sizeof(T) == 4, uint64_t, unsigned __int128>>>;

template <class T> T add(T a, T b) { return a + b; }
template <class T> T subtract(T a, T b) { return a - b; }
template <class T> T negate(T a) { return -a; }
template <class T> T absolute(T a) { return a > 0 || !std::is_signed_v<T> ? a : -a; }
template <class T> T minimum(T a, T b) { return a < b ? a : b; }
template <class T> T maximum(T a, T b) { return a > b ? a : b; }
template <class T> T multiply(T a, T b) { return a * b; }
template <class T> Wider<T> multiply_wide(T a, T b) { return Wider<T>(a) * Wider<T>(b); }
template <class T> T multiply_high(T a, T b) { return multiply_wide(a, b) >> 8 * sizeof(T); }
template <class T> T multiply_add(T a, T b, T c) { return a * b + c; }
template <class T> T multiply_high_add(T a, T b, T c) { return multiply_high(a, b) + c; }
template <class T> Wider<T> multiply_wide_add(T a, T b, Wider<T> c) {
  return multiply_wide(a, b) + c;
}
template <class T> T add_distance(T a, T b, T c) { return c + (a < b ? b - a : a - b); }

// The manual leaves division by zero open, and it is no fault. GPUs give all ones.
template <class T> T divide(T a, T b) {
  return !b ? T(-1) : std::is_signed_v<T> && b == T(-1) ? T(-a) : a / b;
}
template <class T> T remainder(T a, T b) {
  return !b ? T(-1) : std::is_signed_v<T> && b == T(-1) ? 0 : a % b;
}

int32_t clamped(int64_t value) { return std::clamp<int64_t>(value, INT32_MIN, INT32_MAX); }
int32_t add_saturating(int32_t a, int32_t b) { return clamped(int64_t(a) + b); }
int32_t subtract_saturating(int32_t a, int32_t b) { return clamped(int64_t(a) - b); }

template <class T> T low_24_bits(T a) { return T(a << 8) >> 8; }
template <class T> T multiply_24(T a, T b) { return low_24_bits(a) * low_24_bits(b); }
template <class T> T multiply_24_add(T a, T b, T c) { return multiply_24(a, b) + c; }

// Bits of the mode of with_carry.
enum { READS_CARRY = 1, SETS_CARRY = 2, SUBTRACTS = 4, HIGH_HALF = 8 };

template <class T> void with_carry(Warp& warp, const Instruction& in) {
  using Unsigned = std::make_unsigned_t<T>;
  const Operand* operands = warp.of(in);
  for (int lane : Lanes(warp.mask)) {
    Unsigned a = warp.get(operands[1], lane), b = warp.get(operands[2], lane);
    if (in.inputs == 3) {
      a = in.mode & HIGH_HALF ? multiply_high<T>(a, b) : a * b;
      b = warp.get(operands[3], lane);
    }
    Wider<Unsigned> other =
        Wider<Unsigned>(b) + (in.mode & READS_CARRY ? warp.carry >> lane & 1 : 0);
    Wider<Unsigned> result = in.mode & SUBTRACTS ? a - other : a + other;
    warp.set(operands[0], lane, result);
    if (in.mode & SETS_CARRY)
      warp.carry = (warp.carry & ~LANE_BITS[lane]) | Mask(result >> 8 * sizeof(T) & 1) << lane;
  }
}

// Bits of the mode of dot_product.
enum { FIRST_SIGNED = 1, SECOND_SIGNED = 2, OF_HALVES = 4, UPPER_BYTES = 8 };

void dot_product(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  auto part = [](uint32_t word, int number, int bits, bool is_signed) -> int32_t {
    word <<= 32 - bits * (number + 1);
    return is_signed ? int32_t(word) >> (32 - bits) : word >> (32 - bits);
  };
  int count = in.mode & OF_HALVES ? 2 : 4, skipped = in.mode & UPPER_BYTES ? 2 : 0;
  for (int lane : Lanes(warp.mask)) {
    uint32_t a = warp.get(operands[1], lane), b = warp.get(operands[2], lane),
             sum = warp.get(operands[3], lane);
    for (int number = 0; number < count; number++)
      sum += part(a, number, 32 / count, in.mode & FIRST_SIGNED) *
             part(b, skipped + number, 8, in.mode & SECOND_SIGNED);
    warp.set(operands[0], lane, sum);
  }
}

template <class T> MaybeForm multiplication_form(const Opcode& opcode) {
  using Bits = std::make_unsigned_t<Held<T>>;  // low halves depend on neither sign nor width
  bool adds = opcode.name == "mad";
  if (opcode.has("lo")) return adds ? all_lanes<multiply_add<Bits>>() : all_lanes<multiply<Bits>>();
  if constexpr (sizeof(T) == 8) {
    if (opcode.has("hi"))
      return adds ? active_lanes<multiply_high_add<T>>() : active_lanes<multiply_high<T>>();
  } else {
    if (opcode.has("hi"))
      return adds ? active_lanes<multiply_high_add<T>>() : all_lanes<multiply_high<T>>();
    if (opcode.has("wide"))
      return adds ? all_lanes<multiply_wide_add<T>>() : all_lanes<multiply_wide<T>>();
  }
  return {};
}

template <class T> MaybeForm form_for(const Opcode& opcode) {
  using Bits = std::make_unsigned_t<Held<T>>;
  std::string_view name = opcode.name;
  bool reads_carry = name == "addc" || name == "subc" || name == "madc";
  if constexpr (sizeof(T) >= 4) {
    if (reads_carry || opcode.has("cc")) {
      uint32_t mode = reads_carry * READS_CARRY | opcode.has("cc") * SETS_CARRY |
                      (name[0] == 's') * SUBTRACTS | opcode.has("hi") * HIGH_HALF;
      return Form{with_carry<T>, std::vector(name[0] == 'm' ? 4 : 3, slot_of<T>()), mode};
    }
  }
  if constexpr (sizeof(T) == 4) {
    if (name == "add" && opcode.has("sat")) return active_lanes<add_saturating>();
    if (name == "sub" && opcode.has("sat")) return active_lanes<subtract_saturating>();
    if (name == "mul24" && opcode.has("lo")) return active_lanes<multiply_24<T>>();
    if (name == "mad24" && opcode.has("lo")) return active_lanes<multiply_24_add<T>>();
    if (name == "dp4a" || name == "dp2a") {
      uint32_t mode = (opcode.type(0) == "s32") * FIRST_SIGNED |
                      (opcode.type(1) == "s32") * SECOND_SIGNED | (name == "dp2a") * OF_HALVES |
                      opcode.has("hi") * UPPER_BYTES;
      return Form{dot_product, std::vector(4, Slot::u32), mode};
    }
  }
  if (opcode.has("sat") || opcode.has("relu")) return {};
  if (name == "add") return all_lanes<add<Bits>>();
  if (name == "sub") return all_lanes<subtract<Bits>>();
  if (name == "neg") return all_lanes<negate<Bits>>();
  if (name == "abs") return all_lanes<absolute<T>>();
  if (name == "min") return all_lanes<minimum<T>>();
  if (name == "max") return all_lanes<maximum<T>>();
  if (name == "div") return active_lanes<divide<T>>();
  if (name == "rem") return active_lanes<remainder<T>>();
  if (name == "sad") return active_lanes<add_distance<T>>();
  return name == "mul" || name == "mad" ? multiplication_form<T>(opcode) : MaybeForm();
}

}  // namespace

const Handler added::add_wide = lanewise<add<uint64_t>>,
              added::add_narrow = lanewise<add<uint32_t>>;

MaybeForm integer_form(const Opcode& opcode) {
  return for_integer(opcode.type(), [&](auto zero) { return form_for<decltype(zero)>(opcode); });
}

}  // namespace cudasim
