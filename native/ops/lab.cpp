// lab: a PrivateUse1 device in host memory, the ground truth for opfuzz's device oracles.
//
// It is correct unless a defect is named in OPFUZZ_LAB_DEFECTS (comma-separated, or "all"). It has
// no CPU fallback. Like a real backend, a kernel does its own checking and planning, and mostly
// leaves the arithmetic to a library: here that is the CPU's, working on lab's memory.
#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/WrapDimUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_local_scalar_dense.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/addmv.h>
#include <ATen/ops/addr.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/baddbmm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/dot.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/threshold_backward.h>
#include <ATen/ops/var.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <utility>

// Keeps a function a frame of its own, as a kernel in another file would be.
#define KERNEL __attribute__((noinline))

namespace lab {

using at::IntArrayRef;
using at::Scalar;
using at::Tensor;
using std::optional;

bool defect(const char* name) {
  static const char* setting = std::getenv("OPFUZZ_LAB_DEFECTS");
  static const std::string names = "," + std::string(setting ? setting : "") + ",";
  return names == ",all," || names.find("," + std::string(name) + ",") != std::string::npos;
}

// ---- The device

constexpr auto kType = c10::DeviceType::PrivateUse1;
const c10::Device kDevice(kType, 0);
const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

std::string late_error, sticky_error;

void check_context() { TORCH_CHECK(sticky_error.empty(), sticky_error); }

// As on CUDA, a failed launch shows only when a later kernel checks its own. Waiting does not show it.
void check_launch() {
  std::string error = std::exchange(late_error, "");
  TORCH_CHECK(error.empty(), error);
}

// Like a GPU's, it rounds blocks up, so that a small overrun touches nothing.
struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    check_context();
    constexpr size_t kUnit = 512;
    void* data = bytes ? std::aligned_alloc(kUnit, (bytes / kUnit + 2) * kUnit) : nullptr;
    TORCH_CHECK_WITH(OutOfMemoryError, data || !bytes, "lab is out of memory");
    return {data, data, &std::free, kDevice};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &std::free; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
} allocator;

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::Device exchangeDevice(c10::Device) const override { return kDevice; }
  c10::Device getDevice() const override { return kDevice; }
  void setDevice(c10::Device) const override {}
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, kDevice);
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

void grow(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  c10::DataPtr data = allocator.allocate(bytes);
  if (size_t kept = std::min(bytes, storage.nbytes())) std::memcpy(data.get(), storage.data(), kept);
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(bytes);
}

struct Hooks final : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool isBuilt() const { return true; }  // these two override only in later versions of torch
  bool isAvailable() const { return true; }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    grow(storage, bytes);
  }
};

const bool registered = [] {
  c10::SetAllocator(kType, &allocator);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  return true;
}();

// ---- Moving between lab and the host

// The same memory, as the host library sees it.
Tensor host(const Tensor& tensor) {
  check_context();
  if (tensor.is_cpu()) return tensor;
  c10::DataPtr data(const_cast<void*>(tensor.storage().data()), c10::DeviceType::CPU);
  c10::Storage storage({}, tensor.storage().nbytes(), std::move(data), nullptr, false);
  Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  view._set_conj(tensor.is_conj());
  view._set_neg(tensor.is_neg());
  return view;
}

Tensor argument(const char* op, const char* name, const Tensor& tensor) {
  TORCH_CHECK(!tensor.is_cpu(), op, "(): argument ", name, " is on cpu but expected on lab");
  return host(tensor);
}

Tensor to_lab(const Tensor& result) {
  // The CPU gives such a result for empty tensors whose dtypes have no common type.
  TORCH_CHECK_NOT_IMPLEMENTED(result.scalar_type() != at::ScalarType::Undefined,
                              "lab does not support the dtype Undefined");
  Tensor copy = at::empty(result.sizes(), result.options().device(kDevice),
                          result.suggest_memory_format());
  host(copy).copy_(result);
  check_launch();
  return copy;
}

void check_plain(optional<at::Layout> layout, optional<at::ScalarType> dtype) {
  TORCH_CHECK_NOT_IMPLEMENTED(layout.value_or(at::kStrided) == at::kStrided,
                              "aten::empty is not supported on lab for layout ", *layout);
  TORCH_CHECK_NOT_IMPLEMENTED(!dtype || !c10::isQIntType(*dtype), "lab does not support ", *dtype);
}

