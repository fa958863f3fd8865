// How one spelling of an instruction is carried out. The interpreter's files supply the forms.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "device/formats.h"
#include "ptx/kernel.h"
#include "ptx/lexer.h"

namespace cudasim {

struct Opcode {
  std::string_view name;
  std::vector<std::string_view> modifiers;  // in order, with the types
  std::vector<std::string_view> types;
  std::vector<uint8_t> groups;  // how many values each operand has: 4 for {a, b, c, d}

  Opcode(std::string_view spelling, std::vector<uint8_t> groups);

  bool has(std::string_view modifier) const {
    return std::find(modifiers.begin(), modifiers.end(), modifier) != modifiers.end();
  }
  // The place in `choices` of the first that it has, or -1.
  int which(std::initializer_list<std::string_view> choices) const;
  std::string_view type(size_t number = 0) const {
    return number < types.size() ? types[number] : "";
  }
  Space space() const;
  Rounding rounding() const;
  bool releases() const { return which({"release", "acq_rel"}) >= 0; }
};

// 0 for a word that is no type.
int bits_of(std::string_view type);

// What a handler takes an operand for. The decoder fits registers and numbers to that.
enum class Slot : uint8_t { any, predicate, u32, s32, u64, f32, f64 };

struct Form {
  Handler run;
  std::vector<Slot> slots;  // for each operand
  uint32_t mode = 0;
  Role role = Role::compute;
  bool has_result = true;
  Strength strength = Strength::plain;
  bool releases = false;
  bool is_pure = false;          // as an Instruction is
  uint8_t parameter_bytes = 0;   // that it loads from a fixed place
  Space space = Space::generic;  // that its opcode names; the decoder fills it in

  // The decoder adds instructions for these, which concern float and double.
  bool flushes = false, saturates = false;
  Rounding rounding = Rounding::nearest;

  enum { nobody, last_operand, whole_warp, barrier } waits_for = nobody;
  Handler after_barrier = nullptr;  // sets its result
};
using MaybeForm = std::optional<Form>;

// Nothing for an instruction that the interpreter does not know.
MaybeForm form_of(const Opcode& opcode);

// Handlers for what the decoder adds.
namespace added {
extern const Handler truncate, zero_extend, sign_extend, add_wide, add_narrow;
extern const Handler flush, saturate, set_rounding;  // the last takes a Rounding for its mode
extern const Handler variable_address;               // of the variable that its mode numbers
extern const Handler unknown;                        // voids the call, and names its text
extern const Handler assertion_failure, print;       // on the addresses of their parameters
// Null for a name that is no special register.
Handler special_register(std::string_view name, uint32_t& mode, bool& wide);
}  // namespace added

}  // namespace cudasim
