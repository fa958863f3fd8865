// Kernels with planted faults, for `opfuzz doctor --device cuda`. faults.py makes them operators.
#undef NDEBUG
#include <cassert>

#include <cuda_runtime.h>

__global__ void read_at(float* result, float* data, long long index) { *result = data[index]; }

__global__ void write_at(float*, float* data, long long index) { data[index] = 0; }

__global__ void assert_on(float* result, float* data, long long index) {
  assert(index == 0);
  *result = data[0];
}

__global__ void read_unset(float* result, float*, long long) { *result += 1; }

__global__ void race(float* result, float* data, long long) {
  __shared__ volatile float slot;
  slot = data[0];
  if (threadIdx.x == 0) *result = slot;
}

#define LAUNCHER(kernel, threads)                                                \
  extern "C" void launch_##kernel(float* result, float* data, long long index) { \
    kernel<<<1, threads>>>(result, data, index);                                 \
  }
LAUNCHER(read_at, 1)
LAUNCHER(write_at, 1)
LAUNCHER(assert_on, 1)
LAUNCHER(read_unset, 1)
LAUNCHER(race, 64)
