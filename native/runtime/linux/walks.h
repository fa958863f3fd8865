/* What unwind.c shares with the file of each processor. */
#include <setjmp.h>

#include "runtime.h"

extern sigjmp_buf on_bad_frame; /* where a fault during a walk goes */
void walk_stack(Walk *walk, bool from_signal);

/* JIT kernels and hand-written BLAS have no unwind tables, so a walk ends inside them. This finds
 * the frames that follow the `known` ones. */
void walk_from_caller(Walk *rest, const Walk *known, void *context);
