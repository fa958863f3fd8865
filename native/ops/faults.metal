// Kernels with planted faults, for `opfuzz doctor --device mps`. faults.py makes them operators.
#include <metal_stdlib>

kernel void read_at(device float* result, device float* data, constant long& index) {
  *result = data[index];
}

kernel void write_at(device float* result, device float* data, constant long& index) {
  data[index] = 0;
}
