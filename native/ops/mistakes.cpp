// An extension with ordinary mistakes, none of which crashes: each only gives a wrong answer.
//
// An operator is correct unless OPFUZZ_PLANTED_DEFECTS names its mistake (comma-separated, or
// "all"). mistakes.py loads the library and lists the mistakes.
#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

namespace mistakes {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Read at every call, so that one process can try an operator both ways.
bool mistake(const char* name) {
  const char* setting = std::getenv("OPFUZZ_PLANTED_DEFECTS");
  std::string names = "," + std::string(setting ? setting : "") + ",";
  return names == ",all," || names.find("," + std::string(name) + ",") != std::string::npos;
}

void check_floats(const Tensor& tensor, const char* name) {
  TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_nested(), name, " must be dense");
  TORCH_CHECK(tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kDouble, name,
              " must be float32 or float64, but is ", tensor.scalar_type());
}

void check_matrix(const Tensor& matrix) {
  check_floats(matrix, "matrix");
  TORCH_CHECK(matrix.dim() == 2, "matrix must have 2 dimensions, but has ", matrix.dim());
}

// Stricter than at::assert_no_internal_overlap, which sees only strides of zero.
void check_writable(const Tensor& tensor, const char* name) {
  if (tensor.numel() == 0) return;
  std::vector<std::pair<int64_t, int64_t>> dims;
  for (int64_t dim = 0; dim < tensor.dim(); dim++)
    if (tensor.size(dim) > 1) dims.emplace_back(tensor.stride(dim), tensor.size(dim));
  std::sort(dims.begin(), dims.end());
  int64_t reach = 0;
  for (auto [stride, size] : dims) {
    TORCH_CHECK(stride > reach, name, " must not have elements that overlap or interleave");
    reach += stride * (size - 1);
  }
}

Tensor doubles(const Tensor& tensor) { return tensor.to(at::kDouble).contiguous(); }

Tensor same_shape(const Tensor& tensor) {
  return at::empty_symint(tensor.sym_sizes(), tensor.options());
}

Tensor elementwise_meta(const Tensor& self) {
  check_floats(self, "self");
  return same_shape(self);
}

Tensor with_scalar_meta(const Tensor& self, double) { return elementwise_meta(self); }

Tensor matrix_meta(const Tensor& matrix) {
  check_matrix(matrix);
  return same_shape(matrix);
}

template <typename Function>
Tensor elementwise(const Tensor& self, Function function) {
  check_floats(self, "self");
  Tensor input = doubles(self), result = same_shape(input);
  const double* in = input.const_data_ptr<double>();
  std::transform(in, in + input.numel(), result.data_ptr<double>(), function);
  return result.to(self.scalar_type());
}

// wrong_tail: the elements after the last full group of 8 are not shifted.
Tensor scale_shift(const Tensor& self, double scale, double shift) {
  check_floats(self, "self");
  Tensor input = doubles(self), result = same_shape(input);
  const double* in = input.const_data_ptr<double>();
  double* out = result.data_ptr<double>();
  bool forgets = mistake("wrong_tail");
  int64_t count = input.numel(), i = 0;
  for (; i + 8 <= count; i += 8)
    for (int64_t lane = 0; lane < 8; lane++) out[i + lane] = in[i + lane] * scale + shift;
  for (; i < count; i++) out[i] = forgets ? in[i] * scale : in[i] * scale + shift;
  return result.to(self.scalar_type());
}

Tensor scale_shift_meta(const Tensor& self, double, double) { return elementwise_meta(self); }

// wrong_block: every block of 4 rows subtracts the means of the first block.
Tensor center_rows(const Tensor& matrix) {
  check_matrix(matrix);
  if (matrix.numel() == 0) return same_shape(matrix);
  Tensor input = doubles(matrix), result = same_shape(input);
  const double* in = input.const_data_ptr<double>();
  double* out = result.data_ptr<double>();
  bool forgets = mistake("wrong_block");
  int64_t rows = input.size(0), columns = input.size(1);
  for (int64_t start = 0; start < rows; start += 4) {
    int64_t count = std::min<int64_t>(4, rows - start);
    double means[4];
    for (int64_t k = 0; k < count; k++) {
      const double* row = in + (forgets ? k : start + k) * columns;
      means[k] = std::accumulate(row, row + columns, 0.0) / columns;
    }
    for (int64_t k = 0; k < count; k++)
      for (int64_t i = (start + k) * columns; i < (start + k + 1) * columns; i++)
        out[i] = in[i] - means[k];
  }
  return result.to(matrix.scalar_type());
}

