// cuBLASLt: its descriptors, and the product with a bias, an activation and scales.
#include <map>

#include "blas/product.h"

using namespace cudasim;
using namespace cudasim::blas;

namespace {

// Any of its descriptors: attributes by number, none longer than 8 bytes.
struct Descriptor {
  std::map<int, int64_t> values;

  int64_t get(int attribute, int64_t usual = 0) const {
    auto found = values.find(attribute);
    return found == values.end() ? usual : found->second;
  }
  const void* pointer(int attribute) const { return reinterpret_cast<const void*>(get(attribute)); }
};

enum LayoutAttribute { TYPE, ORDER, ROWS, COLUMNS, LEADING, BATCH_COUNT, BATCH_STRIDE };
enum MatmulAttribute {
  COMPUTE_TYPE,
  SCALE_TYPE,
  POINTER_MODE,
  TRANSPOSE_A,
  TRANSPOSE_B,
  EPILOGUE = 7,
  BIAS,
  BIAS_BATCH_STRIDE = 10,
  A_SCALE = 17,
  B_SCALE,
  C_SCALE,
  D_SCALE,
  SCALES_END,
  FAST_ACCUMULATION = 25,
  BIAS_TYPE,
  SM_COUNT = 15,
};
enum Epilogue { DEFAULT_EPILOGUE = 1, RELU = 2, ADDS_BIAS = 4, GELU = 32 };
enum Order { COLUMN_MAJOR, ROW_MAJOR };

struct Heuristic {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int state;
  float waves;
  int reserved[4];
};

struct Operands {
  const Descriptor *matmul, *a, *b, *c, *d;

  int64_t rows(const Descriptor* layout, int operation) const {
    return layout->get(operation ? COLUMNS : ROWS);
  }
  int64_t columns(const Descriptor* layout, int operation) const {
    return layout->get(operation ? ROWS : COLUMNS);
  }
  int64_t m() const { return d->get(ROWS); }
  int64_t n() const { return d->get(COLUMNS); }
  int64_t k() const { return columns(a, matmul->get(TRANSPOSE_A)); }

  bool agree() const {
    if (!matmul || !a || !b || !c || !d) return false;
    for (const Descriptor* layout : {a, b, c, d}) {
      int64_t line = layout->get(layout->get(ORDER) == ROW_MAJOR ? COLUMNS : ROWS);
      if (layout->get(ROWS) < 0 || layout->get(COLUMNS) < 0 || layout->get(LEADING) < line)
        return false;
      if (layout->get(BATCH_COUNT, 1) != d->get(BATCH_COUNT, 1)) return false;
    }
    int a_operation = matmul->get(TRANSPOSE_A), b_operation = matmul->get(TRANSPOSE_B);
    return rows(a, a_operation) == m() && rows(b, b_operation) == k() &&
           columns(b, b_operation) == n() && c->get(ROWS) == m() && c->get(COLUMNS) == n();
  }

  bool is_simulated() const {
    for (auto [attribute, value] : matmul->values) {
      bool is_known = attribute <= TRANSPOSE_B || attribute == EPILOGUE || attribute == BIAS ||
                      attribute == BIAS_BATCH_STRIDE || attribute == SM_COUNT ||
                      (attribute >= A_SCALE && attribute < SCALES_END) ||
                      attribute == FAST_ACCUMULATION || attribute == BIAS_TYPE;
      if (value && !is_known) return false;
    }
    for (const Descriptor* layout : {a, b, c, d})
      if (layout->get(ORDER) > ROW_MAJOR) return false;
    return matmul->get(POINTER_MODE) <= 1 &&
           !(matmul->get(EPILOGUE) & ~(DEFAULT_EPILOGUE | RELU | ADDS_BIAS | GELU));
  }
};

Matrix member(const void* data, const Descriptor* layout, int64_t number, int operation = PLAIN) {
  Matrix matrix = Matrix::of(data, Type(layout->get(TYPE)), layout->get(LEADING), operation);
  if (layout->get(ORDER) == ROW_MAJOR) std::swap(matrix.row_step, matrix.column_step);
  return matrix.after(number * layout->get(BATCH_STRIDE));
}

int create(Descriptor** made, std::initializer_list<std::pair<const int, int64_t>> values) {
  Entered entered;
  *made = new Descriptor{values};
  return OK;
}

}  // namespace

EXPORT int cublasLtMatmulDescCreate(Descriptor** made, int compute_type, int scale_type) {
  return create(made, {{COMPUTE_TYPE, compute_type}, {SCALE_TYPE, scale_type}});
}

