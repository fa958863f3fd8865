#include "blas/product.h"

#include "device/faults.h"
#include "device/formats.h"

namespace cudasim::blas {
namespace {

// About as many as take the time of one warp instruction.
constexpr int MULTIPLICATIONS_PER_INSTRUCTION = 16;

template <class T> T get(const char* data) {
  T value;
  memcpy(&value, data, sizeof value);
  return value;
}

template <class T> void put(char* data, T value) { memcpy(data, &value, sizeof value); }

Scalar value_at(const char* data, Type type) {
  switch (type) {
    case F32: return get<float>(data);
    case F64: return get<double>(data);
    case F16: return widen(get<uint16_t>(data), HALF);
    case BF16: return widen(get<uint16_t>(data), BFLOAT);
    case FP8_E4M3: return widen(get<uint8_t>(data), E4M3);
    case FP8_E5M2: return widen(get<uint8_t>(data), E5M2);
    case I8: return get<int8_t>(data);
    case U8: return get<uint8_t>(data);
    case I32: return get<int32_t>(data);
    case C32: return Scalar(get<std::complex<float>>(data));
    default: return get<Scalar>(data);
  }
}

void set_value(char* data, Type type, Scalar value) {
  double real = value.real();
  switch (type) {
    case F32: return put<float>(data, real);
    case F64: return put(data, real);
    case F16: return put<uint16_t>(data, narrow(real, HALF));
    case BF16: return put<uint16_t>(data, narrow(real, BFLOAT));
    case FP8_E4M3: return put<uint8_t>(data, narrow(real, E4M3, Rounding::nearest, true));
    case FP8_E5M2: return put<uint8_t>(data, narrow(real, E5M2, Rounding::nearest, true));
    case I8: return put<int8_t>(data, std::clamp(std::rint(real), -128.0, 127.0));
    case U8: return put<uint8_t>(data, std::clamp(std::rint(real), 0.0, 255.0));
    case I32: return put<int32_t>(data, int64_t(real));
    case C32: return put(data, std::complex<float>(value));
    default: return put(data, value);
  }
}

// A matrix whose every element is there.
class Checked {
 public:
  Checked(const Matrix& matrix, int64_t rows, int64_t columns, Access access, const char* function)
      : matrix_(matrix), bytes_(bytes_of(matrix.type)) {
    if (!rows || !columns) return;
    int64_t down = (rows - 1) * matrix.row_step, across = (columns - 1) * matrix.column_step;
    int64_t first = std::min<int64_t>(down, 0) + std::min<int64_t>(across, 0),
            count = std::abs(down) + std::abs(across) + 1;
    data_ =
        checked_range(matrix.after(first).data, count * bytes_, access, function) - first * bytes_;
  }

  char* at(int64_t row, int64_t column) const {
    return data_ + (row * matrix_.row_step + column * matrix_.column_step) * bytes_;
  }

  Scalar value(int64_t row, int64_t column) const {
    Scalar found = value_at(at(row, column), matrix_.type);
    return matrix_.is_conjugated ? std::conj(found) : found;
  }

 private:
  const Matrix& matrix_;
  int64_t bytes_;
  char* data_ = nullptr;
};

double activated(double x, int activation) {
  if (activation == Product::RELU) return x < 0 ? 0 : x;
  // The documentation gives this approximation.
  return activation == Product::GELU
             ? x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)))
             : x;
}

