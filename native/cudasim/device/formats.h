// Floating-point formats narrower than float, and their rounding.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace cudasim {

enum class Rounding : uint8_t { nearest, zero, down, up, nearest_away };

struct Format {
  int exponent_bits, fraction_bits;
  bool has_infinity = true;  // without it, only the pattern of all ones is NaN

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr uint32_t sign() const { return 1u << (exponent_bits + fraction_bits); }
  constexpr uint32_t nan() const { return sign() - 1; }
  constexpr uint32_t largest() const {
    return has_infinity ? sign() - (1u << fraction_bits) - 1 : nan() - 1;
  }
};
constexpr Format HALF{5, 10}, BFLOAT{8, 7}, TF32{8, 10}, E4M3{4, 3, false}, E5M2{5, 2};

template <class To, class From> inline To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

inline double power_of_two(int exponent) {
  return bits_as<double>(uint64_t(exponent + 1023) << 52);
}

inline double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::nearest: return std::rint(value);
    case Rounding::zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    default: return std::round(value);
  }
}

inline double widen(uint32_t bits, Format format) {
  uint32_t magnitude = bits & format.nan(), one = 1u << format.fraction_bits;
  int exponent = magnitude >> format.fraction_bits;
  double value = (magnitude % one + (exponent ? one : 0)) *
                 power_of_two(std::max(exponent, 1) - format.bias() - format.fraction_bits);
  if (magnitude > format.largest())
    value = format.has_infinity && magnitude == format.largest() + 1 ? INFINITY : NAN;
  return bits & format.sign() ? -value : value;
}

// With `finite`, what is too large becomes the largest number.
inline uint32_t narrow(double value, Format format, Rounding rounding = Rounding::nearest,
                       bool finite = false) {
  if (std::isnan(value)) return format.nan();
  bool negative = std::signbit(value);
  uint32_t sign = negative ? format.sign() : 0;
  int exponent = std::max(int(bits_as<uint64_t>(value) >> 52 & 0x7ff) - 1023, 1 - format.bias());
  if (exponent <= format.bias() + 1) {
    double units =
        round_to_integer(value * power_of_two(format.fraction_bits - exponent), rounding);
    // The leading one carries into the exponent.
    uint32_t bits =
        ((exponent + format.bias() - 1) << format.fraction_bits) + int(std::fabs(units));
    if (bits <= format.largest()) return sign | bits;
  }
  bool inward =
      rounding == Rounding::zero || rounding == (negative ? Rounding::up : Rounding::down);
  return sign | (format.largest() + !(finite || (inward && std::isfinite(value))));
}

}  // namespace cudasim
