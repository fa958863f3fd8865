/* Makes a case's plain tensors several times faster than torch's Python API does.
 *
 * It finds torch's stable C functions by name, so it needs no torch header. It is only a shortcut:
 * whatever it declines, worker/call/arguments.py makes. A test holds the two to the same bytes. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define MAX_RANK 8
#define MAX_PATTERN 64
/* torch prints why these functions fail, which would pass for a report of the device. */
#define MAX_SIMULATED_ELEMENTS (1 << 16)

typedef enum { F32, F64, F16, BF16, C64, C128, I64, I32, I16, I8, U8, BOOL, TYPE_COUNT } Type;
static const struct {
  const char *name;
  size_t bytes;
} types[TYPE_COUNT] = {
    {"float32", 4},     {"float64", 8}, {"float16", 2}, {"bfloat16", 2}, {"complex64", 8},
    {"complex128", 16}, {"int64", 8},   {"int32", 4},   {"int16", 2},    {"int8", 1},
    {"uint8", 1},       {"bool", 1},
};

static int32_t torch_types[TYPE_COUNT], cpu, cuda;
static int32_t (*empty_strided)(int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t,
                                void **);
static int32_t (*get_data_ptr)(void *, void **);
static int32_t (*delete_tensor)(void *);
static PyObject *(*wrap)(void *);
typedef void Fill(char *, size_t, const char *, size_t, int);
static Fill *fill_argument, *fill_simulated;
static PyObject *type_numbers; /* by dtype name */

static uint16_t to_bfloat16(float number) {
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  return number != number ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#define PUT(type, value) return memcpy(to, &(type){value}, sizeof(type))

/* NULL for a value that is not of the dtype's own category. */
static void *put(void *to, Type type, PyObject *value) {
  if (type >= I64) {
    int overflow = !PyLong_Check(value);
    long long whole = overflow ? 0 : PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow) return NULL;
    if (type == I64) PUT(int64_t, whole);
    if (type == I32) PUT(int32_t, whole);
    if (type == I16) PUT(int16_t, whole);
    PUT(uint8_t, type == BOOL ? whole != 0 : whole);
  }
  if (!PyFloat_Check(value)) return NULL;
  double real = PyFloat_AsDouble(value);
  memset(to, 0, types[type].bytes);
  if (type == F32 || type == C64) PUT(float, real);
  if (type == F64 || type == C128) PUT(double, real);
  if (type == BF16) PUT(uint16_t, to_bfloat16(real));
#ifdef __FLT16_MAX__
  volatile float rounded = real; /* torch rounds twice */
  PUT(_Float16, rounded);
#else
  return NULL;
#endif
}

/* contiguous(dtype, shape, values, argument_number[, index of a simulated GPU]), or None. */
static PyObject *contiguous(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  (void)module;
  bool is_simulated = count == 5 && fill_simulated;
  if (count != 4 + is_simulated || !PyTuple_Check(args[1]) || !PyTuple_Check(args[2]))
    Py_RETURN_NONE;
  PyObject *type_number = PyDict_GetItem(type_numbers, args[0]);
  Py_ssize_t rank = PyTuple_Size(args[1]), period = PyTuple_Size(args[2]);
  if (!type_number || rank > MAX_RANK || !period || period > MAX_PATTERN) Py_RETURN_NONE;
  Type type = PyLong_AsLong(type_number);
  size_t item = types[type].bytes, bytes = item;

  int64_t sizes[MAX_RANK], strides[MAX_RANK], step = 1;
  for (Py_ssize_t dim = rank; dim--;) {
    strides[dim] = step;
    sizes[dim] = PyLong_AsLongLong(PyTuple_GetItem(args[1], dim));
    if (sizes[dim] < 0 && PyErr_Occurred()) return NULL;
    if (sizes[dim] < 0 || __builtin_mul_overflow(step, sizes[dim] ?: 1, &step)) Py_RETURN_NONE;
    bytes *= sizes[dim];
  }
  if (is_simulated && step > MAX_SIMULATED_ELEMENTS) Py_RETURN_NONE;
  char pattern[MAX_PATTERN * 16];
  for (Py_ssize_t i = 0; i < period; i++)
    if (!put(pattern + i * item, type, PyTuple_GetItem(args[2], i))) Py_RETURN_NONE;

  void *tensor, *data;
  int32_t device = is_simulated ? cuda : cpu, index = is_simulated ? PyLong_AsLong(args[4]) : -1;
  if (empty_strided(rank, sizes, strides, torch_types[type], device, index, &tensor))
    Py_RETURN_NONE;
  Fill *fill = is_simulated ? fill_simulated : fill_argument;
  if (bytes && !get_data_ptr(tensor, &data))
    fill(data, bytes, pattern, period * item, PyLong_AsLong(args[3]));
  /* torch 2.4 takes the tensor by value, which is passed as a pointer too. */
  PyObject *wrapped = wrap(tensor);
  delete_tensor(tensor);
  return wrapped;
}

/* connect(path of torch._C): whether this torch, and the runtime, have all that it takes. */
static PyObject *connect_to_torch(PyObject *module, PyObject *path) {
  (void)module;
  const char *name = PyBytes_AsString(path);
  if (!name || !(type_numbers = PyDict_New())) return NULL;
  void *torch = dlopen(name, RTLD_NOLOAD | RTLD_LAZY);
  if (!torch) Py_RETURN_FALSE;
  empty_strided = dlsym(torch, "aoti_torch_empty_strided");
  get_data_ptr = dlsym(torch, "aoti_torch_get_data_ptr");
  delete_tensor = dlsym(torch, "aoti_torch_delete_tensor_object");
  wrap = dlsym(torch, "_Z16THPVariable_WrapRKN2at10TensorBaseE")
             ?: dlsym(torch, "_Z16THPVariable_WrapN2at10TensorBaseE");
  fill_argument = dlsym(RTLD_DEFAULT, "opfuzz_fill_argument");
  int32_t (*constant)(void) = dlsym(torch, "aoti_torch_device_type_cpu");
  if (!(empty_strided && get_data_ptr && delete_tensor && wrap && fill_argument && constant))
    Py_RETURN_FALSE;
  cpu = constant();
  if ((constant = dlsym(torch, "aoti_torch_device_type_cuda"))) {
    cuda = constant();
    fill_simulated = dlsym(RTLD_DEFAULT, "cudasim_fill_argument");
  }
  for (Type type = 0; type < TYPE_COUNT; type++) {
    char symbol[64];
    snprintf(symbol, sizeof symbol, "aoti_torch_dtype_%s", types[type].name);
    if (!(constant = dlsym(torch, symbol))) continue;
    torch_types[type] = constant();
    /* Small integers are never freed. */
    if (PyDict_SetItemString(type_numbers, types[type].name, PyLong_FromLong(type))) return NULL;
  }
  Py_RETURN_TRUE;
}

static PyMethodDef functions[] = {
    {"connect", connect_to_torch, METH_O, NULL},
    {"contiguous", (PyCFunction)(void (*)(void))contiguous, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tensors", .m_methods = functions};

PyMODINIT_FUNC PyInit_tensors(void) { return PyModuleDef_Init(&definition); }
