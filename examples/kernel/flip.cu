#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

__global__ void flip_rows(float* y, const float* x, int width) {
  __shared__ float row[256];
  int64_t start = int64_t(blockIdx.x) * width;
  row[threadIdx.x] = x[start + threadIdx.x];
  y[start + threadIdx.x] = row[width - 1 - threadIdx.x];
}

at::Tensor flip(const at::Tensor& x) {
  TORCH_CHECK(x.dim() == 2 && x.scalar_type() == at::kFloat, "x must be a float32 matrix");
  TORCH_CHECK(x.size(0) < 1LL << 31 && x.size(1) <= 256, "x must have under 2^31 rows of up to 256");
  c10::cuda::CUDAGuard guard(x.device());
  at::Tensor rows = x.contiguous(), y = rows.new_empty(x.sizes());
  if (y.numel() == 0) return y;
  flip_rows<<<x.size(0), x.size(1), 0, at::cuda::getCurrentCUDAStream()>>>(
      y.data_ptr<float>(), rows.data_ptr<float>(), x.size(1));
  return y;
}

TORCH_LIBRARY(mine, m) { m.def("flip(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(mine, CUDA, m) { m.impl("flip", flip); }
