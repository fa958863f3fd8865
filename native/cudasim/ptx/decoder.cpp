// Reads a kernel's header, scopes, branches and calls. ptx/statement.cpp has the other
// instructions.
#include "ptx/decoder.h"

#include "device/status.h"
#include "ptx/cache.h"
#include "ptx/places.h"
#include "ptx/statement.h"

namespace cudasim {
namespace {

using std::string_view;

// Enough for a special function that reflects its argument and calls itself.
constexpr int MAX_RECURSION = 2;

bool starts_with(string_view text, string_view start) {
  return text.substr(0, start.size()) == start;
}

template <class Read> void read_list(Lexer& lexer, Read read) {
  if (!lexer.accept('(') || lexer.accept(')')) return;
  do read();
  while (lexer.accept(','));
  lexer.expect(')');
}

class Decoder {
 public:
  explicit Decoder(Module& module)
      : module_(module),
        names_(draft_, module),
        statements_(draft_, names_),
        places_(draft_, module) {}

  const Kernel* read_kernel(const std::string& text, string_view name) {
    Lexer lexer(text.c_str());
    while (lexer.word() != name) continue;
    draft_.facts.max_threads = MAX_THREADS;
    draft_.facts.coverage_key = cache::key_of(name, text.size());
    read_list(lexer, [&] { names_.declare_kernel_parameter(read_declaration(lexer)); });
    read_directives(lexer);
    draft_.open_block(true);
    read_body(lexer);
    statements_.finish();
    return draft_.finish();
  }

 private:
  struct Jump {
    uint32_t block;
    string_view label;  // empty for a return
  };

  void read_directives(Lexer& lexer) {
    while (lexer.peek() == '.') {
      string_view word = lexer.word();
      if (word == ".pragma") lexer.skip_statement();
      uint32_t sizes[3] = {1, 1, 1};
      for (int axis = 0; axis < 3 && lexer.at_number(); axis++) {
        sizes[axis] = lexer.number().bits;
        lexer.accept(',');
      }
      Dim3 block{sizes[0], sizes[1], sizes[2]};
      if (word == ".maxntid" || word == ".reqntid") draft_.facts.max_threads = block.count();
      if (word == ".reqntid") draft_.facts.required_block = block;
      if (word == ".reqnctapercluster" && block.count() > 1)
        throw Unsupported{"clusters of blocks"};
    }
  }

  // What follows runs once the function has returned.
  void read_body(Lexer& lexer) {
    lexer.expect('{');
    std::vector<Jump> returns = read_scope(lexer);
    uint32_t end = draft_.open_block();
    for (const Jump& jump : returns) {
      if (!jump.label.empty()) throw Unsupported{"the label " + std::string(jump.label)};
      aim(jump, end);
    }
  }

  // Returns the jumps that leave it.
  std::vector<Jump> read_scope(Lexer& lexer) {
    Names::Mark mark = names_.enter(false);
    std::unordered_map<string_view, uint32_t> labels;
    std::vector<Jump> jumps, leaving;
    while (!lexer.accept('}')) {
      if (lexer.accept('{')) {
        std::vector<Jump> inner = read_scope(lexer);
        jumps.insert(jumps.end(), inner.begin(), inner.end());
      } else if (lexer.peek() == '.') {
        read_directive(lexer);
      } else if (!lexer.accept(';')) {
        Operand guard = read_guard(lexer);
        string_view word = lexer.word();
        if (lexer.accept(':'))
          labels[word] = draft_.open_block();
        else
          read_instruction(word, guard, lexer, jumps);
      }
    }
    for (const Jump& jump : jumps) {
      if (auto label = labels.find(jump.label); label != labels.end())
        aim(jump, label->second);
      else
        leaving.push_back(jump);
    }
    names_.leave(mark);
    return leaving;
  }

  void read_directive(Lexer& lexer) {
    string_view word = lexer.peek_word();
    if (word == ".loc") return places_.read(lexer);
    if (word == ".file") return lexer.skip_line();
    if (starts_with(word, ".reg")) return names_.declare_registers(lexer);
    if (word == ".local" || word == ".shared" || word == ".param" || word == ".global" ||
        word == ".const")
      names_.declare_variable(read_declaration(lexer));
    lexer.skip_statement();
  }