EXPORT int cublasLtMatrixLayoutCreate(Descriptor** made, int type, int64_t rows, int64_t columns,
                                      int64_t leading) {
  return create(made, {{TYPE, type}, {ROWS, rows}, {COLUMNS, columns}, {LEADING, leading}});
}

EXPORT int cublasLtMatmulPreferenceCreate(Descriptor** made) { return create(made, {}); }

EXPORT int cublasLtMatmulDescDestroy(Descriptor* descriptor) { return delete descriptor, OK; }
ALSO_NAMED(cublasLtMatmulDescDestroy, cublasLtMatrixLayoutDestroy);
ALSO_NAMED(cublasLtMatmulDescDestroy, cublasLtMatmulPreferenceDestroy);

EXPORT int cublasLtMatmulDescSetAttribute(Descriptor* descriptor, int attribute, const void* value,
                                          size_t bytes) {
  Entered entered;
  if (!descriptor || !value || !bytes) return INVALID;
  int64_t& kept = descriptor->values[attribute] = 0;
  memcpy(&kept, value, std::min(bytes, sizeof kept));
  return OK;
}
ALSO_NAMED(cublasLtMatmulDescSetAttribute, cublasLtMatrixLayoutSetAttribute);
ALSO_NAMED(cublasLtMatmulDescSetAttribute, cublasLtMatmulPreferenceSetAttribute);

EXPORT int cublasLtMatmulAlgoGetHeuristic(void*, Descriptor* matmul, Descriptor* a, Descriptor* b,
                                          Descriptor* c, Descriptor* d, Descriptor*, int wanted,
                                          Heuristic* results, int* count) {
  *count = 0;
  if (wanted <= 0 || !Operands{matmul, a, b, c, d}.agree()) return INVALID;
  results[(*count)++] = {};
  return OK;
}

EXPORT int cublasLtMatmul(void*, Descriptor* matmul, const void* alpha, const void* a,
                          Descriptor* a_layout, const void* b, Descriptor* b_layout,
                          const void* beta, const void* c, Descriptor* c_layout, void* d,
                          Descriptor* d_layout) {
  const char* function = __func__;
  return attempt_blas([&] {
    Operands operands{matmul, a_layout, b_layout, c_layout, d_layout};
    if (!alpha || !beta || !operands.agree()) return INVALID;
    if (!operands.is_simulated())
      stop_as_void("it needs a feature of cuBLASLt that the stand-in lacks");
    Type inputs = Type(a_layout->get(TYPE)), result = Type(d_layout->get(TYPE));
    scale_type(matmul->get(COMPUTE_TYPE), inputs, result);
    auto factor = [&](const void* pointer) {
      return read_scalar(pointer, Type(matmul->get(SCALE_TYPE)), matmul->get(POINTER_MODE),
                         function);
    };
    auto scale = [&](int attribute) {
      return matmul->pointer(attribute)
                 ? read_scalar(matmul->pointer(attribute), F32, true, function).real()
                 : 1;
    };
    Product product{function,
                    operands.m(),
                    operands.n(),
                    operands.k(),
                    factor(alpha) * scale(A_SCALE) * scale(B_SCALE),
                    factor(beta) * scale(C_SCALE)};
    int64_t epilogue = matmul->get(EPILOGUE);
    product.activation = epilogue & RELU   ? Product::RELU
                         : epilogue & GELU ? Product::GELU
                                           : Product::NONE;
    if (bytes_of(result) == 1) product.scale = scale(D_SCALE);
    if (epilogue & ADDS_BIAS && !matmul->pointer(BIAS)) return INVALID;
    Type usual_bias = bytes_of(inputs) == 1 && result != F16 ? BF16 : result;
    Matrix bias{matmul->pointer(BIAS), Type(matmul->get(BIAS_TYPE, usual_bias)), 1, 0};
    for (int64_t number = 0; number < d_layout->get(BATCH_COUNT, 1); number++) {
      product.a = member(a, a_layout, number, matmul->get(TRANSPOSE_A));
      product.b = member(b, b_layout, number, matmul->get(TRANSPOSE_B));
      product.c = member(c, c_layout, number);
      product.d = member(d, d_layout, number);
      if (epilogue & ADDS_BIAS) product.bias = bias.after(number * matmul->get(BIAS_BATCH_STRIDE));
      compute(product);
    }
    return OK;
  });
}
