// Reads the tokens of PTX text, which ends in a zero byte.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace cudasim {

// PTX that this interpreter cannot run, with what it is.
struct Unsupported {
  std::string what;
};

struct Number {
  enum { integer, f32, f64 } kind;
  uint64_t bits;

  uint64_t as_float() const;
  uint64_t as_double() const;
};

class Lexer {
 public:
  explicit Lexer(const char* text) : at_(text) {}

  const char* position() const { return at_; }

  char peek() {
    for (;; at_++) {
      if (*at_ == '/') skip_comment();
      if (*at_ > ' ' || !*at_) return *at_;
    }
  }

  bool accept(char wanted) { return peek() == wanted && ++at_; }

  void expect(char wanted) {
    if (!accept(wanted)) fail();
  }

  // A name, a directive, or an opcode with its modifiers.
  std::string_view word() {
    peek();
    const char* start = at_;
    for (;; at_++) {
      if (at_[0] == ':' && at_[1] == ':') at_ += 2;
      if (!IN_WORD[uint8_t(*at_)]) break;
    }
    if (at_ == start) fail();
    return {start, size_t(at_ - start)};
  }

  std::string_view peek_word() { return Lexer(*this).word(); }
  bool at_number() { return peek() == '-' || (*at_ >= '0' && *at_ <= '9'); }
  Number number();
  void skip_line() { at_ += strcspn(at_, "\n"); }
  // Up to and with the next semicolon outside braces. With `or_block`, a block ends it too.
  void skip_statement(bool or_block = false);
  [[noreturn]] void fail();

 private:
  static constexpr std::array<bool, 256> IN_WORD = [] {
    std::array<bool, 256> table{};
    for (char c : std::string_view("_$%.0123456789")) table[c] = true;
    for (int letter = 0; letter < 26; letter++) table['a' + letter] = table['A' + letter] = true;
    return table;
  }();

  void skip_comment();  // stops on white space, or on a slash that starts none

  const char* at_;
};

enum class Space : uint8_t { generic, global, constant, shared, local, param };

// A variable or a parameter, up to its initializer.
struct Declaration {
  std::string_view name;
  Space space = Space::generic;  // that for a register
  std::string_view type;
  uint32_t alignment = 0;
  uint64_t bytes = 0;  // 0 for an array of no stated length
};

Declaration read_declaration(Lexer& lexer);
// 0 for a word that is no type.
uint32_t bytes_of_type(std::string_view type);

}  // namespace cudasim