// T is double or Scalar.
template <class T> void compute_in(const Product& p) {
  auto as_t = [](Scalar value) {
    if constexpr (std::is_same_v<T, double>)
      return value.real();
    else
      return value;
  };
  // What is multiplied by zero need not be there.
  int64_t k = p.alpha == 0.0 ? 0 : p.k;
  Checked a(p.a, p.m, k, Access::read, p.function), b(p.b, k, p.n, Access::read, p.function);
  Checked c(p.c, p.beta == 0.0 ? 0 : p.m, p.n, Access::read, p.function);
  Checked bias(p.bias, p.bias.data ? p.m : 0, 1, Access::read, p.function);
  Checked d(p.d, p.m, p.n, Access::write, p.function);
  spend(std::min(1e18, double(p.m) * p.n * k / MULTIPLICATIONS_PER_INSTRUCTION +
                           double(p.m + p.n) * k + p.m * p.n));

  std::vector<T> rows(p.m * k), columns(p.n * k);
  for (int64_t step = 0; step < k; step++) {
    for (int64_t i = 0; i < p.m; i++) rows[i * k + step] = as_t(a.value(i, step));
    for (int64_t j = 0; j < p.n; j++) columns[j * k + step] = as_t(b.value(step, j));
  }
  for (int64_t j = 0; j < p.n; j++) {
    for (int64_t i = 0; i < p.m; i++) {
      T sum = 0;
      for (int64_t step = 0; step < k; step++) sum += rows[i * k + step] * columns[j * k + step];
      if (k && p.alpha != 1.0) sum *= as_t(p.alpha);
      if (p.beta != 0.0)
        sum += p.beta == 1.0 ? as_t(c.value(i, j)) : as_t(p.beta) * as_t(c.value(i, j));
      if (p.bias.data) sum += as_t(bias.value(i, 0));
      if constexpr (std::is_same_v<T, double>) sum = activated(sum, p.activation) * p.scale;
      set_value(d.at(i, j), p.d.type, sum);
    }
  }
}

}  // namespace

Matrix Matrix::of(const void* data, Type type, int64_t leading, int operation) {
  if (operation == PLAIN) return {data, type, 1, leading};
  return {data, type, leading, 1, operation == CONJUGATE_TRANSPOSED};
}

Matrix Matrix::after(int64_t elements) const {
  Matrix moved = *this;
  moved.data = reinterpret_cast<const void*>(uint64_t(data) + elements * bytes_of(type));
  return moved;
}

void compute(const Product& product) {
  if (!product.m || !product.n) return;
  bool is_complex = product.d.type == C32 || product.d.type == C64;
  (is_complex ? compute_in<Scalar> : compute_in<double>)(product);
}

int bytes_of(Type type) {
  switch (type) {
    case I8:
    case U8:
    case FP8_E4M3:
    case FP8_E5M2: return 1;
    case F16:
    case BF16: return 2;
    case F32:
    case I32: return 4;
    case F64:
    case C32: return 8;
    case C64: return 16;
  }
  stop_as_void("it needs a data type of cuBLAS that the stand-in lacks");
}

Scalar read_scalar(const void* pointer, Type type, bool is_on_device, const char* function) {
  size_t bytes = bytes_of(type);
  return value_at(is_on_device ? checked_range(pointer, bytes, Access::read, function)
                               : static_cast<const char*>(pointer),
                  type);
}

void write_scalar(void* pointer, Type type, Scalar value, bool is_on_device, const char* function) {
  size_t bytes = bytes_of(type);
  set_value(is_on_device ? checked_range(pointer, bytes, Access::write, function)
                         : static_cast<char*>(pointer),
            type, value);
}

Type scale_type(int compute_type, Type inputs, Type result) {
  // cublasComputeType_t starts at 64. Old programs pass a cudaDataType in its place.
  Type type = compute_type < 64                          ? Type(compute_type)
              : compute_type <= 65                       ? F16
              : compute_type == 70 || compute_type == 71 ? F64
              : compute_type == 72 || compute_type == 73 ? I32
                                                         : F32;
  if (inputs == C32 && type == F32) type = C32;
  if (inputs == C64 && type == F64) type = C64;
  bool is_narrow = bytes_of(inputs) <= 2, is_fp8 = inputs == FP8_E4M3 || inputs == FP8_E5M2;
  bool is_pair = type == I32 ? inputs == I8 && (result == I32 || result == I8)
                 : type == F32 && is_narrow
                     ? result == F32 || (inputs != I8 && (result == inputs || is_fp8))
                     : inputs == type && result == type;
  if (!is_pair) stop_as_void("it needs a mix of data types that the stand-in for cuBLAS lacks");
  return type;
}

}  // namespace cudasim::blas
