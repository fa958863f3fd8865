// Operators with planted defects: the ground truth for opfuzz's detectors and buckets.
//
// Each is correct unless its defect is named in OPFUZZ_PLANTED_DEFECTS (comma-separated, or "all").
// Like the real ones, most defects are a missing check that only some arguments expose.
#include <ATen/TensorIterator.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/quantize_per_tensor.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

// Keeps a function a frame of its own, as a kernel in another file would be.
#define KERNEL __attribute__((noinline))

namespace planted {

using at::Tensor;

bool defect(const char* name) {
  static const char* setting = std::getenv("OPFUZZ_PLANTED_DEFECTS");
  static const std::string names = "," + std::string(setting ? setting : "") + ",";
  return names == ",all," || names.find("," + std::string(name) + ",") != std::string::npos;
}

#define CHECK_UNLESS(name, ...) \
  if (!defect(name)) TORCH_CHECK(__VA_ARGS__)

Tensor floats(const Tensor& tensor) {
  TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_nested(), "expected a dense tensor");
  TORCH_CHECK(tensor.scalar_type() == at::kFloat, "expected a float32 tensor");
  TORCH_CHECK(tensor.numel() > 0, "expected a tensor with elements");
  return tensor.resolve_neg().contiguous();
}

void check_small(int64_t value) {
  TORCH_CHECK(value >= -64 && value <= 64, "expected a value from -64 to 64, got ", value);
}

template <typename T>
KERNEL double weighted_sum_kernel(const T* values, const T* weights, int64_t count) {
  double total = 0;
  for (int64_t i = 0; i < count; i++) total += values[i] * weights[i];
  return total;
}

KERNEL double weighted_sum_reduced_kernel(const at::BFloat16* values, const at::BFloat16* weights,
                                          int64_t count) {
  float total = 0;
  for (int64_t i = 0; i < count; i++) total += float(values[i]) * float(weights[i]);
  return total;
}

// One missing check, met by two overloads and by three dtypes in two kernels: one bucket.
double weighted_sum(const Tensor& self, const Tensor& weight) {
  TORCH_CHECK(self.layout() == at::kStrided && weight.layout() == at::kStrided &&
                  !self.is_nested() && !weight.is_nested(),
              "expected dense tensors");
  TORCH_CHECK(self.scalar_type() == weight.scalar_type(), "expected one dtype");
  TORCH_CHECK(weight.numel() > 0, "expected a weight with elements");
  CHECK_UNLESS("overrun_read", weight.numel() >= self.numel(), "weight is shorter than self");
  Tensor a = self.resolve_neg().contiguous(), b = weight.resolve_neg().contiguous();
  if (a.scalar_type() == at::kDouble)
    return weighted_sum_kernel(a.data_ptr<double>(), b.data_ptr<double>(), a.numel());
  if (a.scalar_type() == at::kBFloat16)
    return weighted_sum_reduced_kernel(a.data_ptr<at::BFloat16>(), b.data_ptr<at::BFloat16>(),
                                       a.numel());
  TORCH_CHECK(a.scalar_type() == at::kFloat, "expected float32, float64 or bfloat16");
  return weighted_sum_kernel(a.data_ptr<float>(), b.data_ptr<float>(), a.numel());
}

double weighted_sum_scaled(const Tensor& self, const Tensor& weight, double scale) {
  return weighted_sum(self, weight) * scale;
}

KERNEL void store(const Tensor& self, const Tensor& target) {
  Tensor source = floats(self), into = floats(target);
  CHECK_UNLESS("overrun_write", into.numel() >= source.numel(), "target is shorter than self");
  const float* from = source.data_ptr<float>();
  volatile float* to = into.data_ptr<float>();
  for (int64_t i = 0; i < source.numel(); i++) to[i] = from[i];
  if (!into.is_same(target)) target.copy_(into);
}

KERNEL double element(const Tensor& self, int64_t index) {
  Tensor values = floats(self);
  check_small(index);
  TORCH_CHECK(index < values.numel(), "index ", index, " is past the end");
  CHECK_UNLESS("underrun", index >= 0, "index ", index, " is negative");
  return values.data_ptr<float>()[index];
}

