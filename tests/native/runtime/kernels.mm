// Functions of each kind that torch's Metal code has. Built for Linux, it has only the C++ ones.
#define KEPT __attribute__((noinline))

namespace std {
inline namespace __1 {
template <class T> KEPT void fill(T* at) { *at = 1; }
}  // namespace __1
}  // namespace std

namespace at::native {
template <class Body> KEPT void cpu_kernel(Body body) { body(); }

KEPT void pool_out(int* at, int count) {
  cpu_kernel([=]() KEPT {
    for (int i = 0; i < count; i++) std::fill(at + i);
  });
}
}  // namespace at::native

extern "C" KEPT int plain(int* at) { return *at; }

#if defined(__APPLE__)
extern "C" void run(void (^)());

namespace at::native::mps {
void var_mps(int* at) {
  run(^{ *at = 1; });
  run(^{ *at = 2; });
}
}  // namespace at::native::mps

__attribute__((objc_root_class))
@interface Graph
@end
@implementation Graph
- (void)encode:(int*)at into:(int)value {
  run(^{ *at = value; });
}
@end

asm(".text\n.globl _with_table\n.p2align 2\n_with_table: cbz x0, L1\n ret\n"
    ".data_region\nL1: .long 0x54000020, 0x54000020\n.end_data_region");
#endif
