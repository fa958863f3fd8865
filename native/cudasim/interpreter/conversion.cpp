// cvt.
#include <limits>

#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

template <class To, class From> To cast(From a) { return To(a); }

template <class To, class From> To cast_saturating(From a) {
  return std::clamp<__int128>(a, std::numeric_limits<To>::min(), std::numeric_limits<To>::max());
}

float from_bfloat(uint32_t bits) { return bits_as<float>(bits << 16); }

// These do what `widen` and `narrow` do for the commonest cases, in a way that can be vectorized.
constexpr uint32_t INFINITE = 0x7f800000, HALF_INFINITE = 0x7c00, HALF_NAN = 0x7fff;
constexpr uint32_t BIAS_DIFFERENCE = (127 - 15) << 23;

float from_half(uint32_t bits) {
  int32_t magnitude = bits & HALF_NAN;
  uint32_t subnormal = bits_as<uint32_t>(float(magnitude) * 0x1p-24f);
  uint32_t wide = magnitude < 0x400 ? subnormal : (magnitude << 13) + BIAS_DIFFERENCE;
  wide = magnitude == HALF_INFINITE ? INFINITE : wide;
  wide = magnitude > int32_t(HALF_INFINITE) ? bits_as<uint32_t>(NAN) : wide;
  return bits_as<float>(wide | (bits & 0x8000) << 16);
}

uint32_t to_half(float value) {
  uint32_t bits = bits_as<uint32_t>(value), magnitude = bits & INT32_MAX;
  // The last place of 0.5 is that of a subnormal half, so the sum is rounded to it.
  uint32_t subnormal = bits_as<uint32_t>(std::fabs(value) + 0.5f) - bits_as<uint32_t>(0.5f);
  uint32_t normal = (magnitude - BIAS_DIFFERENCE + 0xfff + (magnitude >> 13 & 1)) >> 13;
  uint32_t half = std::fabs(value) < 0x1p-14f ? subnormal : std::min(normal, HALF_INFINITE);
  return magnitude > INFINITE ? HALF_NAN : half | (bits >> 16 & 0x8000);
}

