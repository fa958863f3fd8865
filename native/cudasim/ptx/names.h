// What the names in a kernel's text stand for, scope by scope.
#pragma once

#include <unordered_map>
#include <vector>

#include "ptx/draft.h"
#include "ptx/lexer.h"
#include "ptx/module.h"

namespace cudasim {

// One value in an operand.
struct Value {
  enum { reg, number, dynamic_shared, variable } kind;
  Operand operand = 0;              // of a register
  Number bits{Number::integer, 0};  // a number, an address, or the index of a variable
  bool is_kernel_parameter = false;
};

class Names {
 public:
  // Where a scope began.
  struct Mark {
    size_t names, hidden;
    uint32_t local_bytes;
  };

  Names(Draft& draft, Module& module) : draft_(draft), module_(module) {}

  // A function's scope hides those of its callers.
  Mark enter(bool is_function);
  void leave(Mark mark);

  void declare_registers(Lexer& lexer);
  void declare_variable(const Declaration& variable);
  void declare_kernel_parameter(const Declaration& parameter);
  void bind(std::string_view name, Value value) { names_.push_back({name, 0, value}); }

  // False for a name that is neither in scope nor the module's.
  bool find(std::string_view name, Value& value);
  // Where dynamic shared memory starts, once all variables are known.
  uint64_t close_shared_memory();

 private:
  struct Name {
    std::string_view name;
    uint32_t count;  // for %r<5>, which declares %r0 to %r4
    Value value;
  };

  Value place(const Declaration& variable);
  bool find_in_module(std::string_view name, Value& value);

  Draft& draft_;
  Module& module_;
  std::vector<Name> names_;
  size_t hidden_ = 0;
  uint32_t local_bytes_ = 0, dynamic_alignment_ = 0;  // of dynamic shared memory, if there is any
  std::unordered_map<std::string, Value> module_wide_;
};

}  // namespace cudasim
