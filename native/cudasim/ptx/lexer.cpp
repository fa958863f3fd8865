#include "ptx/lexer.h"

#include <algorithm>
#include <cstdlib>

#include "device/formats.h"

namespace cudasim {

uint64_t Number::as_float() const {
  if (kind == f32) return bits;
  return bits_as<uint32_t>(kind == f64 ? float(bits_as<double>(bits)) : float(int64_t(bits)));
}

uint64_t Number::as_double() const {
  if (kind == f64) return bits;
  return bits_as<uint64_t>(kind == f32 ? double(bits_as<float>(uint32_t(bits))) : int64_t(bits));
}

void Lexer::skip_comment() {
  while (at_[0] == '/' && at_[1] == '*') {
    const char* end = strstr(at_ + 2, "*/");
    at_ = end ? end + 2 : at_ + strlen(at_);
  }
  if (at_[0] == '/' && at_[1] == '/') skip_line();
}

Number Lexer::number() {
  bool negative = accept('-');
  if (!at_number()) fail();
  char *end, base = at_[0] == '0' ? at_[1] | 0x20 : 0;
  Number number{Number::integer, 0};
  if (base == 'f' || base == 'd') {
    number = {base == 'f' ? Number::f32 : Number::f64, strtoull(at_ + 2, &end, 16)};
  } else {
    number.bits = base == 'b' ? strtoull(at_ + 2, &end, 2) : strtoull(at_, &end, 0);
    if (*end == '.' || (*end | 0x20) == 'e')
      number = {Number::f64, bits_as<uint64_t>(strtod(at_, &end))};
  }
  at_ = end + (*end == 'U');
  if (negative && number.kind == Number::integer)
    number.bits = -number.bits;
  else if (negative)
    number.bits ^= uint64_t(1) << (number.kind == Number::f32 ? 31 : 63);
  return number;
}

void Lexer::skip_statement(bool or_block) {
  for (int depth = 0;;) {
    at_ += strcspn(at_, depth ? "{}/\"" : "{};/\"");
    char found = *at_;
    if (!found) fail();
    if (found == '/' && (at_[1] == '/' || at_[1] == '*')) {
      skip_comment();
      continue;
    }
    at_++;
    if (found == '"') {
      at_ += strcspn(at_, "\"\n");
      at_ += *at_ != 0;
    }
    depth += (found == '{') - (found == '}');
    if (found == ';' || (found == '}' && or_block && !depth)) return;
  }
}

void Lexer::fail() {
  throw Unsupported{"the text `" + std::string(at_, std::min(strcspn(at_, "\n"), size_t(30))) +
                    "`"};
}

uint32_t bytes_of_type(std::string_view type) {
  if (type == ".pred") return 1;
  size_t digits = type.substr(0, 3) == ".bf" ? 3 : 2;
  if (type.size() <= digits || !strchr("busf", type[1]) || !isdigit(type[digits])) return 0;
  return atoi(type.data() + digits) / 8 * (type.substr(type.size() - 2) == "x2" ? 2 : 1);
}

Declaration read_declaration(Lexer& lexer) {
  constexpr std::pair<std::string_view, Space> SPACES[] = {
      {".global", Space::global}, {".const", Space::constant}, {".shared", Space::shared},
      {".local", Space::local},   {".param", Space::param},
  };
  Declaration found;
  uint32_t width = 1;
  bool of_pointee = false;  // after .ptr, words describe what is pointed to
  while (lexer.peek() == '.') {
    std::string_view word = lexer.word();
    of_pointee |= word.substr(0, 4) == ".ptr";
    if (lexer.at_number()) {
      uint32_t alignment = lexer.number().bits;
      if (!of_pointee) found.alignment = alignment;
    } else if (word == ".attribute") {
      lexer.expect('(');
      lexer.word();
      lexer.expect(')');
    } else if (word == ".v2" || word == ".v4") {
      width = word[2] - '0';
    } else if (bytes_of_type(word)) {
      found.type = word;
    }
    for (auto [name, space] : SPACES)
      if (word == name && !of_pointee) found.space = space;
  }
  found.bytes = bytes_of_type(found.type) * width;
  if (!found.bytes || (width > 1 && found.space == Space::generic)) lexer.fail();
  found.name = lexer.word();
  if (!found.alignment) found.alignment = found.bytes;
  while (lexer.accept('[')) {
    found.bytes *= lexer.at_number() ? lexer.number().bits : 0;
    lexer.expect(']');
  }
  return found;
}

}  // namespace cudasim
