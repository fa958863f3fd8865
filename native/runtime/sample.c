/* A function for the self-test to crash in, and to cover. */
#include "runtime.h"

EXPORT void opfuzz_sample(volatile int32_t *target) {
  if (target) *target = 1;
}
