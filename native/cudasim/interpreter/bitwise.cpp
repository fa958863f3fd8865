// Logic, shifts and bit fields.
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

template <class T> constexpr uint32_t BITS = 8 * sizeof(T);

template <class T> T bit_and(T a, T b) { return a & b; }
template <class T> T bit_or(T a, T b) { return a | b; }
template <class T> T bit_xor(T a, T b) { return a ^ b; }
template <class T> T bit_not(T a) { return ~a; }
template <class T> T is_zero(T a) { return !a; }
template <class T> T shift_left(T a, uint32_t by) {
  return (a << T(by % BITS<T>)) & -T(by < BITS<T>);
}

template <class T> T shift_right(T a, uint32_t by) {
  using Shifted = std::conditional_t<sizeof(T) == 8, T,
                                     std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>>;
  Shifted shifted = Shifted(a) >> Shifted(std::min(by, BITS<Shifted> - 1));
  return std::is_signed_v<T> ? shifted : shifted & -Shifted(by < BITS<Shifted>);
}

template <bool left, bool wraps> uint32_t funnel_shift(uint32_t low, uint32_t high, uint32_t by) {
  uint64_t both = uint64_t(high) << 32 | low;
  by = wraps ? by % 32 : std::min(by, 32u);
  return left ? both << by >> 32 : both >> by;
}

template <class T> uint32_t count_ones(T a) { return __builtin_popcountll(a); }
template <class T> uint32_t leading_zeros(T a) {
  return a ? __builtin_clzll(a) - (64 - BITS<T>) : BITS<T>;
}

template <class T> T reverse(T a) {
  T result = 0;
  for (uint32_t bit = 0; bit < BITS<T>; bit++) result = result << 1 | (a >> bit & 1);
  return result;
}

template <class T, bool as_shift> uint32_t find_highest(T a) {
  std::make_unsigned_t<T> bits = a < 0 ? ~a : a;
  if (!bits) return UINT32_MAX;
  return as_shift ? leading_zeros(bits) : BITS<T> - 1 - leading_zeros(bits);
}

uint64_t low_ones(uint32_t count) { return count < 64 ? (uint64_t(1) << count) - 1 : ~uint64_t(0); }

template <class T> T extract(T a, uint32_t start, uint32_t length) {
  start %= 256;
  length %= 256;
  uint64_t field = uint64_t(shift_right(a, start)) & low_ones(length);
  bool negative =
      std::is_signed_v<T> && length && (a >> std::min(start + length - 1, BITS<T> - 1) & 1);
  return negative ? field | ~low_ones(length) : field;
}

template <class T> T insert(T field, T into, uint32_t start, uint32_t length) {
  T covered = shift_left<T>(low_ones(length % 256), start % 256);
  return (into & ~covered) | (shift_left(field, start % 256) & covered);
}

template <bool wraps> uint32_t bit_mask(uint32_t start, uint32_t length) {
  return shift_left<uint64_t>(low_ones(wraps ? length % 32 : length), wraps ? start % 32 : start);
}

uint32_t permute(uint32_t low, uint32_t high, uint32_t selectors) {
  uint64_t both = uint64_t(high) << 32 | low;
  uint32_t result = 0;
  for (int number = 0; number < 4; number++, selectors >>= 4) {
    uint8_t byte = both >> 8 * (selectors & 7);
    result |= uint32_t(selectors & 8 ? uint8_t(int8_t(byte) >> 7) : byte) << 8 * number;
  }
  return result;
}

uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; row++)
    result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & -(table >> row & 1);
  return result;
}

template <Mask (*function)(Mask, Mask)> void on_predicates(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  warp.set_predicate(operands[0],
                     function(warp.predicate(operands[1]), warp.predicate(operands[in.inputs])));
}

Mask not_first(Mask a, Mask) { return ~a; }

MaybeForm predicate_form(std::string_view name) {
  std::vector three(3, Slot::predicate);
  if (name == "and") return Form{on_predicates<bit_and<Mask>>, three, 0, Role::both};
  if (name == "or") return Form{on_predicates<bit_or<Mask>>, three, 0, Role::either};
  if (name == "xor") return Form{on_predicates<bit_xor<Mask>>, three};
  if (name == "not") return Form{on_predicates<not_first>, {Slot::predicate, Slot::predicate}};
  return {};
}

template <class T> MaybeForm form_for(const Opcode& opcode) {
  using Bits = std::make_unsigned_t<Held<T>>;
  std::string_view name = opcode.name;
  if (name == "and") return all_lanes<bit_and<Bits>>();
  if (name == "or") return all_lanes<bit_or<Bits>>();
  if (name == "xor") return all_lanes<bit_xor<Bits>>();
  if (name == "not") return all_lanes<bit_not<Bits>>();
  if (name == "shl") return all_lanes<shift_left<Bits>>();
  if (name == "shr") return all_lanes<shift_right<T>>();
  if (name == "cnot") return active_lanes<is_zero<T>>();
  if constexpr (sizeof(T) >= 4) {
    if (name == "popc") return active_lanes<count_ones<Bits>>();
    if (name == "clz") return active_lanes<leading_zeros<Bits>>();
    if (name == "brev") return active_lanes<reverse<Bits>>();
    if (name == "bfe") return active_lanes<extract<T>>();
    if (name == "bfi") return active_lanes<insert<Bits>>();
    if (name == "bfind")
      return opcode.has("shiftamt") ? active_lanes<find_highest<T, true>>()
                                    : active_lanes<find_highest<T, false>>();
  }
  return {};
}

}  // namespace

MaybeForm bitwise_form(const Opcode& opcode) {
  bool wraps = opcode.has("wrap"), is_plain = opcode.modifiers.size() == 1;
  if (opcode.type() == "pred") return predicate_form(opcode.name);
  if (opcode.name == "prmt" && is_plain) return active_lanes<permute>();
  if (opcode.name == "lop3" && is_plain) return all_lanes<look_up>();
  if (opcode.name == "bmsk")
    return wraps ? active_lanes<bit_mask<true>>() : active_lanes<bit_mask<false>>();
  if (opcode.name == "shf" && opcode.has("l"))
    return wraps ? all_lanes<funnel_shift<true, true>>() : all_lanes<funnel_shift<true, false>>();
  if (opcode.name == "shf")
    return wraps ? all_lanes<funnel_shift<false, true>>() : all_lanes<funnel_shift<false, false>>();
  return for_integer(opcode.type(), [&](auto zero) { return form_for<decltype(zero)>(opcode); });
}

}  // namespace cudasim
