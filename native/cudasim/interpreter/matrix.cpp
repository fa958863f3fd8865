// Matrices that are spread over a warp: mma, ldmatrix, stmatrix and movmatrix.
//
// Each four lanes hold one row of an 8-row tile, in one register each. A larger matrix is tiles.
#include "interpreter/access.h"
#include "interpreter/elements.h"
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

constexpr int MAX_DEPTH = 32;

struct Mode {
  Element result, a, b;
  bool saturates;
};

// Reads the tile in `operand` into `rows`, from column `first` on.
void read_tile(const Warp& warp, Operand operand, Element element, double (*rows)[MAX_DEPTH],
               int first) {
  int each = 32 / bits_in(element);
  for (int lane = 0; lane < WARP; lane++)
    for (int number = 0; number < each; number++)
      rows[lane / 4][first + lane % 4 * each + number] =
          value_in(warp.get(operand, lane), number, element);
}

// Of shape m16n8. The tiles of A go down first, and those of B hold its columns.
void multiply(Warp& warp, const Instruction& in) {
  Mode mode = bits_as<Mode>(in.mode);
  int steps = (in.inputs - in.results) / 3, step_depth = 4 * 32 / bits_in(mode.a);
  const Operand *d = warp.of(in), *a = d + in.results, *b = a + 2 * steps, *c = b + steps;
  double left[16][MAX_DEPTH], right[8][MAX_DEPTH];
  for (int step = 0; step < steps; step++) {
    read_tile(warp, a[2 * step], mode.a, left, step * step_depth);
    read_tile(warp, a[2 * step + 1], mode.a, left + 8, step * step_depth);
    read_tile(warp, b[step], mode.b, right, step * step_depth);
  }
  int each = 4 / in.results;
  for (int lane : Lanes(warp.mask)) {
    uint32_t words[4] = {};
    for (int number = 0; number < 4; number++) {
      const double *row = left[lane / 4 + 8 * (number / 2)],
                   *column = right[lane % 4 * 2 + number % 2];
      double sum = value_in(warp.get(c[number / each], lane), number % each, mode.result);
      for (int k = 0; k < steps * step_depth; k++) sum += row[k] * column[k];
      words[number / each] |= bits_for(sum, mode.result, mode.saturates) << 16 * (number % each);
    }
    for (int number = 0; number < in.results; number++) warp.set(d[number], lane, words[number]);
  }
  spend(100);  // it takes about as long as that many others
}

// Of shape m8n8k4, where a lane has one element of A and of B, and two of C.
void multiply_doubles(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  const double *a = warp.lanes<double>(operands[2]), *b = warp.lanes<double>(operands[3]);
  alignas(32) double sums[2][WARP];
  for (int half : {0, 1})
    for (int lane = 0; lane < WARP; lane++) {
      double& sum = sums[half][lane] = warp.lanes<double>(operands[4 + half])[lane];
      for (int k = 0; k < 4; k++)
        sum = std::fma(a[lane / 4 * 4 + k], b[(lane % 4 * 2 + half) * 4 + k], sum);
    }
  for (int half : {0, 1}) write(warp, in, operands[half], sums[half]);
}

using Tile = uint16_t[8][8];

uint16_t& cell(Tile& tile, int lane, int half, bool transposed) {
  int row = lane / 4, column = lane % 4 * 2 + half;
  return transposed ? tile[column][row] : tile[row][column];
}

void spread(Tile& tile, Warp& warp, Operand result, bool transposed) {
  for (int lane : Lanes(warp.mask))
    warp.set(result, lane,
             cell(tile, lane, 0, transposed) | uint32_t(cell(tile, lane, 1, transposed)) << 16);
}

void collect(Tile& tile, const Warp& warp, Operand input, bool transposed) {
  for (int lane = 0; lane < WARP; lane++)
    for (int half : {0, 1}) cell(tile, lane, half, transposed) = warp.get(input, lane) >> 16 * half;
}

// Eight lanes give the addresses of each tile's rows. The mode says whether it is transposed.
void load_tiles(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  Accessor accessor(warp, in, Space::shared, Access::read, sizeof(Tile) / 8);
  Tile tiles[4] = {};
  for (int lane = 0; lane < 8 * in.results; lane++) {
    uint64_t address = address_of(warp, operands[in.results], in.offset, lane);
    memcpy(tiles[lane / 8][lane % 8], accessor.read(address, lane), sizeof(Tile) / 8);
  }
  for (int number = 0; number < in.results; number++)
    spread(tiles[number], warp, operands[number], in.mode);
  warp.meet();
}

void store_tiles(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  Accessor accessor(warp, in, Space::shared, Access::write, sizeof(Tile) / 8);
  for (int number = 0; number < in.inputs - 1; number++) {
    Tile tile;
    collect(tile, warp, operands[1 + number], in.mode);
    for (int row = 0, lane = 8 * number; row < 8; row++, lane++)
      accessor.write(address_of(warp, operands[0], in.offset, lane), lane, tile[row]);
  }
  warp.meet();
}

void transpose(Warp& warp, const Instruction& in) {
  Tile tile;
  collect(tile, warp, warp.of(in)[1], false);
  spread(tile, warp, warp.of(in)[0], true);
}

MaybeForm multiplication_form(const Opcode& opcode) {
  const std::vector<uint8_t>& groups = opcode.groups;
  if (opcode.has("m8n8k4") && opcode.type() == "f64" && groups == std::vector<uint8_t>{2, 1, 1, 2})
    return Form{multiply_doubles, std::vector(4, Slot::f64), 0, Role::exchange};
  bool is_dense = opcode.modifiers[0] == "sync" &&
                  opcode.which({"m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32"}) >= 0;
  if (!is_dense || opcode.types.size() != 4 || opcode.type(0) != opcode.type(3)) return {};
  if (groups.size() != 4 || groups[2] > 2 || groups[1] != 2 * groups[2] || groups[0] != groups[3])
    return {};
  Element elements[3];
  for (int number = 0; number < 3; number++) {
    std::optional<Element> found = element_named(opcode.type(number));
    if (!found) return {};
    elements[number] = *found;
  }
  if (groups[0] != bits_in(elements[0]) / 8) return {};
  Mode mode{elements[0], elements[1], elements[2], opcode.has("satfinite")};
  return Form{multiply, std::vector(4, Slot::u32), bits_as<uint32_t>(mode), Role::exchange};
}

}  // namespace

MaybeForm matrix_form(const Opcode& opcode) {
  MaybeForm form;
  uint32_t transposed = opcode.has("trans");
  if (opcode.name == "mma" && !opcode.modifiers.empty()) form = multiplication_form(opcode);
  if (opcode.has("m8n8") && opcode.groups.size() == 2 &&
      std::max(opcode.groups[0], opcode.groups[1]) <= 4) {
    if (opcode.name == "ldmatrix")
      form = Form{load_tiles, {Slot::u32, Slot::any}, transposed, Role::load};
    if (opcode.name == "stmatrix")
      form = Form{store_tiles, {Slot::any, Slot::u32}, transposed, Role::effect, false};
    if (opcode.name == "movmatrix")
      form = Form{transpose, {Slot::u32, Slot::u32}, 0, Role::exchange};
  }
  if (form) form->waits_for = Form::whole_warp;
  return form;
}

}  // namespace cudasim
