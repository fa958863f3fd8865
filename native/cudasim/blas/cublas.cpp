// cuBLAS: gemm in all its forms, gemv and dot. Arguments are checked as its documentation says.
#include "blas/product.h"
#include "device/faults.h"
#include "device/memory.h"

using namespace cudasim;
using namespace cudasim::blas;

namespace {

struct Handle {
  int has_scalars_on_device = 0, math_mode = 0;
};

// In cuBLAS's words. `broken` has the number of each parameter that is wrong, and otherwise 0.
bool refuses(const char* function, std::initializer_list<int> broken) {
  for (int number : broken) {
    if (!number) continue;
    print(std::string(" ** On entry to ") + function + " parameter number " +
          std::to_string(number) + " had an illegal value\n");
    return true;
  }
  return false;
}

bool is_operation(int operation) { return operation >= PLAIN && operation <= CONJUGATE_TRANSPOSED; }

struct Stack {
  const void* data;
  Type type;
  int leading;
  long long stride = 0;
};

struct Batch {
  int count = 1;
  bool by_pointers = false;  // `data` is an array of them, on the device
};

int gemm(const char* function, Handle* handle, int a_operation, int b_operation, int m, int n,
         int k, const void* alpha, Stack a, Stack b, const void* beta, Stack c, int compute_type,
         Batch batch = {}) {
  return attempt_blas([&] {
    if (!handle) return NOT_INITIALIZED;
    if (refuses(function,
                {!is_operation(a_operation) * 1, !is_operation(b_operation) * 2, (m < 0) * 3,
                 (n < 0) * 4, (k < 0) * 5, (a.leading < std::max(1, a_operation ? k : m)) * 8,
                 (b.leading < std::max(1, b_operation ? n : k)) * 10,
                 (c.leading < std::max(1, m)) * 13}))
      return INVALID;
    if (batch.count < 0 || !alpha || !beta) return INVALID;
    if (a.type != b.type) return UNSUPPORTED;
    if (!m || !n || !batch.count) return OK;
    Type scale = scale_type(compute_type, a.type, c.type);
    Product product{function,
                    m,
                    n,
                    k,
                    read_scalar(alpha, scale, handle->has_scalars_on_device, function),
                    read_scalar(beta, scale, handle->has_scalars_on_device, function)};
    if (product.beta != 0.0 && !c.data) return INVALID;
    for (int number = 0; number < batch.count; number++) {
      auto member = [&](const Stack& stack, int operation) {
        const void* data = stack.data;
        if (batch.by_pointers)
          memcpy(&data,
                 checked_range(static_cast<void* const*>(data) + number, sizeof data, Access::read,
                               function),
                 sizeof data);
        return Matrix::of(data, stack.type, stack.leading, operation).after(number * stack.stride);
      };
      product.a = member(a, a_operation);
      product.b = member(b, b_operation);
      product.c = product.d = member(c, PLAIN);
      compute(product);
    }
    return OK;
  });
}

// With a negative step, a vector starts at its far end.
Matrix column(const void* data, Type type, int length, int step) {
  return Matrix{data, type, step, 0}.after(step < 0 ? int64_t(1 - length) * step : 0);
}

int gemv(const char* function, Type type, Handle* handle, int operation, int m, int n,
         const void* alpha, const void* a, int leading, const void* x, int x_step, const void* beta,
         void* y, int y_step) {
  return attempt_blas([&] {
    if (!handle) return NOT_INITIALIZED;
    if (refuses(function, {!is_operation(operation) * 1, (m < 0) * 2, (n < 0) * 3,
                           (leading < std::max(1, m)) * 6, !x_step * 8, !y_step * 11}))
      return INVALID;
    if (!m || !n) return OK;
    if (operation) std::swap(m, n);
    Matrix result = column(y, type, m, y_step);
    compute({function, m, 1, n, read_scalar(alpha, type, handle->has_scalars_on_device, function),
             read_scalar(beta, type, handle->has_scalars_on_device, function),
             Matrix::of(a, type, leading, operation), column(x, type, n, x_step), result, result});
    return OK;
  });
}

int dot(const char* function, bool conjugates, Handle* handle, int length, const void* x,
        Type x_type, int x_step, const void* y, Type y_type, int y_step, void* result,
        Type result_type) {
  return attempt_blas([&] {
    if (!handle) return NOT_INITIALIZED;
    if (x_type != y_type || x_type != result_type) return UNSUPPORTED;
    length = std::max(length, 0);
    Matrix row = column(x, x_type, length, x_step);
    row = {row.data, x_type, 0, x_step, conjugates};
    Scalar sum;
    Matrix on_host{&sum, x_type == C32 || x_type == C64 ? C64 : F64, 1, 1};
    struct Pinned {
      void* data;
      ~Pinned() { unpin(data); }
    } pinned{&sum};
    pin(&sum, sizeof sum);
    compute(
        {function, 1, 1, length, 1, 0, row, column(y, y_type, length, y_step), on_host, on_host});
    write_scalar(result, result_type, sum, handle->has_scalars_on_device, function);
    return OK;
  });
}

}  // namespace

EXPORT int cublasCreate_v2(Handle** handle) {
  Entered entered;
  *handle = new Handle;
  return OK;
}
ALSO_NAMED(cublasCreate_v2, cublasLtCreate);