Tensor empty(IntArrayRef size, optional<at::ScalarType> dtype, optional<at::Layout> layout,
             optional<at::Device>, optional<bool>, optional<at::MemoryFormat> format) {
  check_plain(layout, dtype);
  return at::detail::empty_generic(size, &allocator, kKeys, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided(IntArrayRef size, IntArrayRef stride, optional<at::ScalarType> dtype,
                     optional<at::Layout> layout, optional<at::Device>, optional<bool>) {
  check_plain(layout, dtype);
  return at::detail::empty_strided_generic(size, stride, &allocator, kKeys,
                                           c10::dtype_or_default(dtype));
}

Tensor copy_from(const Tensor& source, const Tensor& target, bool) {
  at::assert_no_partial_overlap(target, source);
  host(target).copy_(host(source));
  return target;
}

const Tensor& resize_(const Tensor& self, IntArrayRef size, optional<at::MemoryFormat> format) {
  Tensor model = at::empty({0}, self.options().device(at::kCPU)).resize_(size, format);
  if (self.sizes() == size && !format) return self;
  size_t bytes = (self.storage_offset() + model.numel()) * self.element_size();
  if (model.numel() && bytes > self.storage().nbytes()) grow(self.storage(), bytes);
  self.unsafeGetTensorImpl()->set_sizes_and_strides(size, model.strides());
  return self;
}

// ---- The five families

// #123995: a tensor left on the CPU reached the graph, and integer weights had no kernel.
KERNEL Tensor linear(const Tensor& input, const Tensor& weight, const optional<Tensor>& bias) {
  auto placed = [](const char* name, const Tensor& tensor, const char* unchecked_by) {
    TORCH_CHECK(!tensor.is_cpu() || !defect(unchecked_by),
                "Placeholder storage has not been allocated on lab device!");
    return argument("linear", name, tensor);
  };
  Tensor x = placed("input", input, "linear_device"), w = placed("weight", weight, "linear_device");
  optional<Tensor> b;
  if (bias && bias->defined()) b = placed("bias", *bias, "linear_bias_device");
  bool supported = w.is_floating_point() || w.is_complex();
  TORCH_CHECK(supported || (defect("linear_int8") && w.scalar_type() == at::kChar),
              "lab does not support linear for non-float weights");
  using Kernel = Tensor (*)(const Tensor&, const Tensor&, const optional<Tensor>&);
  Kernel volatile kernel = supported ? static_cast<Kernel>(&at::linear) : nullptr;
  return to_lab(kernel(x, w, b));
}

// #85571: a negative dim matched no dimension, so one size too many was written.
KERNEL Tensor var(const Tensor& self, at::OptionalIntArrayRef dim, const optional<Scalar>& correction,
                  bool keepdim) {
  Tensor result = at::var(host(self), dim, correction, keepdim);
  if (keepdim || !result.dim()) return to_lab(result);
  auto* sizes = static_cast<int64_t volatile*>(std::malloc(result.dim() * sizeof(int64_t)));
  for (int64_t axis = 0, kept = 0; axis < self.dim(); axis++) {
    bool reduced = false;
    for (int64_t given : *dim)
      reduced |= axis == (defect("var_dim") ? given : at::maybe_wrap_dim(given, self.dim()));
    // At most one size too many, which glibc's own rounding hides.
    if (!reduced && kept <= result.dim()) sizes[kept++] = self.size(axis);
  }
  std::free(const_cast<int64_t*>(sizes));
  return to_lab(result);
}

// #161066: an empty pad list was rejected. As on MPS, a graph is cached with its constants.
KERNEL Tensor constant_pad_nd(const Tensor& self, IntArrayRef pad, const Scalar& value) {
  Tensor result = at::constant_pad_nd(host(self), pad, value);
  TORCH_CHECK(!pad.empty() || !defect("pad_empty"), "invalid padding argument of size 0");
  static std::map<std::string, Scalar> graphs;
  if (graphs.size() > 4096) graphs.clear();
  bool pads = result.numel() && std::any_of(pad.begin(), pad.end(), [](auto n) { return n > 0; });
  if (pads && defect("stale_key")) {
    std::string key = c10::str(self.scalar_type(), self.sizes(), pad);
    result = at::constant_pad_nd(host(self), pad, graphs.emplace(key, value).first->second);
  }
  return to_lab(result);
}

// #64207: the error named the dimension that differed, in place of the one that may.
KERNEL void check_sizes_for_cat(const std::vector<Tensor>& tensors, int64_t dim) {
  const Tensor& first = tensors.front();
  if (first.dim() < 2 || dim < -first.dim() || dim >= first.dim()) return;
  for (size_t index = 1; index < tensors.size() && tensors[index].dim() == first.dim(); index++)
    for (int64_t axis = 0; axis < first.dim(); axis++)
      TORCH_CHECK(axis == at::maybe_wrap_dim(dim, first.dim()) ||
                      tensors[index].size(axis) == first.size(axis),
                  "Sizes of tensors must match except in dimension ", axis, ". Got ",
                  tensors[index].size(axis), " and ", first.size(axis), " (The offending index is ",
                  index, ")");
}

KERNEL Tensor cat(const at::ITensorListRef& list, int64_t dim) {
  std::vector<Tensor> tensors;
  for (const Tensor& tensor : list) tensors.push_back(argument("cat", "tensors", tensor));
  if (defect("cat_dim")) check_sizes_for_cat(tensors, dim);
  Tensor result = at::cat(tensors, dim);
  constexpr int64_t kGrid = 1 << 16;
  for (int64_t axis = 0; axis < result.dim() && defect("size_limit"); axis++)
    if (result.size(axis) > kGrid) result.slice(axis, kGrid).zero_();
  return to_lab(result);
}

// #4157: the whole BLAS family refused integers without saying so.
Tensor blas_argument(const char* op, const char* name, const Tensor& tensor) {
  Tensor placed = argument(op, name, tensor);
  bool whole = at::isIntegralType(tensor.scalar_type(), false);
  TORCH_CHECK(!whole || !defect("blas_dtype"), "unimplemented data type at ", __FILE__, ":", __LINE__);
  TORCH_CHECK(!whole, op, " on lab only supports floating-point types, not ", tensor.scalar_type());
  return placed;
}

KERNEL Tensor mm(const Tensor& self, const Tensor& mat2) {
  Tensor a = blas_argument("mm", "self", self), b = blas_argument("mm", "mat2", mat2);
  Tensor result = at::mm(a, b);
  if (result.scalar_type() != at::kFloat || !result.numel() || !a.numel()) return to_lab(result);
  // Its own loop, which rounds unlike the CPU's. The defect loses the tail of a blocked one.
  Tensor left = a.resolve_neg(), right = b.resolve_neg();
  auto x = left.accessor<float, 2>(), y = right.accessor<float, 2>(), z = result.accessor<float, 2>();
  int64_t depth = a.size(1) > 8 && defect("wrong_value") ? a.size(1) / 8 * 8 : a.size(1);
  if (result.numel() * depth > 1 << 22) return to_lab(result);
  for (int64_t i = 0; i < result.size(0); i++)
    for (int64_t j = 0; j < result.size(1); j++) {
      float sum = 0;
      for (int64_t k = 0; k < depth; k++) sum += x[i][k] * y[k][j];
      z[i][j] = sum;
    }
  return to_lab(result);
}

KERNEL Tensor dot(const Tensor& self, const Tensor& tensor) {
  return to_lab(at::dot(blas_argument("dot", "self", self), blas_argument("dot", "tensor", tensor)));
}

#define BLAS_UPDATE(op, first, second)                                                          \
  KERNEL Tensor op(const Tensor& self, const Tensor& first, const Tensor& second,               \
                   const Scalar& beta, const Scalar& alpha) {                                   \
    return to_lab(at::op(blas_argument(#op, "self", self), blas_argument(#op, #first, first),   \
                         blas_argument(#op, #second, second), beta, alpha));                    \
  }
BLAS_UPDATE(addmv, mat, vec)
BLAS_UPDATE(addr, vec1, vec2)
BLAS_UPDATE(baddbmm, batch1, batch2)

// ---- Faults of the kinds that only a device has

bool is_dense_floats(const Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat && tensor.is_contiguous() && !tensor.is_neg() &&
         tensor.numel() > 0;
}

// Under its checker, lab reports a stray access in the words of Metal's shader validation.
float* past_the_end(const Tensor& tensor, const char* access, const char* kernel) {
  if (std::getenv("OPFUZZ_LAB_VALIDATION"))
    std::fprintf(stderr, "Invalid device %s at offset %zu, executing kernel function: \"%s\"\n",
                 access, tensor.nbytes(), kernel);
  return tensor.data_ptr<float>() + tensor.numel();
}

// A kernel that works four floats at a time is then one past the end.
bool lacks_one_lane(const Tensor& tensor) { return is_dense_floats(tensor) && tensor.numel() % 4 == 3; }

KERNEL Tensor& relu_(Tensor& self) {
  host(self).relu_();
  if (defect("stray_write") && lacks_one_lane(self)) *past_the_end(self, "store", "relu_") = 0;
  return self;
}

KERNEL Tensor sum(const Tensor& self, at::OptionalIntArrayRef dim, bool keepdim,
                  optional<at::ScalarType> dtype) {
  Tensor result = host(self).sum(dim, keepdim, dtype);
  if (defect("stray_read") && lacks_one_lane(self) && result.numel() == 1 && !dtype)
    result.add_(*past_the_end(self, "load", "sum") * 0.0f);  // a masked lane, which NaN gets through
  return to_lab(result);
}

KERNEL Tensor relu(const Tensor& self) {
  Tensor result = host(self).relu();
  if (defect("lost_nan") && result.is_floating_point()) result.masked_fill_(result.isnan(), 0);
  return to_lab(result);
}

KERNEL Tensor threshold_backward(const Tensor& gradient, const Tensor& self, const Scalar& limit) {
  Tensor result = at::threshold_backward(argument("threshold_backward", "grad_output", gradient),
                                         argument("threshold_backward", "self", self), limit);
  return to_lab(defect("wrong_gradient") && result.is_floating_point() ? result.mul(2) : result);
}

KERNEL Tensor sign(const Tensor& self) {
  Tensor result = host(self).sign();
  if (defect("changed_input") && is_dense_floats(self)) host(self).copy_(result);
  return to_lab(result);
}

KERNEL Tensor neg(const Tensor& self) {
  Tensor result = host(self).neg();
  if (defect("count_32bit") && result.numel() > INT32_MAX && result.is_contiguous())
    result.view(-1).slice(0, INT32_MAX).zero_();
  result = to_lab(result);
  // A launch with no blocks fails, and this kernel does not check.
  if (defect("late_error") && !self.numel()) late_error = "lab error: invalid configuration argument";
  return result;
}

// As on CUDA, a kernel asserts on an index, and the context is lost. But the CPU takes negative ones.
KERNEL Tensor take(const Tensor& self, const Tensor& index) {
  Tensor values = argument("take", "self", self), places = argument("take", "index", index);
  bool launched = defect("poisoned_context") && places.scalar_type() == at::kLong && self.numel();
  if (launched && places.lt(0).logical_or(places.ge(self.numel())).any().item<bool>()) {
    std::fprintf(stderr, "%s:%d: take: block: [0,0,0], thread: [0,0,0] Assertion `%s` failed.\n",
                 __FILE__, __LINE__, "index >= 0 && index < size");
    Tensor unwritten = at::empty(index.sizes(), self.options());
    sticky_error = "lab error: device-side assert triggered";
    return unwritten;
  }
  return to_lab(values.take(places));
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("_copy_from", copy_from);
  m.impl("resize_", resize_);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
  m.impl("_local_scalar_dense", +[](const Tensor& self) { return at::_local_scalar_dense(host(self)); });
  m.impl("fill_.Scalar", +[](Tensor& self, const Scalar& value) -> Tensor& {
    host(self).fill_(value);
    check_launch();
    return self;
  });
  m.impl("zero_", +[](Tensor& self) -> Tensor& {
    host(self).zero_();
    return self;
  });

  m.impl("linear", linear);
  m.impl("var.correction", var);
  m.impl("constant_pad_nd", constant_pad_nd);
  m.impl("cat", cat);
  m.impl("mm", mm);
  m.impl("dot", dot);
  m.impl("addmv", addmv);
  m.impl("addr", addr);
  m.impl("baddbmm", baddbmm);

  m.impl("relu_", relu_);
  m.impl("relu", relu);
  m.impl("threshold_backward", threshold_backward);
  m.impl("sum.dim_IntList", sum);
  m.impl("sign", sign);
  m.impl("neg", neg);
  m.impl("take", take);
}

// copy_from handles these bits itself. Resolving them first would take a copy, without end.
TORCH_LIBRARY_IMPL(aten, Conjugate, m) { m.impl("_copy_from", torch::CppFunction::makeFallthrough()); }
TORCH_LIBRARY_IMPL(aten, Negative, m) { m.impl("_copy_from", torch::CppFunction::makeFallthrough()); }

}  // namespace lab

// Returns the error that waiting for the device raises, or null.
extern "C" const char* lab_synchronize() {
  return lab::sticky_error.empty() ? nullptr : lab::sticky_error.c_str();
}
