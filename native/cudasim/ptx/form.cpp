#include "ptx/form.h"

namespace cudasim {

int bits_of(std::string_view type) {
  constexpr std::pair<std::string_view, int> OTHERS[] = {
      {"pred", 1}, {"bf16", 16}, {"bf16x2", 32}, {"f16x2", 32},  {"tf32", 32},
      {"e4m3", 8}, {"e5m2", 8},  {"e4m3x2", 16}, {"e5m2x2", 16},
  };
  for (auto [name, bits] : OTHERS)
    if (type == name) return bits;
  if (type.size() < 2 || !strchr("busf", type[0])) return 0;
  int bits = 0;
  for (char digit : type.substr(1)) {
    if (digit < '0' || digit > '9') return 0;
    bits = bits * 10 + digit - '0';
  }
  return bits;
}

Opcode::Opcode(std::string_view spelling, std::vector<uint8_t> groups) : groups(std::move(groups)) {
  size_t dot = spelling.find('.');
  name = spelling.substr(0, dot);
  while (dot != spelling.npos) {
    spelling.remove_prefix(dot + 1);
    dot = spelling.find('.');
    modifiers.push_back(spelling.substr(0, dot));
    if (bits_of(modifiers.back())) types.push_back(modifiers.back());
  }
}

int Opcode::which(std::initializer_list<std::string_view> choices) const {
  auto found = std::find_if(choices.begin(), choices.end(), [&](auto one) { return has(one); });
  return found == choices.end() ? -1 : found - choices.begin();
}

Space Opcode::space() const {
  if (has("shared") || has("shared::cta")) return Space::shared;
  if (has("param") || has("param::entry") || has("param::func")) return Space::param;
  if (has("local")) return Space::local;
  return has("global") ? Space::global : has("const") ? Space::constant : Space::generic;
}

Rounding Opcode::rounding() const {
  if (has("rz") || has("rzi")) return Rounding::zero;
  if (has("rm") || has("rmi")) return Rounding::down;
  if (has("rp") || has("rpi")) return Rounding::up;
  return has("rna") ? Rounding::nearest_away : Rounding::nearest;
}

}  // namespace cudasim