EXPORT int cublasDestroy_v2(Handle* handle) { return delete handle, OK; }
ALSO_NAMED(cublasDestroy_v2, cublasLtDestroy);
EXPORT int cublasSetPointerMode_v2(Handle* handle, int mode) {
  return handle->has_scalars_on_device = mode, OK;
}
EXPORT int cublasGetPointerMode_v2(Handle* handle, int* mode) {
  return *mode = handle->has_scalars_on_device, OK;
}
EXPORT int cublasSetMathMode(Handle* handle, int mode) { return handle->math_mode = mode, OK; }
EXPORT int cublasGetMathMode(Handle* handle, int* mode) { return *mode = handle->math_mode, OK; }
SUCCEEDS(cublasSetAtomicsMode)
SUCCEEDS(cublasSetSmCountTarget)
SUCCEEDS(cublasSetStream_v2)
SUCCEEDS(cublasSetWorkspace_v2)

#define SHAPE Handle *handle, int ta, int tb, int m, int n, int k, const void *alpha
#define GIVEN __func__, handle, ta, tb, m, n, k, alpha

#define GEMMS(name, plain, type)                                                                   \
  EXPORT int plain(SHAPE, const void* a, int lda, const void* b, int ldb, const void* beta,        \
                   void* c, int ldc) {                                                             \
    return gemm(GIVEN, {a, type, lda}, {b, type, ldb}, beta, {c, type, ldc}, type);                \
  }                                                                                                \
  EXPORT int name##Batched(SHAPE, const void* a, int lda, const void* b, int ldb,                  \
                           const void* beta, void* c, int ldc, int count) {                        \
    return gemm(GIVEN, {a, type, lda}, {b, type, ldb}, beta, {c, type, ldc}, type, {count, true}); \
  }                                                                                                \
  EXPORT int name##StridedBatched(SHAPE, const void* a, int lda, long long sa, const void* b,      \
                                  int ldb, long long sb, const void* beta, void* c, int ldc,       \
                                  long long sc, int count) {                                       \
    return gemm(GIVEN, {a, type, lda, sa}, {b, type, ldb, sb}, beta, {c, type, ldc, sc}, type,     \
                {count});                                                                          \
  }
GEMMS(cublasHgemm, cublasHgemm, F16)
GEMMS(cublasSgemm, cublasSgemm_v2, F32)
GEMMS(cublasDgemm, cublasDgemm_v2, F64)
GEMMS(cublasCgemm, cublasCgemm_v2, C32)
GEMMS(cublasZgemm, cublasZgemm_v2, C64)

EXPORT int cublasSgemmEx(SHAPE, const void* a, Type at, int lda, const void* b, Type bt, int ldb,
                         const void* beta, void* c, Type ct, int ldc) {
  return gemm(GIVEN, {a, at, lda}, {b, bt, ldb}, beta, {c, ct, ldc}, F32);
}

EXPORT int cublasGemmEx(SHAPE, const void* a, Type at, int lda, const void* b, Type bt, int ldb,
                        const void* beta, void* c, Type ct, int ldc, int compute_type) {
  return gemm(GIVEN, {a, at, lda}, {b, bt, ldb}, beta, {c, ct, ldc}, compute_type);
}

EXPORT int cublasGemmBatchedEx(SHAPE, const void* a, Type at, int lda, const void* b, Type bt,
                               int ldb, const void* beta, void* c, Type ct, int ldc, int count,
                               int compute_type) {
  return gemm(GIVEN, {a, at, lda}, {b, bt, ldb}, beta, {c, ct, ldc}, compute_type, {count, true});
}

EXPORT int cublasGemmStridedBatchedEx(SHAPE, const void* a, Type at, int lda, long long sa,
                                      const void* b, Type bt, int ldb, long long sb,
                                      const void* beta, void* c, Type ct, int ldc, long long sc,
                                      int count, int compute_type) {
  return gemm(GIVEN, {a, at, lda, sa}, {b, bt, ldb, sb}, beta, {c, ct, ldc, sc}, compute_type,
              {count});
}

#define GEMV(name, type)                                                                           \
  EXPORT int name(Handle* handle, int operation, int m, int n, const void* alpha, const void* a,   \
                  int leading, const void* x, int x_step, const void* beta, void* y, int y_step) { \
    return gemv(__func__, type, handle, operation, m, n, alpha, a, leading, x, x_step, beta, y,    \
                y_step);                                                                           \
  }
GEMV(cublasSgemv_v2, F32)
GEMV(cublasDgemv_v2, F64)
GEMV(cublasCgemv_v2, C32)
GEMV(cublasZgemv_v2, C64)

#define DOT(name, type, conjugates)                                                              \
  EXPORT int name(Handle* handle, int n, const void* x, int x_step, const void* y, int y_step,   \
                  void* result) {                                                                \
    return dot(__func__, conjugates, handle, n, x, type, x_step, y, type, y_step, result, type); \
  }
DOT(cublasSdot_v2, F32, false)
DOT(cublasDdot_v2, F64, false)
DOT(cublasCdotu_v2, C32, false)
DOT(cublasCdotc_v2, C32, true)
DOT(cublasZdotu_v2, C64, false)
DOT(cublasZdotc_v2, C64, true)

EXPORT int cublasDotEx(Handle* handle, int n, const void* x, Type x_type, int x_step, const void* y,
                       Type y_type, int y_step, void* result, Type result_type) {
  return dot(__func__, false, handle, n, x, x_type, x_step, y, y_type, y_step, result, result_type);
}
