#include "interpreter/lanewise.h"

namespace cudasim {

MaybeForm form_of(const Opcode& opcode) {
  if (opcode.has("shared::cluster") || opcode.has("cluster")) return {};
  for (auto family : {pair_form, mixed_form, memory_form, copy_form, move_form, integer_form,
                      bitwise_form, floating_form, half_form, comparison_form, conversion_form,
                      atomic_form, collective_form, matrix_form, fragment_form, system_form})
    if (MaybeForm form = family(opcode)) return form;
  return {};
}

}  // namespace cudasim
