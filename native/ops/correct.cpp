// Correct operators in C++, with the checks that people write. No smoke may find fault with one.
#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>
#include <ATen/WrapDimUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>

namespace correct {

using at::Tensor;

Tensor muladd(const Tensor& a, const Tensor& b, double c) {
  TORCH_CHECK(a.sizes() == b.sizes(), "a and b must have the same shape");
  TORCH_CHECK(a.dtype() == at::kFloat && b.dtype() == at::kFloat, "a and b must be float32");
  Tensor x = a.contiguous(), y = b.contiguous(), result = at::empty(x.sizes(), x.options());
  const float *first = x.data_ptr<float>(), *second = y.data_ptr<float>();
  float* out = result.data_ptr<float>();
  for (int64_t i = 0; i < result.numel(); i++) out[i] = first[i] * second[i] + c;
  return result;
}

Tensor muladd_meta(const Tensor& a, const Tensor& b, double) {
  TORCH_CHECK(a.sizes() == b.sizes(), "a and b must have the same shape");
  return at::empty(a.sizes(), a.options());
}

Tensor leaky(const Tensor& self, double slope) {
  Tensor input = self.contiguous(), result = at::empty(input.sizes(), input.options());
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "leaky", [&] {
    const scalar_t* in = input.const_data_ptr<scalar_t>();
    scalar_t* out = result.data_ptr<scalar_t>();
    at::parallel_for(0, input.numel(), 2048, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; i++) out[i] = in[i] > 0 ? in[i] : in[i] * slope;
    });
  });
  return result;
}

Tensor row_sums(const Tensor& matrix) {
  TORCH_CHECK(matrix.dim() == 2, "matrix must have 2 dimensions, but has ", matrix.dim());
  TORCH_CHECK(matrix.scalar_type() == at::kFloat, "matrix must be float32");
  Tensor result = at::zeros({matrix.size(0)}, matrix.options());
  auto in = matrix.accessor<float, 2>();
  auto out = result.accessor<float, 1>();
  for (int64_t row = 0; row < in.size(0); row++)
    for (int64_t column = 0; column < in.size(1); column++) out[row] += in[row][column];
  return result;
}

Tensor take(const Tensor& table, const Tensor& index) {
  TORCH_CHECK(table.dim() == 1 && index.dim() == 1, "table and index must be vectors");
  TORCH_CHECK(table.scalar_type() == at::kFloat, "table must be float32");
  TORCH_CHECK(index.scalar_type() == at::kLong, "index must be int64");
  Tensor result = at::empty({index.size(0)}, table.options());
  auto from = table.accessor<float, 1>();
  auto at = index.accessor<int64_t, 1>();
  for (int64_t i = 0; i < at.size(0); i++) {
    TORCH_CHECK_INDEX(at[i] >= 0 && at[i] < from.size(0), "index ", at[i], " is out of range");
    result.data_ptr<float>()[i] = from[at[i]];
  }
  return result;
}

void scale_(const Tensor& self, double factor) {
  TORCH_CHECK(self.is_contiguous(), "self must be contiguous");
  AT_DISPATCH_FLOATING_TYPES(self.scalar_type(), "scale_", [&] {
    scalar_t* data = self.data_ptr<scalar_t>();
    for (int64_t i = 0; i < self.numel(); i++) data[i] *= factor;
  });
}

Tensor moving_average(const Tensor& self, int64_t window) {
  TORCH_CHECK(self.dim() == 1 && self.scalar_type() == at::kFloat, "self must be a float32 vector");
  TORCH_CHECK(window > 0 && window <= self.size(0), "window must be from 1 to ", self.size(0));
  Tensor input = self.contiguous(), result = at::zeros({self.size(0) - window + 1}, self.options());
  const float* in = input.data_ptr<float>();
  float* out = result.data_ptr<float>();
  for (int64_t i = 0; i < result.numel(); i++)
    for (int64_t k = 0; k < window; k++) out[i] += in[i + k] / window;
  return result;
}

Tensor normalize(const Tensor& self, int64_t dim, double eps) {
  dim = at::maybe_wrap_dim(dim, self.dim());
  return self.div(self.square().sum(dim, true).sqrt().clamp_min(eps));
}

struct Cube : torch::autograd::Function<Cube> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& self) {
    context->save_for_backward({self});
    return self.mul(self).mul(self);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 torch::autograd::variable_list grads) {
    Tensor self = context->get_saved_variables()[0];
    return {grads[0].mul(self.mul(self).mul(3).conj())};
  }
};

Tensor cube(const Tensor& self) { return Cube::apply(self); }

TORCH_LIBRARY_FRAGMENT(correct, m) {
  m.def("muladd(Tensor a, Tensor b, float c) -> Tensor");
  m.def("leaky(Tensor self, float slope=0.01) -> Tensor");
  m.def("row_sums(Tensor matrix) -> Tensor");
  m.def("take(Tensor table, Tensor index) -> Tensor");
  m.def("scale_(Tensor(a!) self, float factor) -> ()");
  m.def("moving_average(Tensor self, int window) -> Tensor");
  m.def("normalize(Tensor self, int dim, float eps=1e-12) -> Tensor", normalize);
  m.def("cube(Tensor self) -> Tensor", cube);
}

TORCH_LIBRARY_IMPL(correct, CPU, m) {
  m.impl("muladd", muladd);
  m.impl("leaky", leaky);
  m.impl("row_sums", row_sums);
  m.impl("take", take);
  m.impl("scale_", scale_);
  m.impl("moving_average", moving_average);
}

TORCH_LIBRARY_IMPL(correct, Meta, m) { m.impl("muladd", muladd_meta); }

}  // namespace correct