// racing_sum: all threads add to one variable.
Tensor parallel_sum(const Tensor& self) {
  check_floats(self, "self");
  constexpr int64_t grain = 32768;
  Tensor input = doubles(self);
  const double* in = input.const_data_ptr<double>();
  int64_t count = input.numel();
  double total = 0;
  if (mistake("racing_sum")) {
    at::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
      double sum = std::accumulate(in + begin, in + end, total);
      // Threads that share one core would otherwise run one after another, and never race.
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      total = sum;
    });
  } else {
    // Chunks of a fixed size round the same way with any number of threads.
    std::vector<double> parts(at::divup(count, grain));
    at::parallel_for(0, parts.size(), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; i++)
        parts[i] = std::accumulate(in + i * grain, in + std::min(count, (i + 1) * grain), 0.0);
    });
    total = std::accumulate(parts.begin(), parts.end(), 0.0);
  }
  Tensor result = at::empty({}, input.options());
  *result.data_ptr<double>() = total;
  return result.to(self.scalar_type());
}

Tensor parallel_sum_meta(const Tensor& self) {
  check_floats(self, "self");
  return at::empty({}, self.options());
}

// Counts the negative, zero and positive elements. NaN is none of them.
// stale_buffer: the counts start from those of the last call.
Tensor count_signs(const Tensor& self) {
  check_floats(self, "self");
  Tensor input = doubles(self), result = at::empty({3}, self.options().dtype(at::kLong));
  static thread_local int64_t counts[3];
  if (!mistake("stale_buffer")) std::fill_n(counts, 3, 0);
  const double* in = input.const_data_ptr<double>();
  for (int64_t i = 0, count = input.numel(); i < count; i++)
    if (!std::isnan(in[i])) counts[1 + (in[i] > 0) - (in[i] < 0)]++;
  std::copy_n(counts, 3, result.data_ptr<int64_t>());
  return result;
}

Tensor count_signs_meta(const Tensor& self) {
  check_floats(self, "self");
  return at::empty({3}, self.options().dtype(at::kLong));
}

Tensor call_below_autograd(const char* name, const Tensor& matrix) {
  at::AutoDispatchBelowADInplaceOrView guard;
  auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(name, "");
  return handle.typed<Tensor(const Tensor&)>().call(matrix);
}

Tensor softmax_rows(const Tensor& matrix) {
  check_matrix(matrix);
  Tensor input = doubles(matrix), result = same_shape(input);
  int64_t columns = input.size(1);
  for (int64_t start = 0; start < input.numel(); start += columns) {
    const double* in = input.const_data_ptr<double>() + start;
    double* out = result.data_ptr<double>() + start;
    double largest = *std::max_element(in, in + columns), total = 0;
    for (int64_t i = 0; i < columns; i++) total += out[i] = std::exp(in[i] - largest);
    for (int64_t i = 0; i < columns; i++) out[i] /= total;
  }
  return result.to(matrix.scalar_type());
}

// wrong_backward: the cotangent's mean is not weighted, which a cotangent of ones cannot show.
struct SoftmaxRows : torch::autograd::Function<SoftmaxRows> {
  static Tensor forward(AutogradContext* context, const Tensor& matrix) {
    context->save_for_backward({matrix});
    return call_below_autograd("mistakes::softmax_rows", matrix);
  }

  static variable_list backward(AutogradContext* context, variable_list grads) {
    Tensor matrix = context->get_saved_variables()[0];
    Tensor weights = doubles(matrix).softmax(1), grad = doubles(grads[0]);
    Tensor mean = mistake("wrong_backward") ? grad.mean(1, true) : grad.mul(weights).sum(1, true);
    return {weights.mul(grad.sub(mean)).to(matrix.scalar_type())};
  }
};

