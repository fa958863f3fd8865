// Arithmetic on half and bfloat16, alone or in pairs. It is done in double and rounded once.
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

// Bits of the mode.
enum { IS_BFLOAT = 1, IS_PAIR = 2, SATURATES = 4, RECTIFIES = 8, FLUSHES = 16, KEEPS_NAN = 32 };

double add(double a, double b, double) { return a + b; }
double subtract(double a, double b, double) { return a - b; }
double multiply(double a, double b, double) { return a * b; }
double fused(double a, double b, double c) { return std::fma(a, b, c); }
double negate(double a, double, double) { return -a; }
double absolute(double a, double, double) { return std::fabs(a); }
double minimum(double a, double b, double) {
  return a == b && std::signbit(b) ? b : a == b ? a : std::fmin(a, b);
}
double maximum(double a, double b, double) { return -minimum(-a, -b, 0); }
double power(double a, double, double) { return std::exp2(a); }
double hyperbolic_tangent(double a, double, double) { return std::tanh(a); }

template <double (*function)(double, double, double)>
void on_halves(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  Format format = in.mode & IS_BFLOAT ? BFLOAT : HALF;
  auto flushed = [&](uint32_t bits) {
    return in.mode & FLUSHES && !((bits & format.nan()) >> format.fraction_bits)
               ? bits & format.sign()
               : bits;
  };
  for (int lane : Lanes(warp.mask)) {
    uint32_t result = 0;
    for (int shift = 0; shift <= (in.mode & IS_PAIR ? 16 : 0); shift += 16) {
      double inputs[3] = {};
      for (int number = 0; number < in.inputs; number++)
        inputs[number] =
            widen(flushed(uint16_t(warp.get(operands[1 + number], lane) >> shift)), format);
      double value = function(inputs[0], inputs[1], inputs[2]);
      if (in.mode & KEEPS_NAN && std::isunordered(inputs[0], inputs[1])) value = NAN;
      if (in.mode & SATURATES) value = value > 1 ? 1 : value > 0 ? value : 0;
      if (in.mode & RECTIFIES && value < 0) value = 0;
      result |= flushed(narrow(value, format)) << shift;
    }
    warp.set(operands[0], lane, result);
  }
}

struct Row {
  std::string_view name;
  Handler run;
  int inputs;
};

constexpr Row ROWS[] = {
    {"add", on_halves<add>, 2},      {"sub", on_halves<subtract>, 2},
    {"mul", on_halves<multiply>, 2}, {"fma", on_halves<fused>, 3},
    {"neg", on_halves<negate>, 1},   {"abs", on_halves<absolute>, 1},
    {"min", on_halves<minimum>, 2},  {"max", on_halves<maximum>, 2},
    {"ex2", on_halves<power>, 1},    {"tanh", on_halves<hyperbolic_tangent>, 1},
};

}  // namespace

MaybeForm half_form(const Opcode& opcode) {
  int type = opcode.which({"f16", "bf16", "f16x2", "bf16x2"});  // as IS_BFLOAT and IS_PAIR
  if (type < 0 || opcode.types.size() != 1 || opcode.which({"xorsign", "oob"}) >= 0) return {};
  uint32_t mode = type | opcode.has("sat") * SATURATES | opcode.has("relu") * RECTIFIES |
                  opcode.has("ftz") * FLUSHES | opcode.has("NaN") * KEEPS_NAN;
  for (const Row& row : ROWS)
    if (row.name == opcode.name) return Form{row.run, std::vector(1 + row.inputs, Slot::u32), mode};
  return {};
}

}  // namespace cudasim
