// atom and red. Lanes take their turns from the lowest up.
#include "interpreter/access.h"
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

enum class Update : uint8_t { add, min, max, inc, dec, bit_and, bit_or, bit_xor, exch, cas };
enum class Kind : uint8_t { unsigned_integer, signed_integer, f32, f64, f16, bf16 };

struct Mode {
  Space space;
  Update update;
  Kind kind;
  uint8_t bytes;
};

template <class T> T arithmetic(Update update, T old, T value) {
  if (update == Update::add) return old + value;
  return update == Update::min ? std::min(old, value) : std::max(old, value);
}

uint64_t updated_halves(Mode mode, uint64_t old, uint64_t value) {
  Format format = mode.kind == Kind::f16 ? HALF : BFLOAT;
  uint64_t result = 0;
  for (int shift = 0; shift < mode.bytes * 8; shift += 16) {
    double sum = arithmetic(mode.update, widen(uint16_t(old >> shift), format),
                            widen(uint16_t(value >> shift), format));
    result |= uint64_t(narrow(sum, format)) << shift;
  }
  return result;
}

uint64_t updated(Mode mode, uint64_t old, uint64_t value, uint64_t replacement) {
  switch (mode.update) {
    case Update::inc: return old >= value ? 0 : old + 1;
    case Update::dec: return !old || old > value ? value : old - 1;
    case Update::bit_and: return old & value;
    case Update::bit_or: return old | value;
    case Update::bit_xor: return old ^ value;
    case Update::exch: return value;
    case Update::cas: return old == value ? replacement : old;
    default: break;
  }
  int unused_bits = 64 - 8 * mode.bytes;
  switch (mode.kind) {
    case Kind::unsigned_integer: return arithmetic(mode.update, old, value);
    case Kind::signed_integer:
      return arithmetic<int64_t>(mode.update, old << unused_bits, value << unused_bits) >>
             unused_bits;
    case Kind::f32:
      return bits_as<uint32_t>(
          arithmetic(mode.update, bits_as<float>(uint32_t(old)), bits_as<float>(uint32_t(value))));
    case Kind::f64:
      return bits_as<uint64_t>(
          arithmetic(mode.update, bits_as<double>(old), bits_as<double>(value)));
    default: return updated_halves(mode, old, value);
  }
}

void atomic(Warp& warp, const Instruction& in) {
  Mode mode = bits_as<Mode>(in.mode);
  const Operand* inputs = warp.of(in) + in.results;
  Accessor accessor(warp, mode.space, Access::atomic, mode.bytes);
  uint64_t used_bits = ~uint64_t(0) >> (64 - 8 * mode.bytes);
  bool has_changed = false;
  for (int lane : Lanes(warp.mask)) {
    uint64_t address = address_of(warp, inputs[0], in.offset, lane);
    uint32_t inside = mode.bytes;
    char* data = accessor.find(address, lane);
    if (!data && in.role == Role::swap) data = accessor.find_last_word(address, inside);
    if (!data) accessor.need(address, lane);
    uint64_t old = 0, replacement = mode.update == Update::cas ? warp.get(inputs[2], lane) : 0;
    memcpy(&old, data, mode.bytes);
    uint64_t now =
        updated(mode, old, warp.get(inputs[1], lane) & used_bits, replacement) & used_bits;
    if (inside < mode.bytes && (now ^ old) >> 8 * inside) accessor.need(address, lane);
    memcpy(data, &now, mode.bytes);
    has_changed |= now != old;
    if (in.results) warp.set(warp.of(in)[0], lane, old);
  }
  warp.polls += in.results && !has_changed;
}

}  // namespace

MaybeForm atomic_form(const Opcode& opcode) {
  bool has_result = opcode.name == "atom";
  int update = opcode.which({"add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"});
  std::string_view type = opcode.type();
  int bits = bits_of(type);
  if ((!has_result && opcode.name != "red") || update < 0 || bits < 16 || bits > 64) return {};
  if (opcode.which({"v2", "v4", "v8", "async"}) >= 0) return {};
  Kind kind = type[0] == 's' ? Kind::signed_integer : Kind::unsigned_integer;
  if (type[0] == 'f') kind = type == "f32" ? Kind::f32 : type == "f64" ? Kind::f64 : Kind::f16;
  if (type[1] == 'f') kind = Kind::bf16;
  Mode mode{opcode.space(), Update(update), kind, uint8_t(bits / 8)};
  Form form{atomic, std::vector(has_result + 2 + (mode.update == Update::cas), slot_for(type)),
            bits_as<uint32_t>(mode), Role::effect};
  if (opcode.has("L2::cache_hint")) form.slots.push_back(Slot::any);
  if (mode.update == Update::cas) form.role = Role::swap;
  form.has_result = has_result;
  return form;
}

}  // namespace cudasim
