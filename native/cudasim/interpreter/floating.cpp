// Arithmetic on float and double. Approximate instructions get the nearest value.
#include <cfenv>
#include <limits>

#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

template <class T> T add(T a, T b) { return a + b; }
template <class T> T subtract(T a, T b) { return a - b; }
template <class T> T multiply(T a, T b) { return a * b; }
template <class T> T fused(T a, T b, T c) { return std::fma(a, b, c); }
template <class T> T divide(T a, T b) { return a / b; }
template <class T> T negate(T a) { return -a; }
template <class T> T absolute(T a) { return std::fabs(a); }
template <class T> T with_sign_of_first(T a, T b) { return std::copysign(b, a); }
template <class T> T reciprocal(T a) { return 1 / a; }
template <class T> T root(T a) { return std::sqrt(a); }
template <class T> T reciprocal_root(T a) { return 1 / std::sqrt(double(a)); }
float sine(float a) { return std::sin(a); }
float cosine(float a) { return std::cos(a); }
float logarithm(float a) { return std::log2(a); }
float power(float a) { return std::exp2(a); }
float hyperbolic_tangent(float a) { return std::tanh(a); }

// These two flush, and give only the upper half of the bits. Libraries refine that.
template <double (*function)(double)> double roughly(double a) {
  auto cut = [](double value) {
    uint64_t bits = bits_as<uint64_t>(value) & ~uint64_t(UINT32_MAX);
    return bits_as<double>(bits << 1 >> 53 ? bits : bits >> 63 << 63);
  };
  return std::isnan(a) ? a : cut(function(cut(a)));
}

// Without `keeps_nan`, a number beats a NaN. -0 is less than +0.
template <class T, bool greatest, bool keeps_nan> T extreme(T a, T b) {
  if (std::isnan(a) || std::isnan(b))
    return keeps_nan ? std::numeric_limits<T>::quiet_NaN() : std::isnan(a) ? b : a;
  return (a == b ? std::signbit(a) : a < b) == greatest ? b : a;
}

template <class T, bool greatest, bool keeps_nan> T extreme_of_three(T a, T b, T c) {
  return extreme<T, greatest, keeps_nan>(extreme<T, greatest, keeps_nan>(a, b), c);
}

uint32_t flushed(uint32_t bits) { return bits & 0x7f800000 ? bits : bits & 0x80000000; }
template <class T> T saturated(T a) { return a > 1 ? 1 : a > 0 ? a : 0; }

void saturate(Warp& warp, const Instruction& in) {
  (warp.of(in)[0] & WIDE ? lanewise<saturated<double>> : lanewise<saturated<float>>)(warp, in);
}

void set_rounding(Warp&, const Instruction& in) {
  constexpr int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  fesetround(MODES[in.mode]);
}

// The mode has a bit for each of fpclassify's answers that passes.
template <class T> void test_class(Warp& warp, const Instruction& in) {
  Input<T> a(warp, warp.of(in)[1]);
  warp.set_predicate(warp.of(in)[0], lanes_where([&](int lane) {
                       return in.mode >> std::fpclassify(a[lane]) & 1;
                     }));
}

template <class T> MaybeForm class_form(const Opcode& opcode) {
  constexpr uint32_t NORMAL = 1 << FP_NORMAL | 1 << FP_ZERO, FINITE = NORMAL | 1 << FP_SUBNORMAL;
  constexpr uint32_t CLASSES[] = {FINITE,      1 << FP_INFINITE, ~(1u << FP_NAN),
                                  1 << FP_NAN, NORMAL,           1 << FP_SUBNORMAL};
  int which = opcode.which({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  return which < 0 ? MaybeForm()
                   : Form{test_class<T>, {Slot::predicate, slot_of<T>()}, CLASSES[which]};
}

template <class T, bool greatest> MaybeForm extreme_form(const Opcode& opcode) {
  if (opcode.has("abs")) return {};
  if (opcode.groups.size() == 4)
    return opcode.has("NaN") ? active_lanes<extreme_of_three<T, greatest, true>>()
                             : active_lanes<extreme_of_three<T, greatest, false>>();
  return opcode.has("NaN") ? active_lanes<extreme<T, greatest, true>>()
                           : active_lanes<extreme<T, greatest, false>>();
}

template <class T> MaybeForm form_for(const Opcode& opcode) {
  std::string_view name = opcode.name;
  if (name == "add") return all_lanes<add<T>>();
  if (name == "sub") return all_lanes<subtract<T>>();
  if (name == "mul") return all_lanes<multiply<T>>();
  if (name == "fma" || name == "mad") return all_lanes<fused<T>>();
  if (name == "div") return all_lanes<divide<T>>();
  if (name == "neg") return all_lanes<negate<T>>();
  if (name == "abs") return all_lanes<absolute<T>>();
  if (name == "copysign") return all_lanes<with_sign_of_first<T>>();
  if (name == "min") return extreme_form<T, false>(opcode);
  if (name == "max") return extreme_form<T, true>(opcode);
  if (name == "testp") return class_form<T>(opcode);
  if (name == "sqrt") return all_lanes<root<T>>();
  bool is_rough = sizeof(T) == 8 && opcode.has("approx") && opcode.has("ftz");
  if (name == "rcp")
    return is_rough ? active_lanes<roughly<reciprocal<double>>>() : all_lanes<reciprocal<T>>();
  if (name == "rsqrt")
    return is_rough ? active_lanes<roughly<reciprocal_root<double>>>()
                    : active_lanes<reciprocal_root<T>>();
  if (name == "sin") return active_lanes<sine>();
  if (name == "cos") return active_lanes<cosine>();
  if (name == "lg2") return active_lanes<logarithm>();
  if (name == "ex2") return active_lanes<power>();
  if (name == "tanh") return active_lanes<hyperbolic_tangent>();
  return {};
}

}  // namespace

const Handler added::flush = lanewise<flushed>, added::saturate = cudasim::saturate;
const Handler added::set_rounding = cudasim::set_rounding;

MaybeForm floating_form(const Opcode& opcode) {
  if (opcode.types.size() != 1) return {};
  MaybeForm form = opcode.type() == "f32"   ? form_for<float>(opcode)
                   : opcode.type() == "f64" ? form_for<double>(opcode)
                                            : MaybeForm();
  if (!form) return form;
  form->flushes = opcode.has("ftz");
  form->saturates = opcode.has("sat");
  form->rounding = opcode.rounding();
  return form;
}

}  // namespace cudasim