  Operand read_guard(Lexer& lexer) {
    if (!lexer.accept('@')) return 0;
    bool negated = lexer.accept('!');
    Value value;
    if (!names_.find(lexer.word(), value) || !(value.operand & PREDICATE)) lexer.fail();
    return value.operand | (negated ? NEGATED : 0);
  }

  void read_instruction(string_view opcode, Operand guard, Lexer& lexer, std::vector<Jump>& jumps) {
    string_view name = opcode.substr(0, opcode.find('.'));
    if (name == "call") return statements_.guarded(guard, [&] { read_call(lexer); });
    if (name != "bra" && name != "ret" && name != "exit")
      return statements_.read(opcode, guard, lexer);
    if (name != "exit")
      jumps.push_back({uint32_t(draft_.blocks.size() - 1), name == "bra" ? lexer.word() : ""});
    lexer.expect(';');
    draft_.blocks.back().condition = guard;
    if (guard) draft_.blocks.back().place = draft_.place;
    draft_.open_block(!guard);
  }

  void aim(const Jump& jump, uint32_t target) {
    Block& block = draft_.blocks[jump.block];
    (block.condition ? block.taken : block.next) = target;
  }

  void read_call(Lexer& lexer) {
    std::vector<Value> results, arguments;
    auto read_values = [&](std::vector<Value>& values) {
      read_list(lexer, [&] {
        if (!names_.find(lexer.word(), values.emplace_back()) ||
            values.back().kind != Value::number)
          throw Unsupported{"a call with arguments in registers"};
      });
      lexer.accept(',');
    };
    read_values(results);
    std::string name(lexer.word());
    lexer.accept(',');
    read_values(arguments);
    lexer.skip_statement();

    if (name == "__assertfail") return call_built_in(added::assertion_failure, arguments);
    if (name == "vprintf") return call_built_in(added::print, arguments);
    auto [known, is_new] = functions_.try_emplace(name);
    if (is_new) known->second = module_.definition(name);
    if (known->second.empty())
      return statements_.emit_unknown(name[0] == '%' ? "call through a pointer" : "call " + name,
                                      0);
    if (std::count(callers_.begin(), callers_.end(), name) == MAX_RECURSION)
      return statements_.emit_unknown("recursion that is this deep", 0);
    callers_.push_back(name);
    uint32_t place = draft_.place;
    inline_function(known->second, results, arguments);
    draft_.place = place;
    callers_.pop_back();
  }

  void call_built_in(Handler run, const std::vector<Value>& arguments) {
    std::vector<Operand> addresses;
    for (const Value& argument : arguments)
      addresses.push_back(draft_.constant(argument.bits.bits, WIDE));
    draft_.emit(run, addresses.data(), 0, addresses.size()).role = Role::control;
  }

  // Its parameters become other names for the caller's.
  void inline_function(const std::string& text, const std::vector<Value>& results,
                       const std::vector<Value>& arguments) {
    Lexer lexer(text.c_str());
    Names::Mark mark = names_.enter(true);
    auto bind = [&](const std::vector<Value>& values) {
      size_t count = 0;
      read_list(lexer, [&] {
        if (count == values.size()) lexer.fail();
        names_.bind(read_declaration(lexer).name, values[count++]);
      });
    };
    while (lexer.word() != ".func") continue;
    bind(results);
    lexer.word();
    bind(arguments);
    while (lexer.peek() == '.') lexer.word();
    read_body(lexer);
    names_.leave(mark);
  }

  Module& module_;
  Draft draft_;
  Names names_;
  StatementReader statements_;
  PlaceReader places_;
  std::unordered_map<std::string, std::string> functions_;
  std::vector<std::string> callers_;
};

}  // namespace

const Kernel* kernel_named(Module& module, string_view name) {
  if (!module.has_ptx()) return nullptr;
  uint64_t key = cache::key_of(name, ~module.key());
  if (const void* known = cache::find(key)) return static_cast<const Kernel*>(known);
  During preparing(PREPARING);
  std::string text = module.definition(name);
  if (text.empty()) return nullptr;
  const Kernel* kernel = Decoder(module).read_kernel(text, name);
  cache::publish(key, kernel);
  return kernel;
}

}  // namespace cudasim
