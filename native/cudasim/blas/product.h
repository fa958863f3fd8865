// The one computation behind every product of cuBLAS and cuBLASLt.
#pragma once

#include <complex>

#include "api/entry.h"

namespace cudasim::blas {

enum Result { OK = 0, NOT_INITIALIZED = 1, INVALID = 7, EXECUTION_FAILED = 13, UNSUPPORTED = 15 };

// cudaDataType.
enum Type { F32, F64, F16, I8, C32, C64, U8 = 8, I32 = 10, BF16 = 14, FP8_E4M3 = 28, FP8_E5M2 };
enum Operation { PLAIN, TRANSPOSED, CONJUGATE_TRANSPOSED };

using Scalar = std::complex<double>;

// Element (i, j) lies `i * row_step + j * column_step` elements from `data`.
struct Matrix {
  const void* data;
  Type type;
  int64_t row_step, column_step;
  bool is_conjugated = false;

  // Of column-major storage.
  static Matrix of(const void* data, Type type, int64_t leading, int operation = PLAIN);
  Matrix after(int64_t elements) const;
};

// D = activation(alpha * A * B + beta * C + bias) * scale, where A is m by k.
struct Product {
  const char* function;  // for reports
  int64_t m, n, k;
  Scalar alpha, beta;
  Matrix a, b, c, d;
  Matrix bias{};  // a column, or no data
  enum { NONE, RELU, GELU } activation = NONE;
  double scale = 1;
};

// Checks every operand that is used against its allocation.
void compute(const Product& product);

int bytes_of(Type type);
Scalar read_scalar(const void* pointer, Type type, bool is_on_device, const char* function);
void write_scalar(void* pointer, Type type, Scalar value, bool is_on_device, const char* function);
// The type of alpha and beta for a cublasComputeType_t. Voids the call for types that are no pair.
Type scale_type(int compute_type, Type inputs, Type result);

// Runs `work`, which gives a Result.
template <class Work> int attempt_blas(Work work) {
  Result result = EXECUTION_FAILED;
  Error error = attempt_on_device([&] { return result = work(), SUCCESS; });
  return error == NOT_SUPPORTED ? UNSUPPORTED : result;
}

}  // namespace cudasim::blas