KERNEL double first_of_copy(const Tensor& self) {
  Tensor copy = floats(self).clone();
  const volatile float* data = copy.data_ptr<float>();
  if (defect("use_after_free")) copy.reset();
  return data[0];
}

KERNEL double add_bias(const Tensor& self, const std::optional<Tensor>& bias) {
  Tensor values = floats(self), offsets = bias ? floats(*bias) : Tensor();
  const float* volatile first_offset = bias ? offsets.data_ptr<float>() : nullptr;
  if (!bias && !defect("null_pointer")) return values.data_ptr<float>()[0];
  return values.data_ptr<float>()[0] + *first_offset;
}

KERNEL int64_t group_size(const Tensor& self, int64_t groups) {
  CHECK_UNLESS("division_by_zero", groups != 0, "groups must not be 0");
  return floats(self).numel() / groups;
}

KERNEL int64_t matrix_rows(const Tensor& self) {
  CHECK_UNLESS("abort", self.dim() == 2, "expected a matrix");
  if (floats(self).dim() != 2) std::abort();
  return self.size(0);
}

KERNEL int64_t count_down(int64_t depth) {
  volatile int64_t step = 1;  // read after the call, so the recursion cannot become a loop
  return depth == 0 ? 0 : count_down(depth - step) + step;
}

int64_t nest(int64_t depth) {
  check_small(depth);
  CHECK_UNLESS("stack_overflow", depth >= 0, "depth must not be negative");
  return count_down(depth);
}

KERNEL int64_t count_steps(const Tensor& self, int64_t step) {
  check_small(step);
  TORCH_CHECK(step >= 0, "step must not be negative");
  CHECK_UNLESS("hang", step > 0, "step must not be 0");
  int64_t steps = 0, end = floats(self).numel();
  for (volatile int64_t at = 0; at < end; steps++) at = at + step;
  return steps;
}

KERNEL int64_t last_size(const Tensor& self) {
  CHECK_UNLESS("internal_assert", self.dim() <= 2, "expected at most 2 dimensions");
  TORCH_INTERNAL_ASSERT(self.dim() <= 2, "got ", self.dim(), " dimensions");
  return floats(self).dim() ? self.size(-1) : 1;
}

// Sized by the first call of the process, and too small only for a later one.
KERNEL double cached_sum(const Tensor& self) {
  static Tensor workspace;
  Tensor values = floats(self);
  if (!workspace.defined() || !defect("earlier_call")) workspace = at::empty({values.numel()});
  volatile float* scratch = workspace.data_ptr<float>();
  double total = 0;
  for (int64_t i = 0; i < values.numel(); i++) {
    scratch[i] = values.data_ptr<float>()[i];
    total += scratch[i];
  }
  return total;
}

KERNEL float window_edge(const Tensor& values, int64_t width) {
  check_small(width);
  TORCH_CHECK(width > 0, "width must be positive");
  CHECK_UNLESS("shared_helper", width <= values.numel(), "width exceeds the tensor");
  return values.data_ptr<float>()[width - 1];
}

double window_high(const Tensor& self, int64_t width) { return window_edge(floats(self), width) + 1; }
double window_low(const Tensor& self, int64_t width) { return window_edge(floats(self), width) - 1; }

// Both kernels fault inside a lambda called by TensorIterator, so their top raw frames are alike.
KERNEL void lookup_nearest_kernel(at::TensorIterator& iter, const float* table, int64_t at) {
  iter.for_each([=](char** data, const int64_t* strides, int64_t count) {
    for (int64_t i = 0; i < count; i++) *(float*)(data[0] + i * strides[0]) = table[at];
  });
}

KERNEL void lookup_scaled_kernel(at::TensorIterator& iter, const float* table, int64_t at) {
  iter.for_each([=](char** data, const int64_t* strides, int64_t count) {
    for (int64_t i = 0; i < count; i++)
      *(float*)(data[0] + i * strides[0]) = *(float*)(data[1] + i * strides[1]) * table[at];
  });
}

