// Arithmetic on 16-bit inputs and a float, which Triton uses from compute capability 10.0 on.
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

template <bool is_bfloat> float as_float(uint16_t bits) {
  return float(widen(bits, is_bfloat ? BFLOAT : HALF));
}

template <bool is_bfloat> float sum(uint16_t a, float c) { return as_float<is_bfloat>(a) + c; }

template <bool is_bfloat> float difference(uint16_t a, float c) {
  return as_float<is_bfloat>(a) - c;
}

template <bool is_bfloat> float fused(uint16_t a, uint16_t b, float c) {
  return std::fma(as_float<is_bfloat>(a), as_float<is_bfloat>(b), c);
}

template <bool is_bfloat> MaybeForm named(std::string_view name) {
  if (name == "add") return active_lanes<sum<is_bfloat>>();
  if (name == "sub") return active_lanes<difference<is_bfloat>>();
  if (name == "fma") return active_lanes<fused<is_bfloat>>();
  return {};
}

}  // namespace

MaybeForm mixed_form(const Opcode& opcode) {
  if (opcode.type(0) != "f32" || (opcode.type(1) != "f16" && opcode.type(1) != "bf16")) return {};
  MaybeForm form = opcode.type(1) == "bf16" ? named<true>(opcode.name) : named<false>(opcode.name);
  if (form) form->rounding = opcode.rounding(), form->saturates = opcode.has("sat");
  return form;
}

}  // namespace cudasim
