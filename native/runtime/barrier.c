/* Makes a call that no C++ exception can leave.
 *
 * Atheris catches whatever is thrown through the interpreter, and exits with the stack gone. Here
 * the search for a handler ends, so the process aborts at the throw, as plain Python does. */
#include "runtime.h"

EXPORT void *opfuzz_call_uncaught(void *(*function)(void *), void *argument) {
  /* A frame with no return address is the last one, as that of _start is. */
#if defined(__x86_64__)
  __asm__ volatile(".cfi_undefined 16");
#elif defined(__aarch64__) && !defined(__APPLE__)
  __asm__ volatile(".cfi_undefined 30");
#endif
  void *volatile result = function(argument); /* a tail call would drop this frame */
  return result;
}
