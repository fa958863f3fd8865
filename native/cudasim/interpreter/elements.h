// The types of the elements that tensor cores multiply, as they are packed into registers.
#pragma once

#include <optional>
#include <string_view>

#include "device/formats.h"

namespace cudasim {

enum class Element : uint8_t { f16, bf16, tf32, s8, u8, e4m3, e5m2, f32, s32 };

inline std::optional<Element> element_named(std::string_view type) {
  constexpr std::string_view NAMES[] = {"f16",  "bf16", "tf32", "s8", "u8",
                                        "e4m3", "e5m2", "f32",  "s32"};
  const std::string_view* found = std::find(std::begin(NAMES), std::end(NAMES), type);
  if (found == std::end(NAMES)) return {};
  return Element(found - NAMES);
}

inline int bits_in(Element element) {
  return element <= Element::bf16                              ? 16
         : element == Element::tf32 || element >= Element::f32 ? 32
                                                               : 8;
}

inline double value_in(uint32_t word, int number, Element element) {
  word >>= number * bits_in(element);
  switch (element) {
    case Element::f16: return widen(uint16_t(word), HALF);
    case Element::bf16: return widen(uint16_t(word), BFLOAT);
    case Element::tf32: return bits_as<float>(word >> 13 << 13);
    case Element::s8: return int8_t(word);
    case Element::u8: return uint8_t(word);
    case Element::e4m3: return widen(uint8_t(word), E4M3);
    case Element::e5m2: return widen(uint8_t(word), E5M2);
    case Element::f32: return bits_as<float>(word);
    default: return int32_t(word);
  }
}

inline uint32_t bits_for(double value, Element element, bool saturates) {
  if (element == Element::f16) return narrow(value, HALF);
  if (element == Element::f32) return bits_as<uint32_t>(float(value));
  return int64_t(saturates ? std::clamp<double>(value, INT32_MIN, INT32_MAX) : value);
}

}  // namespace cudasim