Tensor softmax_rows_autograd(const Tensor& matrix) { return SoftmaxRows::apply(matrix); }

Tensor row_products_meta(const Tensor& matrix) {
  check_matrix(matrix);
  // No product of 8 float32 factors overflows a double.
  TORCH_CHECK(matrix.sym_size(1) <= 8, "matrix must have at most 8 columns, but has ",
              matrix.sym_size(1));
  return at::empty_symint({matrix.sym_size(0)}, matrix.options());
}

Tensor row_products(const Tensor& matrix) {
  Tensor result = row_products_meta(matrix).to(at::kDouble).fill_(1), input = doubles(matrix);
  const double* in = input.const_data_ptr<double>();
  double* out = result.data_ptr<double>();
  int64_t columns = input.size(1);
  for (int64_t i = 0, count = input.numel(); i < count; i++) out[i / columns] *= in[i];
  return result.to(matrix.scalar_type());
}

// wrong_backward_at_zero: the product of the other factors is found by division.
struct RowProducts : torch::autograd::Function<RowProducts> {
  static Tensor forward(AutogradContext* context, const Tensor& matrix) {
    context->save_for_backward({matrix});
    return call_below_autograd("mistakes::row_products", matrix);
  }

  static variable_list backward(AutogradContext* context, variable_list grads) {
    Tensor matrix = context->get_saved_variables()[0];
    Tensor input = doubles(matrix), grad = doubles(grads[0]).unsqueeze(1).expand_as(input);
    if (mistake("wrong_backward_at_zero"))
      return {input.prod(1, true).div(input).mul(grad).to(matrix.scalar_type())};
    int64_t columns = input.sym_size(1).guard_int(__FILE__, __LINE__);
    Tensor own = at::eye(columns, input.options().dtype(at::kBool));
    for (int64_t i = 0; i < columns; i++)
      grad = grad.mul(input.narrow(1, i, 1).expand_as(input).masked_fill(own.select(0, i), 1));
    return {grad.to(matrix.scalar_type())};
  }
};

Tensor row_products_autograd(const Tensor& matrix) { return RowProducts::apply(matrix); }

Tensor total_meta(const Tensor& self) {
  at::ScalarType dtype = self.scalar_type();
  TORCH_CHECK(dtype == at::kHalf || dtype == at::kBFloat16 || dtype == at::kFloat ||
                  dtype == at::kDouble,
              "self must be float16, bfloat16, float32 or float64, but is ", dtype);
  return at::empty({}, self.options());
}

template <typename Sum, typename T>
Sum add_up(const T* values, int64_t count) {
  Sum sum = 0;
  for (int64_t i = 0; i < count; i++) sum += static_cast<Sum>(values[i]);
  return sum;
}

// narrow_sum: the sum is kept in the input's dtype.
Tensor total(const Tensor& self) {
  Tensor result = total_meta(self), input = self.contiguous();
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, input.scalar_type(), "total", [&] {
    const scalar_t* in = input.const_data_ptr<scalar_t>();
    *result.data_ptr<scalar_t>() = mistake("narrow_sum")
                                       ? add_up<scalar_t>(in, input.numel())
                                       : static_cast<scalar_t>(add_up<double>(in, input.numel()));
  });
  return result;
}

Tensor midpoint_meta(const Tensor& a, const Tensor& b) {
  at::ScalarType dtype = a.scalar_type();
  TORCH_CHECK(dtype == at::kByte || dtype == at::kChar || dtype == at::kShort ||
                  dtype == at::kInt || dtype == at::kLong,
              "a must be uint8, int8, int16, int32 or int64, but is ", dtype);
  TORCH_CHECK(b.scalar_type() == dtype, "a and b must have the same dtype");
  TORCH_CHECK(a.device() == b.device(), "a and b must be on the same device");
  TORCH_CHECK(a.sym_sizes() == b.sym_sizes(), "a and b must have the same shape");
  return same_shape(a);
}

