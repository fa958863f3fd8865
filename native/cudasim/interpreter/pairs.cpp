// Arithmetic on two floats in one register, which Triton uses from compute capability 10.0 on.
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

float sum(float a, float b) { return a + b; }
float difference(float a, float b) { return a - b; }
float product(float a, float b) { return a * b; }
float fused(float a, float b, float c) { return std::fma(a, b, c); }

template <auto function, class... Pairs> uint64_t on_both(Pairs... pairs) {
  auto half = [&](int shift) {
    return uint64_t(bits_as<uint32_t>(function(bits_as<float>(uint32_t(pairs >> shift))...)))
           << shift;
  };
  return half(0) | half(32);
}

template <auto function> Form binary() {
  return all_lanes<on_both<function, uint64_t, uint64_t>>();
}

}  // namespace

MaybeForm pair_form(const Opcode& opcode) {
  if (!opcode.has("f32x2") || opcode.has("ftz")) return {};
  MaybeForm form;
  if (opcode.name == "add") form = binary<sum>();
  if (opcode.name == "sub") form = binary<difference>();
  if (opcode.name == "mul") form = binary<product>();
  if (opcode.name == "fma") form = all_lanes<on_both<fused, uint64_t, uint64_t, uint64_t>>();
  if (form) form->rounding = opcode.rounding();
  return form;
}

}  // namespace cudasim
