// Loads and stores. Their mode is the Space.
#include "interpreter/access.h"
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

template <class T> T read_at(const char* data) {
  T value;
  memcpy(&value, data, sizeof value);
  return value;
}

template <class Lane, class T>
void broadcast(Warp& warp, const Instruction& in, Operand result, T value) {
  alignas(32) Lane values[WARP];
  std::fill_n(values, WARP, Lane(value));
  write(warp, in, result, values);
}

template <class T> void broadcast_each(Warp& warp, const Instruction& in, const char* data) {
  const Operand* results = warp.of(in);
  for (int number = 0; number < in.results; number++) {
    T value = read_at<T>(data + number * sizeof(T));
    if (results[number] & WIDE)
      broadcast<uint64_t>(warp, in, results[number], value);
    else
      broadcast<uint32_t>(warp, in, results[number], value);
  }
}

template <class T, class Lane>
void gather(const char* const* sources, int number, Mask mask, Lane* place) {
  for (int lane : Lanes(mask)) place[lane] = Lane(read_at<T>(sources[lane] + number * sizeof(T)));
}

template <class T, class Lane> void gather(const char* data, const Offsets& offsets, Lane* place) {
  if (offsets.mask == ALL_LANES) {
#pragma GCC unroll 8
    for (int lane = 0; lane < WARP; lane++) place[lane] = Lane(read_at<T>(data + offsets.of[lane]));
  } else {
    for (int lane : Lanes(offsets.mask)) place[lane] = Lane(read_at<T>(data + offsets.of[lane]));
  }
}

template <class T> void load_by_lanes(Warp& warp, const Instruction& in, Accessor& accessor) {
  const Operand* operands = warp.of(in);
  Operand base = operands[in.results];
  const char* sources[WARP];
  for (int lane : Lanes(warp.mask)) {
    uint64_t address = address_of(warp, base, in.offset, lane);
    if ((sources[lane] = accessor.find(address, lane))) continue;
    uint32_t inside;
    if (in.mode & OF_SWAPPED_WORD && (sources[lane] = accessor.find_last_word(address, inside)))
      continue;
    static const char nothing[MAX_ACCESS_BYTES] = {};
    sources[lane] = nothing;
    note_bad_load(warp, in, lane,
                  warp.has_bad_load ? "" : "invalid " + accessor.described(address));
  }
  for (int number = 0; number < in.results; number++) {
    Operand result = operands[number];
    if (result & WIDE)
      gather<T>(sources, number, warp.mask, warp.lanes<uint64_t>(result));
    else
      gather<T>(sources, number, warp.mask, warp.lanes<uint32_t>(result));
  }
}

template <class T> void load(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  Accessor accessor(warp, in, Space(uint8_t(in.mode)), Access::read, sizeof(T) * in.results);
  Offsets offsets;
  if (!accessor.find_all(operands[in.results], in.offset, offsets))
    return load_by_lanes<T>(warp, in, accessor);
  const char* data = accessor.read_all(offsets);
  for (int number = 0; number < in.results; number++, data += sizeof(T)) {
    Operand result = operands[number];
    if (result & WIDE)
      gather<T>(data, offsets, warp.lanes<uint64_t>(result));
    else
      gather<T>(data, offsets, warp.lanes<uint32_t>(result));
  }
}

template <class T> void load_fixed_parameter(Warp& warp, const Instruction& in) {
  std::string_view parameters = warp.launch->parameters;
  uint32_t offset = in.offset - PARAM_WINDOW;
  if (offset + sizeof(T) * in.results > parameters.size()) return load<T>(warp, in);
  broadcast_each<T>(warp, in, parameters.data() + offset);
}

template <class T> void poll(Warp& warp, const Instruction& in) {
  warp.polls++;
  warp.launch->order.acquire();
  load<T>(warp, in);
}

template <class T> void store(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  int count = in.inputs - 1;
  if (in.releases) warp.launch->order.release();
  if (in.strength != Strength::plain) warp.launch->order.release_reads();
  Accessor accessor(warp, in, Space(in.mode), Access::write, sizeof(T) * count);
  alignas(32) T values[WARP * MAX_ACCESS_BYTES / sizeof(uint64_t)];
  for (int number = 0; number < count; number++) {
    const Held<T>* given = warp.lanes<Held<T>>(operands[1 + number]);
    if (count == 1)
      std::copy_n(given, WARP, values);
    else
      for (int lane : Lanes(warp.mask)) values[lane * count + number] = given[lane];
  }
  if (Offsets offsets; accessor.find_all(operands[0], in.offset, offsets))
    accessor.write_all(offsets, reinterpret_cast<char*>(values));
  else
    for (int lane : Lanes(warp.mask))
      accessor.write(address_of(warp, operands[0], in.offset, lane), lane, values + lane * count);
  warp.polls = 0;
}

template <uint64_t window> void is_in_window(Warp& warp, const Instruction& in) {
  Input<uint64_t> address(warp, warp.of(in)[1]);
  warp.set_predicate(warp.of(in)[0], lanes_where([&](int lane) {
                       return window ? address[lane] - window < WINDOW_BYTES
                                     : address[lane] >> 32 != 0;
                     }));
}

// Floating types move as bits.
std::string_view as_integer(std::string_view type) {
  if (!type.empty() && type[0] == 's') return type;
  return bits_of(type) == 8    ? "u8"
         : bits_of(type) == 16 ? "u16"
         : bits_of(type) == 32 ? "u32"
         : bits_of(type) == 64 ? "u64"
                               : "";
}

}  // namespace

MaybeForm memory_form(const Opcode& opcode) {
  if (opcode.name == "isspacep") {
    Handler tests[] = {is_in_window<0>, is_in_window<SHARED_WINDOW>, is_in_window<LOCAL_WINDOW>};
    int which = opcode.which({"global", "shared", "local"});
    return which < 0 ? MaybeForm() : Form{tests[which], {Slot::predicate, Slot::u64}};
  }
  bool stores = opcode.name == "st";
  if ((!stores && opcode.name != "ld" && opcode.name != "ldu") || opcode.groups.size() < 2)
    return {};
  if (opcode.which({"async", "bulk"}) >= 0 || __builtin_popcount(opcode.groups[stores]) != 1 ||
      opcode.groups[stores] > 8)
    return {};
  return for_integer<true>(as_integer(opcode.type()), [&](auto zero) -> MaybeForm {
    using T = decltype(zero);
    Form form{load<T>, std::vector(opcode.groups.size(), Slot::any), uint32_t(opcode.space()),
              Role::load};
    if (opcode.has("fixed") && opcode.space() == Space::param) {
      form.run = load_fixed_parameter<T>;
      form.parameter_bytes = sizeof(T) * opcode.groups[0];
    }
    form.releases = opcode.releases();
    if (opcode.which({"volatile", "cv"}) >= 0) form.strength = Strength::is_volatile;
    if (opcode.which({"relaxed", "acquire", "release"}) >= 0) form.strength = Strength::atomic;
    if (form.strength != Strength::plain) form.run = poll<T>;
    if (!stores) return form;
    form.run = store<std::make_unsigned_t<T>>;
    form.slots[1] = slot_for(opcode.type());
    form.role = Role::effect;
    form.has_result = false;
    return form;
  });
}

}  // namespace cudasim
