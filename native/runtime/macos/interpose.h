/* Has dyld bind every other library's uses of a function to replaced_<function>. */
#define INTERPOSE(function)                                                                     \
  __attribute__((used, section("__DATA,__interpose"))) static const struct {                    \
    __typeof__(function) *replacement, *original;                                               \
  } interposed_##function = {replaced_##function, function}