Tensor lookup(const Tensor& self, const Tensor& table, int64_t at, bool scaled) {
  Tensor input = floats(self), entries = floats(table), result = at::empty_like(input);
  check_small(at);
  TORCH_CHECK(at >= 0, "at must not be negative");
  CHECK_UNLESS(scaled ? "second_kernel" : "first_kernel", at < entries.numel(), "at is past the end");
  auto iter = at::TensorIteratorConfig().add_output(result).add_input(input).build();
  (scaled ? lookup_scaled_kernel : lookup_nearest_kernel)(iter, entries.data_ptr<float>(), at);
  return result;
}

// Overruns a std::vector, where no tensor's guard page can see it.
KERNEL int64_t size_at(const Tensor& self, int64_t dim) {
  std::vector<int64_t> sizes = floats(self).sizes().vec();
  TORCH_CHECK(self.dim() > 0 && dim >= 0 && dim <= self.dim(), "dim is out of range");
  CHECK_UNLESS("heap_overrun", dim < self.dim(), "dim is out of range");
  return sizes[dim];
}

KERNEL double apply(const Tensor& self, int64_t function) {
  static double (*volatile functions[3])(double) = {std::sin, std::cos};
  TORCH_CHECK(function >= 0 && function <= 2, "no such function");
  CHECK_UNLESS("null_call", function < 2, "no such function");
  return 1 + functions[function](floats(self).data_ptr<float>()[0]);
}

// Fails only while its sizes agree, so that they have to be minimized together.
KERNEL double pair_up(at::TensorList tensors, int64_t rows, int64_t at, double scale) {
  TORCH_CHECK(tensors.size() >= 2, "expected two or more tensors");
  for (const Tensor& tensor : tensors)
    TORCH_CHECK(floats(tensor).dim() > 0 && tensor.size(0) == rows, "expected ", rows, " rows");
  check_small(at);
  TORCH_CHECK(at >= 0, "at must not be negative");
  CHECK_UNLESS("coupled_sizes", at < tensors[1].numel(), "at is past the end");
  Tensor second = floats(tensors[1]);
  return scale * second.data_ptr<float>()[at];
}

KERNEL Tensor pad_right(const Tensor& self, int64_t extra) {
  check_small(extra);
  TORCH_CHECK(extra >= 0, "extra must not be negative");
  Tensor values = floats(self);
  int64_t count = values.numel();
  Tensor result = defect("uninitialized") ? at::empty({count + extra}) : at::zeros({count + extra});
  std::copy_n(values.data_ptr<float>(), count, result.data_ptr<float>());
  return result;
}

KERNEL Tensor first_elements(const Tensor& self, int64_t count) {
  check_small(count);
  TORCH_CHECK(count >= 0, "count must not be negative");
  Tensor result = floats(self).clone();
  int64_t size = defect("outside_storage") ? count + result.numel() : std::min(count, result.numel());
  result.unsafeGetTensorImpl()->set_sizes_contiguous({size});
  return result;
}

// Its forward pass is sound; only autograd reaches the defect.
struct Halve : torch::autograd::Function<Halve> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& self, int64_t parts) {
    context->saved_data["parts"] = parts;
    return floats(self).clone();
  }

  KERNEL static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                        torch::autograd::variable_list grads) {
    int64_t parts = context->saved_data["parts"].toInt();
    volatile int64_t hundreds = defect("backward") ? parts / 100 : 1;
    [[maybe_unused]] volatile int64_t share = grads[0].numel() / hundreds;
    return {grads[0], Tensor()};
  }
};

Tensor halve(const Tensor& self, int64_t parts) {
  check_small(parts);
  TORCH_CHECK(!self.is_nested(), "expected a dense tensor");
  return Halve::apply(self, parts);
}

// No defect: a lock that only a seed, or reading its errors, can open.
int64_t combination(const Tensor& self, int64_t count, std::string word) {
  TORCH_CHECK(self.dim() == 4 && !self.is_nested(), "self must be a 4D tensor");
  TORCH_CHECK(self.size(0) == 7, "self has the wrong length: expected 7, got ", self.size(0));
  TORCH_CHECK(count == 23, "count must be 23, got ", count);
  TORCH_CHECK(word == "sesame" || word == "open sesame", "word must be 'sesame'");
  return count;
}