uint32_t to_bfloat(float value) {
  uint32_t bits = bits_as<uint32_t>(value);
  return (bits & INT32_MAX) > INFINITE ? HALF_NAN : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class T, Rounding rounding> T whole(T value) { return round_to_integer(value, rounding); }

// The rarer conversions go by way of double.
enum class Kind : uint8_t {
  signed_integer,
  unsigned_integer,
  f32,
  f64,
  f16,
  bf16,
  tf32,
  e4m3,
  e5m2
};

struct Type {
  Kind kind : 4;
  uint8_t bytes : 4;  // of one value
};

struct Mode {
  Type to, from;
  Rounding rounding;
  bool to_whole : 1, is_pair : 1, rectifies : 1, stays_finite : 1, saturates : 1;
};

Format format_of(Kind kind) {
  constexpr Format FORMATS[] = {HALF, BFLOAT, TF32, E4M3, E5M2};
  return FORMATS[int(kind) - int(Kind::f16)];
}

double value_of(uint64_t bits, Type type) {
  int unused = 64 - 8 * type.bytes;
  switch (type.kind) {
    case Kind::signed_integer: return int64_t(bits << unused) >> unused;
    case Kind::unsigned_integer: return bits << unused >> unused;
    case Kind::f32: return bits_as<float>(uint32_t(bits));
    case Kind::f64: return bits_as<double>(bits);
    default: return widen(bits << unused >> unused, format_of(type.kind));
  }
}

// It clamps. NaN gives 0, or the top bit alone where either side has 64 bits.
inline uint64_t integer_bits(double value, Mode mode) {
  int bits = 8 * mode.to.bytes;
  if (std::isnan(value))
    return bits == 64 || mode.from.kind == Kind::f64 ? uint64_t(1) << (bits - 1) : 0;
  if (mode.to.kind == Kind::unsigned_integer)
    return value >= power_of_two(bits) ? UINT64_MAX >> (64 - bits)
           : value > 0                 ? uint64_t(value)
                                       : 0;
  int64_t largest = INT64_MAX >> (64 - bits);
  return value >= power_of_two(bits - 1)   ? largest
         : value < -power_of_two(bits - 1) ? ~largest
                                           : int64_t(value);
}

template <class To, class From> To truncated(From value) {
  Type to{std::is_signed_v<To> ? Kind::signed_integer : Kind::unsigned_integer, sizeof(To)};
  Type from{sizeof(From) == 8 ? Kind::f64 : Kind::f32, sizeof(From)};
  return integer_bits(std::trunc(value), {to, from});
}

uint64_t converted(uint64_t bits, Mode mode) {
  double value = value_of(bits, mode.from);
  if (mode.to_whole) value = round_to_integer(value, mode.rounding);
  if (mode.to.kind <= Kind::unsigned_integer) return integer_bits(value, mode);
  if (mode.saturates) value = value > 1 ? 1 : value > 0 ? value : 0;
  if (mode.rectifies && value < 0) value = 0;
  if (mode.to.kind == Kind::f32) return bits_as<uint32_t>(float(value));
  if (mode.to.kind == Kind::f64) return bits_as<uint64_t>(value);
  uint32_t narrowed = narrow(value, format_of(mode.to.kind), mode.rounding, mode.stays_finite);
  return mode.to.kind == Kind::tf32 ? narrowed << 13 : narrowed;
}

void convert(Warp& warp, const Instruction& in) {
  Mode mode = bits_as<Mode>(in.mode);
  const Operand* operands = warp.of(in);
  for (int lane : Lanes(warp.mask)) {
    uint64_t last = warp.get(operands[in.inputs], lane), result = converted(last, mode);
    if (mode.is_pair) {  // the first input, or the upper half of the only one, goes on top
      uint64_t upper = in.inputs == 2 ? warp.get(operands[1], lane) : last >> 8 * mode.from.bytes;
      result |= converted(upper, mode) << 8 * mode.to.bytes;
    }
    warp.set(operands[0], lane, result);
  }
}

template <class To> uint32_t pack_two(int32_t upper, int32_t lower) {
  using Bits = std::make_unsigned_t<To>;
  return uint32_t(Bits(cast_saturating<To>(upper))) << 8 * sizeof(To) |
         Bits(cast_saturating<To>(lower));
}

template <class To> uint32_t pack_below(int32_t upper, int32_t lower, uint32_t rest) {
  return rest << 16 | pack_two<To>(upper, lower);
}

MaybeForm packing_form(std::string_view to) {
  if (to == "s8") return active_lanes<pack_below<int8_t>>();
  if (to == "u8") return active_lanes<pack_below<uint8_t>>();
  if (to == "s16") return active_lanes<pack_two<int16_t>>();
  return to == "u16" ? active_lanes<pack_two<uint16_t>>() : MaybeForm();
}

bool is_pair(std::string_view type) {
  return type.size() > 2 && type.substr(type.size() - 2) == "x2";
}

std::optional<Type> type_named(std::string_view name) {
  if (is_pair(name)) name.remove_suffix(2);
  uint8_t bytes = bits_of(name) / 8;
  if (name[0] == 's' || name[0] == 'u')
    return Type{name[0] == 's' ? Kind::signed_integer : Kind::unsigned_integer, bytes};
  constexpr std::string_view FLOATING[] = {"f32", "f64", "f16", "bf16", "tf32", "e4m3", "e5m2"};
  for (int number = 0; number < 7; number++)
    if (FLOATING[number] == name) return Type{Kind(int(Kind::f32) + number), bytes};
  return {};
}

MaybeForm general_form(const Opcode& opcode, bool to_whole) {
  std::optional<Type> to = type_named(opcode.type(0)), from = type_named(opcode.type(1));
  if (!to || !from || opcode.has("rs") || opcode.groups.size() < 2 || opcode.groups.size() > 3)
    return {};
  Mode mode{*to,
            *from,
            opcode.rounding(),
            to_whole,
            is_pair(opcode.type(0)),
            opcode.has("relu"),
            opcode.has("satfinite"),
            opcode.has("sat")};
  Form form{convert, std::vector(opcode.groups.size(), slot_for(opcode.type(1))),
            bits_as<uint32_t>(mode)};
  form.slots[0] = slot_for(opcode.type(0));
  return form;
}

// Those that the CPU has an instruction for, which follows its rounding mode.
MaybeForm direct_form(std::string_view to, std::string_view from) {
  if (to == "f32" && from == "f64") return all_lanes<cast<float, double>>();
  if (to == "f64" && from == "f32") return all_lanes<cast<double, float>>();
  if (to == "f32" && from == "bf16") return all_lanes<from_bfloat>();
  if (to == "f32" && from == "f16") return all_lanes<from_half>();
  return for_integer<true>(from, [&](auto zero) -> MaybeForm {
    using From = decltype(zero);
    if (to == "f32")
      return sizeof zero == 8 ? active_lanes<cast<float, From>>() : all_lanes<cast<float, From>>();
    return to == "f64" ? active_lanes<cast<double, From>>() : MaybeForm();
  });
}

template <class From> MaybeForm to_whole_form(std::string_view to, Rounding rounding) {
  if (to == (sizeof(From) == 8 ? "f64" : "f32")) {
    if (rounding == Rounding::nearest) return active_lanes<whole<From, Rounding::nearest>>();
    if (rounding == Rounding::zero) return active_lanes<whole<From, Rounding::zero>>();
    return rounding == Rounding::down ? active_lanes<whole<From, Rounding::down>>()
                                      : active_lanes<whole<From, Rounding::up>>();
  }
  if (rounding != Rounding::zero) return {};
  if (to == "s32") return active_lanes<truncated<int32_t, From>>();
  return to == "s64" ? active_lanes<truncated<int64_t, From>>() : MaybeForm();
}

// The commonest of the rest, where they have no modifier but their rounding.
MaybeForm common_form(const Opcode& opcode, bool to_whole) {
  std::string_view to = opcode.type(0), from = opcode.type(1);
  if (opcode.which({"sat", "relu", "satfinite"}) >= 0) return {};
  if (to_whole && from == "f32") return to_whole_form<float>(to, opcode.rounding());
  if (to_whole && from == "f64") return to_whole_form<double>(to, opcode.rounding());
  if (from != "f32" || !opcode.has("rn")) return {};
  if (to == "f16") return all_lanes<to_half>();
  return to == "bf16" ? all_lanes<to_bfloat>() : MaybeForm();
}

}  // namespace

