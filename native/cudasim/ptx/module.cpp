#include "ptx/module.h"

#include <dlfcn.h>

#include <algorithm>
#include <new>

#include "device/memory.h"
#include "device/status.h"
#include "ptx/cache.h"
#include "ptx/lexer.h"

namespace cudasim {
namespace {

constexpr size_t SAMPLED_BYTES = 4096;

bool is_any(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::string_view function_name(Lexer lexer) {
  if (lexer.accept('(')) {  // its results
    do read_declaration(lexer);
    while (lexer.accept(','));
    lexer.expect(')');
  }
  return lexer.word();
}

// A number, or an address: `name`, `generic(name)+4`, or one byte of either, as in `0xff00(name)`.
uint64_t read_initial_value(Lexer& lexer, Module& module, std::string_view type) {
  if (lexer.at_number()) {
    Number number = lexer.number();
    if (!lexer.accept('('))
      return type == ".f32" ? number.as_float() : type == ".f64" ? number.as_double() : number.bits;
    uint64_t whole = read_initial_value(lexer, module, ".u64");
    lexer.expect(')');
    return (whole & number.bits) >> __builtin_ctzll(number.bits);
  }
  std::string_view name = lexer.word();
  if (name == "generic" && lexer.accept('(')) {
    name = lexer.word();
    lexer.expect(')');
  }
  return module.address_of(std::string(name)) + (lexer.accept('+') ? lexer.number().bits : 0);
}

void read_initializer(Lexer& lexer, Module& module, std::string_view type, char* data, char* end) {
  for (uint32_t bytes = std::min(bytes_of_type(type), 8u); !lexer.accept(';');) {
    if (lexer.accept('{') || lexer.accept('}') || lexer.accept(',')) continue;
    if (data + bytes > end) lexer.fail();
    uint64_t value = read_initial_value(lexer, module, type);
    data = std::copy_n(reinterpret_cast<char*>(&value), bytes, data);
  }
}

}  // namespace

Module::Module(const void* image, bool copies)
    : image_(image), linked_at_(copies ? nullptr : image) {
  if (!copies || !has_ptx()) return;
  text_.bytes = copy_ = text_.bytes;
  key_ = cache::key_of(copy_);
}

bool Module::has_ptx() {
  if (image_) text_ = ptx_in(image_);
  image_ = nullptr;
  return !text_.bytes.empty();
}

uint64_t Module::key() {
  if (key_ || !has_ptx()) return key_;
  // Forks share addresses. The ends tell apart what two of them have loaded there on their own.
  std::string_view all = text_.bytes;
  size_t sampled = std::min(all.size(), SAMPLED_BYTES);
  key_ = cache::key_of(all.substr(0, sampled), uint64_t(all.data()) + all.size());
  return key_ = cache::key_of(all.substr(all.size() - sampled), key_);
}

int Module::architecture() { return index().architecture; }

bool Module::has_lines() { return has_ptx() && index().has_lines; }

std::string Module::file_name(uint32_t number) {
  std::string text = definition(".file " + std::to_string(number));
  size_t start = text.find('"') + 1;
  return start ? text.substr(start, text.find('"', start) - start) : "";
}

const std::string& Module::library() {
  Dl_info found;
  if (!library_) library_ = linked_at_ && dladdr(linked_at_, &found) ? found.dli_fname : "";
  return *library_;
}

bool Module::is_torchs() {
  std::string_view name = library();
  name.remove_prefix(name.rfind('/') + 1);
  for (std::string_view start : {"libtorch_", "libc10", "libmagma", "libnccl"})
    if (name.substr(0, start.size()) == start) return true;
  return false;
}

// Each statement is packed by itself: a module has up to 32 MB of text, and a kernel needs little.
const Module::Index& Module::index() {
  if (const void* known = cache::find(key())) return *static_cast<const Index*>(known);
  During preparing(PREPARING);
  std::string text = text_.unpacked();
  Index found{0, false};
  for (Lexer lexer(text.c_str()); lexer.peek();) {
    Lexer start = lexer;
    std::string_view word = lexer.word(), name;
    if (word == ".target") found.architecture = atoi(lexer.word().data() + strlen("sm_"));
    if (word == ".file") {
      found.has_lines = true;
      std::string number = std::to_string(lexer.number().bits);
      keep(".file " + number, {lexer.position(), strcspn(lexer.position(), "\n")});
    }
    if (is_any(word, {".version", ".target", ".address_size", ".file"})) {
      lexer.skip_line();
      continue;
    }
    while (is_any(word, {".visible", ".extern", ".weak", ".common"})) word = lexer.word();
    bool is_variable = is_any(word, {".global", ".const", ".shared"});
    if (is_variable) name = read_declaration(lexer = start).name;
    if (is_any(word, {".entry", ".func"})) name = function_name(lexer);
    lexer.skip_statement(!is_variable);
    std::string_view statement(start.position(), lexer.position() - start.position());
    if (!name.empty() && (is_variable || statement.back() == '}')) keep(name, statement);
  }
  auto* kept = new (cache::allocate(sizeof found)) Index(found);
  cache::publish(key(), kept);
  return *kept;
}

void Module::keep(std::string_view name, std::string_view statement) {
  std::string packed = lz4_packed(statement);
  char* room = cache::allocate(sizeof(PackedText) + packed.size());
  char* bytes = room + sizeof(PackedText);
  packed.copy(bytes, packed.size());
  new (room) PackedText{PackedText::lz4, {bytes, packed.size()}, statement.size()};
  cache::publish(cache::key_of(name, key()), room);
}

std::string Module::definition(std::string_view name) {
  if (!has_ptx()) return {};
  index();
  const void* kept = cache::find(cache::key_of(name, key()));
  return kept ? static_cast<const PackedText*>(kept)->unpacked() : std::string();
}

uint64_t Module::address_of(const std::string& name, uint64_t bytes) {
  if (auto known = addresses_.find(name); known != addresses_.end()) return known->second;
  std::string text = device.runs_kernels ? definition(name) : "";
  Lexer lexer(text.c_str());
  Declaration variable;
  if (!text.empty() && text.back() == '}') return 0;  // a function, which only a call could use
  if (!text.empty()) bytes = (variable = read_declaration(lexer)).bytes;
  if (!bytes) throw Unsupported{"the external variable " + name};
  uint64_t address = allocate(bytes, true);
  if (!address) throw std::bad_alloc();
  addresses_[name] = address;
  Allocation& made = *allocation_around(address);
  made.fill(address, bytes, {"", 1});
  char* data = made.span_at(address).data;
  if (lexer.accept('=')) read_initializer(lexer, *this, variable.type, data, data + bytes);
  return address;
}

}  // namespace cudasim