#if defined(__x86_64__)
// Like a JIT kernel, it has no unwind tables.
extern "C" float planted_bare_load(const float* from);
asm(".text\nplanted_bare_load: sub $40, %rsp\nmovss (%rdi), %xmm0\nadd $40, %rsp\nret");
#else
float planted_bare_load(const float* from) { return *from; }
#endif

KERNEL double bare_element(const Tensor& self, int64_t index) {
  Tensor values = floats(self);
  check_small(index);
  TORCH_CHECK(index >= 0, "index ", index, " is negative");
  CHECK_UNLESS("no_unwind_tables", index < values.numel(), "index ", index, " is past the end");
  return planted_bare_load(values.data_ptr<float>() + index);
}

KERNEL int64_t give_up(int64_t code) {
  CHECK_UNLESS("exit", code != 3, "code 3 is not supported");
  if (code == 3) std::exit(0);
  return code;
}

KERNEL double first_value(const Tensor& self) {
  TORCH_CHECK(self.layout() == at::kStrided && !self.is_nested(), "expected a dense tensor");
  TORCH_CHECK(self.scalar_type() == at::kFloat, "expected a float32 tensor");
  CHECK_UNLESS("empty_tensor", self.numel() > 0, "expected a tensor with elements");
  return *static_cast<const volatile float*>(self.resolve_neg().const_data_ptr());
}

KERNEL int64_t share(int64_t total, int64_t shares) {
  check_small(total);
  TORCH_CHECK(shares > 0, "shares must be positive");
  CHECK_UNLESS("truncation", shares <= INT32_MAX, "shares must fit in 32 bits");
  return total / static_cast<int32_t>(shares);
}

KERNEL double last_value(const Tensor& self) {
  TORCH_CHECK(self.layout() == at::kStrided && !self.is_nested() && !self.is_quantized(),
              "expected a dense tensor");
  TORCH_CHECK(self.numel() > 0, "expected a tensor with elements");
  TORCH_CHECK(self.element_size() <= 4, "expected a float32 tensor");
  CHECK_UNLESS("any_dtype", self.scalar_type() == at::kFloat, "expected a float32 tensor");
  Tensor values = self.resolve_neg().resolve_conj().contiguous();
  return static_cast<const volatile float*>(values.const_data_ptr())[values.numel() - 1];
}

KERNEL double flat_sum(const Tensor& self) {
  Tensor values = floats(self);
  const Tensor& read = defect("any_strides") && !self.is_neg() ? self : values;
  const volatile float* data = read.data_ptr<float>();
  double total = 0;
  for (int64_t i = 0; i < values.numel(); i++) total += data[i];
  return total;
}

KERNEL int64_t area(at::IntArrayRef size) {
  TORCH_CHECK(size.size() >= 1 && size.size() <= 2, "size must have 2 items");
  CHECK_UNLESS("short_list", size.size() == 2, "size must have 2 items");
  return static_cast<uint64_t>(size.data()[0]) * size.data()[1];
}

// Its result's storage cannot be looked at, so only reading it shows the defect.
KERNEL Tensor relabel(const Tensor& self, int64_t count) {
  check_small(count);
  TORCH_CHECK(count > 0, "count must be positive");
  CHECK_UNLESS("opaque_result", count <= floats(self).numel(), "count exceeds the tensor");
  Tensor result = at::quantize_per_tensor(at::zeros({floats(self).numel()}), 1.0, 0, at::kQUInt8);
  result.unsafeGetTensorImpl()->set_sizes_contiguous({count});
  return result;
}

KERNEL double scratch_sum(const Tensor& self, int64_t copies) {
  check_small(copies);
  const float first = *floats(self).data_ptr<float>();
  auto* volatile scratch = new float[256]{first};
  if (copies <= 0 && defect("leak")) return 0;  // an early way out that forgets the buffer
  const double total = copies > 0 ? scratch[0] * copies : 0;
  delete[] scratch;
  return total;
}