// Rounds toward zero. narrow_midpoint: the sum wraps before it is halved.
Tensor midpoint(const Tensor& a, const Tensor& b) {
  Tensor result = midpoint_meta(a, b), x = a.contiguous(), y = b.contiguous();
  bool wraps = mistake("narrow_midpoint");
  AT_DISPATCH_INTEGRAL_TYPES(a.scalar_type(), "midpoint", [&] {
    const scalar_t *first = x.const_data_ptr<scalar_t>(), *second = y.const_data_ptr<scalar_t>();
    scalar_t* out = result.data_ptr<scalar_t>();
    for (int64_t i = 0, count = result.numel(); i < count; i++) {
      __int128 sum = static_cast<__int128>(first[i]) + second[i];
      out[i] = wraps ? static_cast<scalar_t>(sum) / 2 : sum / 2;
    }
  });
  return result;
}

Tensor leaky(const Tensor& self, double slope) {
  return elementwise(self, [=](double x) { return x > 0 ? x : x * slope; });
}

// wrong_inplace: the slope is always the default.
Tensor& leaky_(Tensor& self, double slope) {
  check_writable(self, "self");
  self.copy_(leaky(self, mistake("wrong_inplace") ? 0.01 : slope));
  return self;
}

Tensor& leaky_inplace_meta(Tensor& self, double) {
  check_floats(self, "self");
  return self;
}

void check_vector(const Tensor& self) {
  check_floats(self, "self");
  TORCH_CHECK(self.dim() == 1, "self must have 1 dimension, but has ", self.dim());
}

void check_reverse_out(const Tensor& self, const Tensor& out) {
  check_vector(self);
  TORCH_CHECK(out.scalar_type() == self.scalar_type(), "out must have the same dtype as self");
  TORCH_CHECK(out.device() == self.device(), "out must be on the same device as self");
}

// overwritten_input: where out is self, the second half is read after it was written.
Tensor& reverse_out(const Tensor& self, Tensor& out) {
  check_reverse_out(self, out);
  Tensor input = mistake("overwritten_input") ? self.contiguous() : self.clone();
  if (out.sizes() != input.sizes()) {
    // A resize that fails would leave out larger than its storage.
    int64_t capacity = out.storage().nbytes() / out.element_size();
    TORCH_CHECK(out.storage().resizable() && out.storage_offset() <= capacity,
                "out must have the same shape as self, or be resizable");
    at::native::resize_output(out, input.sizes());
  }
  check_writable(out, "out");
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "reverse", [&] {
    auto from = input.accessor<const scalar_t, 1>();
    auto to = out.accessor<scalar_t, 1>();
    for (int64_t i = 0, count = from.size(0); i < count; i++) to[i] = from[count - 1 - i];
  });
  return out;
}

Tensor& reverse_out_meta(const Tensor& self, Tensor& out) {
  check_reverse_out(self, out);
  at::native::resize_output_symint(out, self.sym_sizes());
  return out;
}

Tensor reverse_meta(const Tensor& self) {
  check_vector(self);
  return same_shape(self);
}

Tensor reverse(const Tensor& self) {
  Tensor result = reverse_meta(self);
  return reverse_out(self, result);
}

Tensor row_sums(const Tensor& matrix) {
  check_matrix(matrix);
  Tensor input = doubles(matrix), result = at::zeros({matrix.size(0), 1}, input.options());
  const double* in = input.const_data_ptr<double>();
  double* out = result.data_ptr<double>();
  int64_t columns = input.size(1);
  for (int64_t i = 0, count = input.numel(); i < count; i++) out[i / columns] += in[i];
  return result.to(matrix.scalar_type());
}

// wrong_fake_shape: the summed dimension is dropped, which the kernel keeps.
Tensor row_sums_meta(const Tensor& matrix) {
  check_matrix(matrix);
  if (mistake("wrong_fake_shape")) return at::empty_symint({matrix.sym_size(0)}, matrix.options());
  return at::empty_symint({matrix.sym_size(0), 1}, matrix.options());
}

