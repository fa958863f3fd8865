// CUDA kernels with a planted defect each, and launchers for ctypes. kernels.py makes them
// operators.
//
// With `broken` false each is its own mended twin. A finding belongs on a line that names its
// defect.
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <mma.h>

#include <algorithm>
#include <cstdint>

constexpr int THREADS = 64, TAPS = 8, MOST_BLOCKS = 1 << 20;
constexpr unsigned ALL = 0xffffffff;

__device__ int64_t element() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// Memory

template <bool broken> __global__ void twice(float* y, const float* x, int64_t n) {
  int64_t i = element();
  if (broken ? i <= n : i < n) y[i] = 2 * x[i];  // global_overrun
}

template <bool broken> __global__ void pair_sums(float* y, const float* x, int64_t n) {
  __shared__ float tile[THREADS + !broken];
  int64_t i = element();
  tile[threadIdx.x] = i < n ? x[i] : 0;
  if (!broken && threadIdx.x == 0) tile[THREADS] = i + THREADS < n ? x[i + THREADS] : 0;
  __syncthreads();
  if (i < n) y[i] = tile[threadIdx.x] + tile[threadIdx.x + 1];  // shared_overrun
}

__global__ void power(float* y, const float* x, int64_t n, int k) {
  int64_t i = element();
  if (i >= n) return;
  float powers[TAPS];
  powers[0] = 1;
  for (int j = 1; j < TAPS; j++) powers[j] = powers[j - 1] * x[i];
  y[i] = powers[k];  // local_overrun
}

__constant__ float gains[TAPS] = {1, 2, 3, 4, 5, 6, 7, 8};

__global__ void gain(float* y, const float* x, int64_t n, int k) {
  int64_t i = element();
  if (i < n) y[i] = x[i] * gains[k];  // constant_overrun
}

template <bool broken> __global__ void negate(float* y, const float* x, int64_t n) {
  int64_t i = 4 * element();
  if (i + 4 <= n && (broken || uintptr_t(x) % sizeof(float4) == 0)) {
    float4 v = *reinterpret_cast<const float4*>(x + i);  // misaligned_load
    *reinterpret_cast<float4*>(y + i) = {-v.x, -v.y, -v.z, -v.w};
  } else {
    for (int64_t j = i; j < n && j < i + 4; j++) y[j] = -x[j];
  }
}

__global__ void copy(float* y, const float* x, int64_t n) {
  int64_t i = element();
  if (i < n) y[i] = x[i];  // use_after_free
}

// Threads

template <bool broken> __global__ void block_firsts(float* y, const float* x, int64_t n) {
  __shared__ float tile[THREADS];
  int64_t i = element();
  tile[threadIdx.x] = i < n ? x[i] : 0;  // shared_race
  if (!broken) __syncthreads();
  if (i < n) y[i] = tile[0];  // shared_race
}

template <bool broken> __global__ void count_positive(int* y, const float* x, int64_t n) {
  int64_t i = element();
  if (i >= n || !(x[i] > 0)) return;
  if (broken)
    *y += 1;  // global_race
  else
    atomicAdd(y, 1);
}

template <bool broken> __global__ void staged(float* y, const float* x, int64_t n) {
  __shared__ float tile[THREADS];
  int64_t i = element();
  tile[threadIdx.x] = i < n ? x[i] : 0;
  if (!broken || threadIdx.x < 32) __syncthreads();  // divergent_barrier
  if (i < n) y[i] = tile[threadIdx.x];
}

template <bool broken> __global__ void warp_firsts(float* y, const float* x, int64_t n) {
  int64_t i = element();
  float first = __shfl_sync(broken ? 0xffff : ALL, i < n ? x[i] : 0, 0);  // shuffle_mask
  if (i < n) y[i] = first;
}

template <bool broken> __global__ void neighbours(float* y, const float* x, int64_t n) {
  int64_t i = element();
  if (broken && i >= n) return;
  float other = __shfl_xor_sync(ALL, i < n ? x[i] : 0, 1);  // idle_lane
  if (i < n) y[i] = other;
}

