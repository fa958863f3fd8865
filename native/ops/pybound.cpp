// An extension that registers no operator, with a planted defect: OPFUZZ_PLANTED_DEFECTS=all.
#include <ATen/core/Tensor.h>
#include <torch/csrc/utils/pybind.h>

#include <cstdlib>
#include <cstring>

namespace pybound {

__attribute__((noinline)) double blend(const at::Tensor& image, const at::Tensor& mask, double gain) {
  static const char* defects = std::getenv("OPFUZZ_PLANTED_DEFECTS");
  for (const at::Tensor& tensor : {image, mask}) {
    TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_nested(), "expected dense tensors");
    TORCH_CHECK(tensor.scalar_type() == at::kFloat, "expected float32 tensors");
    TORCH_CHECK(tensor.dim() == 2 && tensor.numel() > 0, "expected matrices with elements");
  }
  if (!defects || std::strcmp(defects, "all"))
    TORCH_CHECK(mask.sizes() == image.sizes(), "mask must have the shape of image");
  at::Tensor a = image.resolve_neg().contiguous(), b = mask.resolve_neg().contiguous();
  const float *pixels = a.data_ptr<float>(), *weights = b.data_ptr<float>();
  double total = 0;
  for (int64_t i = 0; i < a.numel(); i++) total += pixels[i] * weights[i];  // the overrun
  return total * gain;
}

// It leaves the dtype for the accessor to check.
double first(const at::Tensor& x) {
  TORCH_CHECK(x.layout() == at::kStrided && !x.is_nested() && x.numel() > 0, "x must be dense, with elements");
  return *x.data_ptr<float>();
}

}  // namespace pybound

PYBIND11_MODULE(pybound, m) {
  m.def("blend", &pybound::blend, py::arg("image"), py::arg("mask"), py::arg("gain") = 1.0);
  m.def("first", &pybound::first, py::arg("x"));
}
