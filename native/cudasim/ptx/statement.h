// Decodes one instruction that is no branch or call.
#pragma once

#include "ptx/form.h"
#include "ptx/names.h"

namespace cudasim {

class StatementReader {
 public:
  StatementReader(Draft& draft, Names& names) : draft_(draft), names_(names) {}

  // `lexer` is behind the opcode. One that is not known voids a call only if it is reached.
  void read(std::string_view opcode, Operand guard, Lexer& lexer);
  void emit_unknown(std::string_view what, Operand guard);
  // The lanes that `guard` leaves out go round whatever `emit` adds.
  template <class Emit> void guarded(Operand guard, Emit emit) {
    uint32_t before = draft_.blocks.size() - 1;
    if (guard) draft_.open_block();
    emit();
    if (!guard) return;
    uint32_t after = draft_.open_block();
    draft_.blocks[before].condition = guard ^ NEGATED;
    draft_.blocks[before].taken = after;
  }
  void finish();

 private:
  struct Item {
    Value value;
    uint8_t group;
    bool is_address, is_sink;
    int64_t offset;
  };

  void read_operands(Lexer& lexer);
  Item read_item(Lexer& lexer);
  const MaybeForm& form_for(std::string_view opcode);
  Operand operand_of(const Value& value, Slot slot);
  Operand input(const Item& item, const Form& form);
  Operand address_input(const Item& item);
  Operand step(Handler run, Operand tags, Operand input);
  void emit(const Form& form, Operand guard);
  void emit_waiting(const Form& form);

  Draft& draft_;
  Names& names_;
  std::vector<Item> items_;
  std::vector<uint8_t> groups_;
  std::vector<Operand> operands_;
  std::optional<int32_t> offset_;  // of the first address
  std::vector<std::pair<Operand, uint64_t>> dynamic_addresses_;
};

}  // namespace cudasim
