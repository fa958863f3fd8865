// wmma: fragments of matrices, whose layout over a warp is the GPU's own business.
//
// Here the lanes hold the elements row by row, and start again where they have room for more.
#include "interpreter/access.h"
#include "interpreter/elements.h"
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

constexpr int MAX_ELEMENTS = 32 * 16;

struct Shape {
  std::string_view name;
  uint8_t m, n, k;
};
constexpr Shape SHAPES[] = {{"m16n16k16", 16, 16, 16},
                            {"m32n8k16", 32, 8, 16},
                            {"m8n32k16", 8, 32, 16},
                            {"m16n16k8", 16, 16, 8}};

struct Transfer {
  uint8_t rows, columns;
  Space space;
  uint8_t bytes : 4, is_by_columns : 1, has_stride : 1;
};

struct Product {
  uint8_t shape : 2, saturates : 1, a_registers : 5;
  Element result, factors, addend;
};

// Calls `visit` with each lane's elements: its register, its place there, and its address.
template <class Visit>
void for_each_element(const Warp& warp, const Instruction& in, int registers, Visit visit) {
  Transfer mode = bits_as<Transfer>(in.mode);
  const Operand* inputs = warp.of(in) + in.results;
  int each = 4 / mode.bytes, count = mode.rows * mode.columns;
  for (int lane : Lanes(warp.mask)) {
    int64_t stride = mode.has_stride      ? int32_t(warp.get(inputs[in.inputs - 1], lane))
                     : mode.is_by_columns ? mode.rows
                                          : mode.columns;
    uint64_t start = address_of(warp, inputs[0], in.offset, lane);
    for (int number = 0; number < registers * each; number++) {
      int index = (lane * registers * each + number) % count;
      int row = index / mode.columns, column = index % mode.columns;
      int64_t offset = mode.is_by_columns ? column * stride + row : row * stride + column;
      visit(lane, number / each, number % each * mode.bytes, start + offset * mode.bytes);
    }
  }
}

// A GPU moves a fragment in pieces of 16 bytes.
void check_alignment(Warp& warp, const Instruction& in, Access access) {
  Transfer mode = bits_as<Transfer>(in.mode);
  const Operand* inputs = warp.of(in) + in.results;
  int lane = warp.first_lane();
  uint64_t start = address_of(warp, inputs[0], in.offset, lane);
  uint64_t step = mode.has_stride ? warp.get(inputs[in.inputs - 1], lane) * mode.bytes : 0;
  // What it needs for other types is less than the manual asks for.
  uint32_t needed = mode.bytes == 2 && mode.space == Space::shared ? 16 : 4;
  if ((start | step) % needed)
    Accessor(warp, in, mode.space, access, needed)
        .find(start % needed ? start : start + step, lane);
}

void load(Warp& warp, const Instruction& in) {
  Transfer mode = bits_as<Transfer>(in.mode);
  check_alignment(warp, in, Access::read);
  Accessor accessor(warp, in, mode.space, Access::read, mode.bytes);
  alignas(32) uint32_t words[8][WARP] = {};
  for_each_element(warp, in, in.results, [&](int lane, int number, int at, uint64_t address) {
    memcpy(reinterpret_cast<char*>(&words[number][lane]) + at, accessor.read(address, lane),
           mode.bytes);
  });
  for (int number = 0; number < in.results; number++)
    write(warp, in, warp.of(in)[number], words[number]);
  warp.meet();
}

void store(Warp& warp, const Instruction& in) {
  Transfer mode = bits_as<Transfer>(in.mode);
  check_alignment(warp, in, Access::write);
  Accessor accessor(warp, in, mode.space, Access::write, mode.bytes);
  int registers = in.inputs - 1 - mode.has_stride;
  for_each_element(warp, in, registers, [&](int lane, int number, int at, uint64_t address) {
    uint32_t word = warp.get(warp.of(in)[1 + number], lane) >> 8 * at;
    accessor.write(address, lane, &word);
  });
  warp.meet();
}

void read_fragment(const Warp& warp, const Operand* operands, int registers, Element element,
                   int count, double* values) {
  int each = 32 / bits_in(element);
  for (int index = 0; index < count; index++) {
    int lane = index / each / registers, number = index / each % registers;
    values[index] = value_in(warp.get(operands[number], lane), index % each, element);
  }
}

void multiply(Warp& warp, const Instruction& in) {
  Product mode = bits_as<Product>(in.mode);
  auto [name, m, n, k] = SHAPES[mode.shape];
  int c_registers = bits_in(mode.addend) / 4;
  int b_registers = in.inputs - mode.a_registers - c_registers;
  const Operand *d = warp.of(in), *a = d + in.results, *b = a + mode.a_registers;
  double left[MAX_ELEMENTS], right[MAX_ELEMENTS], sums[MAX_ELEMENTS];
  read_fragment(warp, a, mode.a_registers, mode.factors, m * k, left);
  read_fragment(warp, b, b_registers, mode.factors, k * n, right);
  read_fragment(warp, b + b_registers, c_registers, mode.addend, m * n, sums);
  int each = 32 / bits_in(mode.result);
  alignas(32) uint32_t words[8][WARP] = {};
  for (int index = 0; index < m * n; index++) {
    for (int step = 0; step < k; step++)
      sums[index] += left[index / n * k + step] * right[step * n + index % n];
    words[index / each % in.results][index / each / in.results] |=
        bits_for(sums[index], mode.result, mode.saturates) << 16 * (index % each);
  }
  for (int number = 0; number < in.results; number++) write(warp, in, d[number], words[number]);
  spend(200);
}

MaybeForm transfer_form(const Opcode& opcode, const Shape& shape) {
  std::optional<Element> element = element_named(opcode.type());
  bool stores = opcode.has("store");
  if (!element || opcode.groups.size() < 2 || opcode.groups[stores] > 8) return {};
  Transfer mode{opcode.has("b") ? shape.k : shape.m,
                opcode.has("a") ? shape.k : shape.n,
                opcode.space(),
                uint8_t(bits_in(*element) / 8),
                opcode.has("col"),
                opcode.groups.size() > 2};
  std::vector slots(opcode.groups.size(), Slot::u32);
  slots[!stores] = Slot::any;
  return Form{stores ? store : load, slots, bits_as<uint32_t>(mode),
              stores ? Role::effect : Role::load, !stores};
}

// With float16 factors only the types of D and C are spelled out.
MaybeForm product_form(const Opcode& opcode, int shape) {
  bool is_short = opcode.types.size() == 2;
  std::optional<Element> result = element_named(opcode.type(0)),
                         factors = element_named(is_short ? "f16" : opcode.type(1)),
                         addend = element_named(opcode.type(is_short ? 1 : 3));
  if (!result || !factors || !addend || opcode.groups.size() != 4) return {};
  if (opcode.groups[0] != bits_in(*result) / 4 || opcode.groups[3] != bits_in(*addend) / 4)
    return {};
  Product mode{uint8_t(shape), opcode.has("satfinite"), opcode.groups[1], *result, *factors,
               *addend};
  return Form{multiply, std::vector(4, Slot::u32), bits_as<uint32_t>(mode), Role::exchange};
}

}  // namespace

MaybeForm fragment_form(const Opcode& opcode) {
  if (opcode.name != "wmma") return {};
  for (const Shape& shape : SHAPES) {
    if (!opcode.has(shape.name)) continue;
    MaybeForm form =
        opcode.has("mma") ? product_form(opcode, &shape - SHAPES) : transfer_form(opcode, shape);
    if (form) form->waits_for = Form::whole_warp;
    return form;
  }
  return {};
}

}  // namespace cudasim