template <bool broken> __global__ void count_negative(int* y, const float* x, int64_t n) {
  int64_t i = element();
  unsigned votes = __ballot_sync(broken ? ALL - 1 : ALL, i < n && x[i] < 0);  // vote_mask
  if (threadIdx.x % 32 == 0) atomicAdd(y, __popc(votes));
}

// What was never written

template <bool broken> __global__ void count_large(int* y, const float* x, int64_t n) {
  __shared__ int marks[THREADS];
  int64_t i = element();
  if (!broken || i < n) marks[threadIdx.x] = i < n && x[i] > 1;
  __syncthreads();
  if (threadIdx.x) return;
  int total = 0;
  for (int j = 0; j < THREADS; j++) total += marks[j];  // uninitialized_shared
  atomicAdd(y, total);
}

__global__ void shifted(float* y, const float* x, int64_t n, const int* shifts) {
  int64_t i = element();
  if (i < n) y[i] = x[(i + unsigned(shifts[0])) % n];  // uninitialized_address
}

__global__ void unless_skipped(float* y, const float* x, int64_t n, const int* skips) {
  int64_t i = element();
  if (i < n && skips[0] <= 0) y[i] = x[i];  // uninitialized_branch
}

template <bool broken> __global__ void rectify(float* y, const float* x, int64_t n) {
  int64_t i = element();
  if (i < n && (!broken || x[i] > 0)) y[i] = x[i] <= 0 ? 0 : x[i];  // unwritten_result
}

// Launches. A launch's finding is at its kernel's first line.

#define PLUS_ONE(name)                                                                        \
  __global__ void name(float* y, const float* x, int64_t n) {                                 \
    for (int64_t i = element(); i < n; i += int64_t(gridDim.x) * blockDim.x) y[i] = x[i] + 1; \
  }
PLUS_ONE(on_any_grid)    // empty_launch
PLUS_ONE(in_one_block)   // block_limit
PLUS_ONE(unchecked)      // swallowed_error
PLUS_ONE(on_a_stream)    // default_stream
PLUS_ONE(on_the_device)  // current_device

__global__ void by_rows(float* y, const float* x, int64_t n) {  // grid_limit
  for (int64_t i = blockIdx.y; i < n; i += gridDim.y) y[i] = x[i] + 1;
}

__global__ void through_shared(float* y, const float* x, int64_t n, int room) {  // shared_limit
  extern __shared__ float staging[];
  int64_t start = int64_t(blockIdx.x) * room;
  for (int j = threadIdx.x; j < room && start + j < n; j += blockDim.x) {
    staging[j] = x[start + j];
    y[start + j] = staging[j] + 1;
  }
}

// Indices and values

template <class Index> __global__ void halve(float* y, const float* x, int64_t n) {
  Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] / 2;  // signed_overflow
}

template <class Index> __global__ void thrice(float* y, const float* x, int64_t n) {
  Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 3 * x[i];  // unsigned_overflow
}

template <bool broken> __global__ void round_down(float* y, const float* x, int64_t n) {
  int64_t i = element();
  if (i < n) y[i] = broken ? truncf(x[i]) : floorf(x[i]);
}

// One warp multiplies a 16 by 16 tile by a matrix of ones.
template <bool broken> __global__ void tile_sums(float* y, const half* x) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) half tile[256];
  int64_t start = int64_t(blockIdx.x) * 256;
  __pipeline_memcpy_async(tile + 8 * threadIdx.x, x + start + 8 * threadIdx.x, 16);
  __pipeline_commit();
  if (!broken) __pipeline_wait_prior(0);
  __syncwarp();
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, col_major> ones;
  fragment<accumulator, 16, 16, 16, float> sums;
  load_matrix_sync(left, tile, 16);  // unfinished_copy
  fill_fragment(ones, 1);
  fill_fragment(sums, 0);
  mma_sync(sums, left, ones, sums);
  store_matrix_sync(y + start, sums, 16, mem_row_major);
}

