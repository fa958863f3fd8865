// A whole CUDA program, for what nvcc's own host code asks of the runtime.
#include <cassert>
#include <cstdio>
#include <cstdlib>

__constant__ float scale;

__global__ void sum(const float* values, int count, float* total) {
  assert(count > 0);
  float own = threadIdx.x < count ? expf(values[threadIdx.x]) * scale : 0;
  for (int step = 16; step; step /= 2) own += __shfl_down_sync(~0u, own, step);
  if (threadIdx.x % 32 == 0) atomicAdd(total, own);
}

int main(int, char** arguments) {
  int count = atoi(arguments[1]), threads = atoi(arguments[2]);
  float *values, *total, two = 2, result = -1;
  cudaMalloc(&values, 40 * sizeof(float));
  cudaMalloc(&total, sizeof(float));
  cudaMemset(values, 0, 40 * sizeof(float));
  cudaMemset(total, 0, sizeof(float));
  cudaMemcpyToSymbol(scale, &two, sizeof two);
  sum<<<1, threads>>>(values, count, total);
  const char* waited = cudaGetErrorName(cudaDeviceSynchronize());
  const char* last = cudaGetErrorName(cudaGetLastError());
  cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost);
  printf("%g %s %s\n", result, waited, last);
}
