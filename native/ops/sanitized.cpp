// Built with AddressSanitizer, for a planted defect that no guard page can see.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace sanitized {

__attribute__((noinline)) int64_t volume(const at::Tensor& self) {
  TORCH_CHECK(!self.is_nested(), "expected a dense tensor");
  volatile int64_t sizes[3];
  for (int64_t i = 0; i < self.dim(); i++) sizes[i] = self.size(i);  // the overrun
  uint64_t product = 1;
  for (int64_t i = 0; i < self.dim(); i++) product *= sizes[i];
  return product;
}

TORCH_LIBRARY(sanitized, m) { m.def("volume(Tensor self) -> int", volume); }

}  // namespace sanitized