struct Call {
  void *y, *x, *scratch;
  cudaStream_t stream;
  int64_t n, k, broken;

  unsigned blocks(int each = THREADS) const { return (n + each - 1) / each; }
  unsigned few_blocks() const {
    return std::min<int64_t>((n + THREADS - 1) / THREADS, MOST_BLOCKS);
  }

  template <class Y, class... More, class... Given>
  void launch(void (*kernel)(Y*, const float*, int64_t, More...), dim3 grid, int threads,
              size_t shared, Given... more) const {
    kernel<<<grid, threads, shared, stream>>>(static_cast<Y*>(y), static_cast<float*>(x), n,
                                              more...);
  }

  template <class Kernel, class... Given> void run(Kernel kernel, Given... more) const {
    launch(kernel, blocks(), THREADS, 0, more...);
  }
};

#define LAUNCHER(name) extern "C" void launch_##name(Call& call)
#define EITHER(name, kernel) \
  LAUNCHER(name) { call.run(call.broken ? kernel<true> : kernel<false>); }

EITHER(global_overrun, twice)
EITHER(shared_overrun, pair_sums)
EITHER(shared_race, block_firsts)
EITHER(global_race, count_positive)
EITHER(divergent_barrier, staged)
EITHER(shuffle_mask, warp_firsts)
EITHER(idle_lane, neighbours)
EITHER(vote_mask, count_negative)
EITHER(uninitialized_shared, count_large)
EITHER(unwritten_result, rectify)
EITHER(wrong_value, round_down)
LAUNCHER(local_overrun) { call.run(power, call.k); }
LAUNCHER(constant_overrun) { call.run(gain, call.k); }
LAUNCHER(use_after_free) { call.run(copy); }
LAUNCHER(uninitialized_address) { call.run(shifted, static_cast<int*>(call.scratch)); }
LAUNCHER(uninitialized_branch) { call.run(unless_skipped, static_cast<int*>(call.scratch)); }
LAUNCHER(signed_overflow) { call.run(call.broken ? halve<int> : halve<int64_t>); }
LAUNCHER(unsigned_overflow) { call.run(call.broken ? thrice<unsigned> : thrice<int64_t>); }
LAUNCHER(current_device) { call.run(on_the_device); }

LAUNCHER(misaligned_load) {
  call.launch(call.broken ? negate<true> : negate<false>, call.blocks(4 * THREADS), THREADS, 0);
}

LAUNCHER(empty_launch) {
  if (call.n || call.broken) call.launch(on_any_grid, call.few_blocks(), THREADS, 0);
}

LAUNCHER(block_limit) {
  int threads = std::min<int64_t>(call.n, call.broken ? 1 << 20 : 1024);
  call.launch(in_one_block, call.blocks(threads), threads, 0);
}

LAUNCHER(grid_limit) {
  call.launch(by_rows, dim3(1, std::min<int64_t>(call.n, call.broken ? 1 << 20 : 65535)), 1, 0);
}

LAUNCHER(shared_limit) {
  int room = std::min<int64_t>(call.n, call.broken ? 1 << 20 : 1024);
  call.launch(through_shared, call.blocks(room), THREADS, room * sizeof(float), room);
}

LAUNCHER(swallowed_error) {
  call.launch(unchecked, call.few_blocks(), call.broken && call.n > 1024 ? 2048 : THREADS, 0);
  cudaGetLastError();
}

LAUNCHER(default_stream) {
  if (call.broken) call.stream = nullptr;
  call.run(on_a_stream);
}

LAUNCHER(unfinished_copy) {
  auto kernel = call.broken ? tile_sums<true> : tile_sums<false>;
  kernel<<<call.blocks(256), 32, 0, call.stream>>>(static_cast<float*>(call.y),
                                                   static_cast<half*>(call.x));
}
