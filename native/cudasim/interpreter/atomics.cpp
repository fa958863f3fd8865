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
  uint8_t bytes : 4, count : 4;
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

// The aligned word around an allocation's last bytes, of which only those may change.
uint64_t swap_last_word(Warp& warp, const Instruction& in, Accessor& accessor, int lane) {
  const Operand* inputs = warp.of(in) + in.results;
  uint64_t address = address_of(warp, inputs[0], in.offset, lane);
  uint32_t inside, old, now = warp.get(inputs[2], lane);
  char* data = accessor.find_last_word(address, inside);
  if (!data) accessor.refuse(address, lane);
  memcpy(&old, data, sizeof old);
  if (old != uint32_t(warp.get(inputs[1], lane))) return old;
  if ((now ^ old) >> 8 * inside) accessor.refuse(address, lane);
  memcpy(data, &now, sizeof now);
  if (!warp.has_twin) allocation_around(address)->define(address, inside);
  return old;
}

// A vector is that many atomics, one after another.
void atomic(Warp& warp, const Instruction& in) {
  Mode mode = bits_as<Mode>(in.mode);
  const Operand* inputs = warp.of(in) + in.results;
  Order& order = warp.launch->order;
  in.releases ? order.release() : order.release_reads();
  if (in.results) order.acquire();
  auto address = [&](int lane, int number) {
    return address_of(warp, inputs[0], in.offset + number * mode.bytes, lane);
  };
  // Whether anything undefined is met has to be known before the first lane writes.
  Accessor whole(warp, in, mode.space, Access::atomic, mode.bytes * mode.count);
  for (int lane : Lanes(warp.mask)) whole.find(address(lane, 0), lane);

  Accessor accessor(warp, in, mode.space, Access::atomic, mode.bytes);
  uint64_t used_bits = ~uint64_t(0) >> (64 - 8 * mode.bytes);
  bool has_changed = false;
  for (int lane : Lanes(warp.mask))
    for (int number = 0; number < mode.count; number++) {
      uint64_t old = 0;
      if (const char* data = accessor.find(address(lane, number), lane)) {
        memcpy(&old, data, mode.bytes);
        uint64_t replacement = mode.update == Update::cas ? warp.get(inputs[2], lane) : 0;
        uint64_t value = warp.get(inputs[1 + number], lane) & used_bits;
        uint64_t now = updated(mode, old, value, replacement) & used_bits;
        accessor.write(address(lane, number), lane, &now);
        has_changed |= now != old;
      } else if (in.role == Role::swap) {
        old = swap_last_word(warp, in, accessor, lane);
      } else {
        accessor.refuse(address(lane, number), lane);
      }
      if (in.results) warp.set(warp.of(in)[number], lane, old);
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
  if (opcode.has("async")) return {};
  Kind kind = type[0] == 's' ? Kind::signed_integer : Kind::unsigned_integer;
  if (type[0] == 'f') kind = type == "f32" ? Kind::f32 : type == "f64" ? Kind::f64 : Kind::f16;
  if (type[1] == 'f') kind = Kind::bf16;
  Mode mode{opcode.space(), Update(update), kind, uint8_t(bits / 8),
            uint8_t(1 << (opcode.which({"v2", "v4", "v8"}) + 1))};
  Form form{atomic, std::vector(has_result + 2 + (mode.update == Update::cas), slot_for(type)),
            bits_as<uint32_t>(mode), Role::effect};
  if (opcode.has("L2::cache_hint")) form.slots.push_back(Slot::any);
  if (mode.update == Update::cas) form.role = Role::swap;
  form.has_result = has_result;
  form.strength = Strength::atomic;
  form.releases = opcode.releases();
  return form;
}

}  // namespace cudasim