Tensor square(const Tensor& self) {
  return elementwise(self, [](double x) { return x * x; });
}

// wrong_fake_stride: the input's strides are kept, though the kernel's result is contiguous.
Tensor square_meta(const Tensor& self) {
  check_floats(self, "self");
  return mistake("wrong_fake_stride") ? at::empty_like(self) : same_shape(self);
}

// returned_input: the fast path returns an alias that the schema does not declare.
Tensor scale(const Tensor& self, double factor) {
  check_floats(self, "self");
  if (factor == 1 && mistake("returned_input")) return self;
  return elementwise(self, [=](double x) { return x * factor; });
}

// Its mistake, wrong_decomposition, is in mistakes.py.
Tensor fraction(const Tensor& self) {
  return elementwise(self, [](double x) { return x - std::floor(x); });
}

TORCH_LIBRARY(mistakes, m) {
  m.def("scale_shift(Tensor self, float scale, float shift) -> Tensor");
  m.def("center_rows(Tensor matrix) -> Tensor");
  m.def("parallel_sum(Tensor self) -> Tensor");
  m.def("count_signs(Tensor self) -> Tensor");
  m.def("softmax_rows(Tensor matrix) -> Tensor");
  m.def("row_products(Tensor matrix) -> Tensor");
  m.def("total(Tensor self) -> Tensor");
  m.def("midpoint(Tensor a, Tensor b) -> Tensor");
  m.def("leaky(Tensor self, float slope=0.01) -> Tensor");
  m.def("leaky_(Tensor(a!) self, float slope=0.01) -> Tensor(a!)");
  m.def("reverse(Tensor self) -> Tensor");
  m.def("reverse.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)");
  m.def("row_sums(Tensor matrix) -> Tensor");
  m.def("square(Tensor self) -> Tensor");
  m.def("scale(Tensor self, float factor) -> Tensor");
  m.def("fraction(Tensor self) -> Tensor");
}

TORCH_LIBRARY_IMPL(mistakes, CPU, m) {
  m.impl("scale_shift", scale_shift);
  m.impl("center_rows", center_rows);
  m.impl("parallel_sum", parallel_sum);
  m.impl("count_signs", count_signs);
  m.impl("softmax_rows", softmax_rows);
  m.impl("row_products", row_products);
  m.impl("total", total);
  m.impl("midpoint", midpoint);
  m.impl("leaky", leaky);
  m.impl("leaky_", leaky_);
  m.impl("reverse", reverse);
  m.impl("reverse.out", reverse_out);
  m.impl("row_sums", row_sums);
  m.impl("square", square);
  m.impl("scale", scale);
  m.impl("fraction", fraction);
}

TORCH_LIBRARY_IMPL(mistakes, Meta, m) {
  m.impl("scale_shift", scale_shift_meta);
  m.impl("center_rows", matrix_meta);
  m.impl("parallel_sum", parallel_sum_meta);
  m.impl("count_signs", count_signs_meta);
  m.impl("softmax_rows", matrix_meta);
  m.impl("row_products", row_products_meta);
  m.impl("total", total_meta);
  m.impl("midpoint", midpoint_meta);
  m.impl("leaky", with_scalar_meta);
  m.impl("leaky_", leaky_inplace_meta);
  m.impl("reverse", reverse_meta);
  m.impl("reverse.out", reverse_out_meta);
  m.impl("row_sums", row_sums_meta);
  m.impl("square", square_meta);
  m.impl("scale", with_scalar_meta);
  m.impl("fraction", elementwise_meta);
}

TORCH_LIBRARY_IMPL(mistakes, Autograd, m) {
  m.impl("softmax_rows", softmax_rows_autograd);
  m.impl("row_products", row_products_autograd);
}

// Bumps the version of what is written, so that autograd notices.
TORCH_LIBRARY_IMPL(mistakes, ADInplaceOrView, m) {
  m.impl("leaky_", torch::autograd::autogradNotImplementedInplaceOrViewFallback());
  m.impl("reverse.out", torch::autograd::autogradNotImplementedInplaceOrViewFallback());
}

}  // namespace mistakes
