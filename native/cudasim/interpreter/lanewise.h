// Makes handlers and forms of plain functions on one lane's values. The compiler vectorizes them.
#pragma once

#include <type_traits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "interpreter/warp.h"
#include "ptx/form.h"

namespace cudasim {

// How a register holds a T.
template <class T>
using Held = std::conditional_t<sizeof(T) == 8 || std::is_same_v<T, float>, T, uint32_t>;

alignas(32) inline constexpr auto LANE_BITS = [] {
  std::array<Mask, WARP> bits{};
  for (int lane = 0; lane < WARP; lane++) bits[lane] = Mask(1) << lane;
  return bits;
}();

template <class T> constexpr Slot slot_of() {
  if (std::is_same_v<T, bool>) return Slot::predicate;
  if (std::is_floating_point_v<T>) return sizeof(T) == 8 ? Slot::f64 : Slot::f32;
  return sizeof(T) == 8 ? Slot::u64 : std::is_signed_v<T> ? Slot::s32 : Slot::u32;
}

template <class T> struct Input {
  const Held<T>* values;
  Input(const Warp& warp, Operand operand) : values(warp.lanes<Held<T>>(operand)) {}
  T operator[](int lane) const { return T(values[lane]); }
};

template <> struct Input<bool> {
  Mask values;
  Input(const Warp& warp, Operand operand) : values(warp.predicate(operand)) {}
  bool operator[](int lane) const { return values & LANE_BITS[lane]; }
};

template <class T>
__attribute__((always_inline)) inline void write(Warp& warp, const Instruction& in, Operand result,
                                                 const T (&values)[WARP]) {
  using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  Bits* place = warp.lanes<Bits>(result);
  Mask mask = warp.mask;
  if (in.owns_results || mask == ALL_LANES) {
    for (int lane = 0; lane < WARP; lane++) place[lane] = bits_as<Bits>(values[lane]);
    return;
  }
  for (int lane = 0; lane < WARP; lane++) {
    Bits chosen = -Bits((mask & LANE_BITS[lane]) != 0);
    place[lane] = (bits_as<Bits>(values[lane]) & chosen) | (place[lane] & ~chosen);
  }
}

// The lanes for which `test` holds.
template <class Test> __attribute__((always_inline)) inline Mask lanes_where(Test test) {
  alignas(32) int32_t holds[WARP];
  for (int lane = 0; lane < WARP; lane++) holds[lane] = -int32_t(test(lane));
  Mask mask = 0;
#if defined(__AVX2__)
  for (int lane = 0; lane < WARP; lane += 8)
    mask |= Mask(_mm256_movemask_ps(_mm256_load_ps(reinterpret_cast<float*>(holds + lane))))
            << lane;
#else
  for (int lane = 0; lane < WARP; lane++) mask |= holds[lane] & LANE_BITS[lane];
#endif
  return mask;
}

// Whether all active lanes have the same value in a narrow operand.
inline bool is_shared_by_lanes(const Warp& warp, Operand operand) {
  const uint32_t* values = warp.lanes<uint32_t>(operand);
  uint32_t first = values[warp.first_lane()];
  return operand & COMMON ||
         !(warp.mask & lanes_where([&](int lane) { return values[lane] != first; }));
}

template <auto function, bool skips_idle, class Result, class... Arguments, size_t... number>
__attribute__((always_inline)) inline void apply(Warp& warp, const Instruction& in,
                                                 Result (*)(Arguments...),
                                                 std::index_sequence<number...>) {
  const Operand* operands = warp.of(in);
  [&](auto... inputs) {
    if constexpr (skips_idle) {
      Held<Result>* place = warp.lanes<Held<Result>>(operands[0]);
      for (int lane : Lanes(warp.mask)) place[lane] = function(inputs[lane]...);
    } else {
      alignas(32) Held<Result> values[WARP];
      for (int lane = 0; lane < WARP; lane++) values[lane] = function(inputs[lane]...);
      write(warp, in, operands[0], values);
    }
  }(Input<Arguments>(warp, operands[1 + number])...);
}

template <class Result, class... Arguments> constexpr auto inputs_of(Result (*)(Arguments...)) {
  return std::index_sequence_for<Arguments...>();
}

template <auto function, bool skips_idle = false> void lanewise(Warp& warp, const Instruction& in) {
  apply<function, skips_idle>(warp, in, function, inputs_of(function));
}

template <class Result, class... Arguments> Form form_with(Handler run, Result (*)(Arguments...)) {
  Form form{run, {slot_of<Result>(), slot_of<Arguments>()...}};
  form.is_pure = true;
  return form;
}

// For a function that is cheap in vector code, and harmless on whatever idle lanes hold.
template <auto function> Form all_lanes() { return form_with(lanewise<function>, function); }

template <auto function> Form active_lanes() {
  return form_with(lanewise<function, true>, function);
}

// Calls `make` with a value of the integer type that PTX names so.
template <bool with_bytes = false, class Make>
MaybeForm for_integer(std::string_view type, Make make) {
  int bits = bits_of(type);
  if (!bits || !strchr("bus", type[0]) || !isdigit(type[1])) return {};
  bool is_signed = type[0] == 's';
  if constexpr (with_bytes)
    if (bits == 8) return is_signed ? make(int8_t()) : make(uint8_t());
  if (bits == 16) return is_signed ? make(int16_t()) : make(uint16_t());
  if (bits == 32) return is_signed ? make(int32_t()) : make(uint32_t());
  if (bits == 64) return is_signed ? make(int64_t()) : make(uint64_t());
  return {};
}

inline Slot slot_for(std::string_view type) {
  if (type == "f32" || type == "f64") return type == "f32" ? Slot::f32 : Slot::f64;
  if (type == "pred") return Slot::predicate;
  return bits_of(type) == 64 ? Slot::u64 : type.substr(0, 1) == "s" ? Slot::s32 : Slot::u32;
}

// One for each file. Each gives nothing for an instruction that is not its own.
MaybeForm integer_form(const Opcode& opcode);
MaybeForm bitwise_form(const Opcode& opcode);
MaybeForm floating_form(const Opcode& opcode);
MaybeForm half_form(const Opcode& opcode);
MaybeForm pair_form(const Opcode& opcode);
MaybeForm mixed_form(const Opcode& opcode);
MaybeForm comparison_form(const Opcode& opcode);
MaybeForm conversion_form(const Opcode& opcode);
MaybeForm move_form(const Opcode& opcode);
MaybeForm memory_form(const Opcode& opcode);
MaybeForm copy_form(const Opcode& opcode);
MaybeForm atomic_form(const Opcode& opcode);
MaybeForm collective_form(const Opcode& opcode);
MaybeForm matrix_form(const Opcode& opcode);
MaybeForm fragment_form(const Opcode& opcode);
MaybeForm system_form(const Opcode& opcode);

}  // namespace cudasim