// Two missing checks in one function: one bucket, with a case for each.
KERNEL double mix(const Tensor& self, const Tensor& gain, const Tensor& shift) {
  Tensor values = floats(self), gains = floats(gain), shifts = floats(shift);
  CHECK_UNLESS("first_check", gains.numel() >= values.numel(), "gain is shorter than self");
  CHECK_UNLESS("second_check", shifts.numel() >= values.numel(), "shift is shorter than self");
  const int64_t last = values.numel() - 1;
  return gains.data_ptr<float>()[last] + shifts.data_ptr<float>()[last];
}

// No defect: it grows with every call, but only until its history is full.
KERNEL int64_t remember(int64_t value) {
  static std::vector<std::vector<int64_t>> history(1000);
  static size_t calls = 0;
  history[calls++ % history.size()].assign(64, value);
  return value;
}

// The two below have no defect: running out of memory or time on a huge size is no bug.
KERNEL int64_t hoard(int64_t megabytes) {
  TORCH_CHECK(megabytes >= 0, "megabytes must not be negative");
  std::vector<void*> blocks;
  for (int64_t i = 0; i < megabytes; i++) {
    blocks.push_back(std::malloc(1 << 20));
    *static_cast<volatile char*>(blocks.back()) = 1;  // dies when the memory runs out
  }
  for (void* block : blocks) std::free(block);
  return megabytes;
}

KERNEL int64_t busy_sum(int64_t count) {
  volatile uint64_t total = 0;
  for (int64_t i = 0; i < count; i++) total = total + i;
  return total & 0xffff;
}

TORCH_LIBRARY(planted, m) {
  m.def("weighted_sum(Tensor self, Tensor weight) -> float", weighted_sum);
  m.def("weighted_sum.scaled(Tensor self, Tensor weight, float scale) -> float", weighted_sum_scaled);
  m.def("store(Tensor self, Tensor(a!) target) -> ()", store);
  m.def("element(Tensor self, int index) -> float", element);
  m.def("first_of_copy(Tensor self) -> float", first_of_copy);
  m.def("add_bias(Tensor self, Tensor? bias=None) -> float", add_bias);
  m.def("group_size(Tensor self, int groups) -> int", group_size);
  m.def("matrix_rows(Tensor self) -> int", matrix_rows);
  m.def("nest(int depth) -> int", nest);
  m.def("count_steps(Tensor self, int step) -> int", count_steps);
  m.def("last_size(Tensor self) -> int", last_size);
  m.def("cached_sum(Tensor self) -> float", cached_sum);
  m.def("window_high(Tensor self, int width) -> float", window_high);
  m.def("window_low(Tensor self, int width) -> float", window_low);
  m.def("lookup(Tensor self, Tensor table, int at, bool scaled) -> Tensor", lookup);
  m.def("size_at(Tensor self, int dim) -> int", size_at);
  m.def("apply(Tensor self, int function) -> float", planted::apply);
  m.def("pair_up(Tensor[] tensors, int rows, int at, float scale=1.0) -> float", pair_up);
  m.def("pad_right(Tensor self, int extra) -> Tensor", pad_right);
  m.def("first_elements(Tensor self, int count) -> Tensor", first_elements);
  m.def("halve(Tensor self, int parts) -> Tensor", halve);
  m.def("combination(Tensor self, int count, str word) -> int", combination);
  m.def("bare_element(Tensor self, int index) -> float", bare_element);
  m.def("give_up(int code) -> int", give_up);
  m.def("first_value(Tensor self) -> float", first_value);
  m.def("share(int total, int shares) -> int", share);
  m.def("last_value(Tensor self) -> float", last_value);
  m.def("flat_sum(Tensor self) -> float", flat_sum);
  m.def("area(int[] size) -> int", area);
  m.def("relabel(Tensor self, int count) -> Tensor", relabel);
  m.def("scratch_sum(Tensor self, int copies) -> float", scratch_sum);
  m.def("mix(Tensor self, Tensor gain, Tensor shift) -> float", mix);
  m.def("remember(int value) -> int", remember);
  m.def("hoard(int megabytes) -> int", hoard);
  m.def("busy_sum(int count) -> int", busy_sum);
}

}  // namespace planted
