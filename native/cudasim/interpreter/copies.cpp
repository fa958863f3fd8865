// cp.async. A copy lands as late as it may, so that a kernel which does not wait for it shows.
#include "interpreter/access.h"
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

// The mode says whether a fourth operand limits what is read. The rest is filled with zeros.
void start_copy(Warp& warp, const Instruction& in) {
  const Operand* operands = warp.of(in);
  uint32_t bytes = std::min<uint32_t>(warp.get(operands[2], warp.first_lane()), sizeof Copy::data);
  Accessor from(warp, in, Space::global, Access::read, bytes),
      bytewise(warp, in, Space::global, Access::read, 1);
  Copy started[WARP];
  for (int lane : Lanes(warp.mask)) {
    uint32_t copied = bytes;
    if (in.mode && (operands[3] & PREDICATE))
      copied = warp.predicate(operands[3]) >> lane & 1 ? 0 : bytes;
    else if (in.mode)
      copied = std::min<uint32_t>(bytes, warp.get(operands[3], lane));
    uint32_t target = address_of(warp, operands[0], in.offset, lane);
    Copy& copy = started[lane] = {&in, target, uint8_t(lane), uint8_t(bytes), 0, {}};
    uint64_t source = warp.get(operands[1], lane);
    if (copied == bytes) memcpy(copy.data, from.read(source, lane), bytes);
    for (uint32_t byte = 0; copied < bytes && byte < copied; byte++)
      copy.data[byte] = *bytewise.read(source + byte, lane);
  }
  // Only now, since a read may give the warp a twin, which starts with its earlier copies.
  for (int lane : Lanes(warp.mask)) warp.copies.push_back(started[lane]);
}

void commit(Warp& warp, const Instruction&) {
  for (Copy& copy : warp.copies) copy.age += copy.age < UINT8_MAX && warp.mask >> copy.lane & 1;
}

// All groups land but the newest few. Without that number, what is not committed lands too.
void wait(Warp& warp, const Instruction& in) {
  int newest = in.inputs ? warp.get(warp.of(in)[0], warp.first_lane()) : -1;
  auto lands = [&](const Copy& copy) {
    if (copy.age <= newest || !(warp.mask >> copy.lane & 1)) return false;
    Accessor(warp, *copy.in, Space::shared, Access::write, copy.bytes)
        .write(copy.address, copy.lane, copy.data);
    return true;
  };
  warp.copies.erase(std::remove_if(warp.copies.begin(), warp.copies.end(), lands),
                    warp.copies.end());
}

}  // namespace

MaybeForm copy_form(const Opcode& opcode) {
  if (opcode.name != "cp" || !opcode.has("async") || opcode.has("bulk") || opcode.has("mbarrier"))
    return {};
  std::vector slots(opcode.groups.size(), Slot::any);
  if (int which = opcode.which({"commit_group", "wait_group", "wait_all"}); which >= 0)
    return Form{which ? wait : commit, slots, 0, Role::compute, false};
  size_t hints = opcode.has("L2::cache_hint");
  if (slots.size() < 3 + hints) return {};
  return Form{start_copy, slots, slots.size() > 3 + hints, Role::copy, false};
}

}  // namespace cudasim
