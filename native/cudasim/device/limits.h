// The GPU that is simulated: compute capability 12.0, by the CUDA programming guide's table.
#pragma once

#include <cstdint>

namespace cudasim {

constexpr int ARCHITECTURE = 120;
constexpr int DEVICES = 2;
constexpr int WARP = 32;
// Many launches are sized to fill the GPU, whatever there is to do.
constexpr int MULTIPROCESSORS = 2;
constexpr uint32_t MAX_THREADS = 1024, MAX_THREADS_PER_MULTIPROCESSOR = 1536;
constexpr uint32_t MAX_BLOCKS_PER_MULTIPROCESSOR = 24;
constexpr uint32_t MAX_BLOCK[3] = {1024, 1024, 64}, MAX_GRID[3] = {0x7fffffff, 65535, 65535};
constexpr uint32_t SHARED_BYTES = 48 << 10, OPT_IN_SHARED_BYTES = 99 << 10;
constexpr uint32_t SHARED_BYTES_PER_MULTIPROCESSOR = 100 << 10, RESERVED_SHARED_BYTES = 1 << 10;
constexpr uint64_t MEMORY_BYTES = uint64_t(16) << 30;
// From the first size on, an allocation is only reserved. The second is what large GPUs have.
constexpr uint64_t RESERVED_BYTES = uint64_t(1) << 30, MAX_RESERVED_BYTES = uint64_t(80) << 30;

struct Dim3 {
  uint32_t x, y, z;
  uint64_t count() const { return uint64_t(x) * y * z; }
};

}  // namespace cudasim