const Handler added::truncate = lanewise<cast<uint32_t, uint64_t>>;
const Handler added::zero_extend = lanewise<cast<uint64_t, uint32_t>>;
const Handler added::sign_extend = lanewise<cast<int64_t, int32_t>>;

MaybeForm conversion_form(const Opcode& opcode) {
  if (opcode.name != "cvt" || opcode.types.size() < 2) return {};
  std::string_view to = opcode.type(0), from = opcode.type(1);
  if (opcode.has("pack")) return packing_form(to);
  MaybeForm form = for_integer<true>(to, [&](auto result) {
    return for_integer<true>(from, [&](auto input) -> MaybeForm {
      using To = decltype(result);
      using From = decltype(input);
      return opcode.has("sat") ? active_lanes<cast_saturating<To, From>>()
                               : all_lanes<cast<To, From>>();
    });
  });
  if (form) return form;
  bool to_whole = opcode.which({"rni", "rzi", "rmi", "rpi"}) >= 0;
  if (!to_whole && (form = direct_form(to, from))) {
    form->rounding = opcode.rounding();
    form->saturates = opcode.has("sat");
  } else if (!(form = common_form(opcode, to_whole))) {
    form = general_form(opcode, to_whole);
  }
  if (form) form->flushes = opcode.has("ftz");
  return form;
}

}  // namespace cudasim
