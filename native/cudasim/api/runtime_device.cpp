// The CUDA runtime: devices and errors.
#include <dlfcn.h>

#include <utility>

#include "api/entry.h"

using namespace cudasim;

namespace {

constexpr char NAME[] = "cudasim (a simulated GPU)";

// A property: its number as an attribute, and its place in cudaDeviceProp of CUDA 12 and of 13.
struct Property {
  int attribute;
  uint16_t offsets[2];
  uint8_t bytes;
  uint64_t value;
};

constexpr uint16_t ABSENT = 0;
constexpr Property PROPERTIES[] = {
    {0, {288, 288}, 8, MEMORY_BYTES},
    {8, {296, 296}, 8, SHARED_BYTES},
    {12, {304, 304}, 4, 1 << 16},  // registers for a block
    {10, {308, 308}, 4, WARP},
    {11, {312, 312}, 8, INT32_MAX},  // pitch
    {1, {320, 320}, 4, MAX_THREADS},
    {2, {324, 324}, 4, MAX_BLOCK[0]},
    {3, {328, 328}, 4, MAX_BLOCK[1]},
    {4, {332, 332}, 4, MAX_BLOCK[2]},
    {5, {336, 336}, 4, MAX_GRID[0]},
    {6, {340, 340}, 4, MAX_GRID[1]},
    {7, {344, 344}, 4, MAX_GRID[2]},
    {13, {348, ABSENT}, 4, 2'400'000},  // clock, in kHz
    {9, {352, 352}, 8, 64 << 10},       // constant memory
    {75, {360, 360}, 4, ARCHITECTURE / 10},
    {76, {364, 364}, 4, ARCHITECTURE % 10},
    {14, {368, 368}, 8, 512},  // texture alignment
    {51, {376, 376}, 8, 32},   // texture pitch alignment
    {16, {388, 384}, 4, MULTIPROCESSORS},
    {19, {400, 392}, 4, 1},              // it can map host memory
    {31, {576, 560}, 4, 1},              // concurrent kernels
    {40, {600, 584}, 4, 1},              // copy engines
    {36, {608, ABSENT}, 4, 14'000'000},  // memory clock
    {37, {612, 592}, 4, 128},            // memory bus width
    {41, {604, 588}, 4, 1},              // unified addressing
    {38, {616, 596}, 4, 32 << 20},       // L2 cache
    {39, {624, 604}, 4, MAX_THREADS_PER_MULTIPROCESSOR},
    {81, {640, 624}, 8, SHARED_BYTES_PER_MULTIPROCESSOR},
    {82, {648, 632}, 4, 1 << 16},  // registers for a multiprocessor
    {97, {696, 672}, 8, OPT_IN_SHARED_BYTES},
    {106, {712, 688}, 4, MAX_BLOCKS_PER_MULTIPROCESSOR},
    {111, {720, 696}, 8, RESERVED_SHARED_BYTES},
    {99, {728, 704}, 4, 1},  // host memory can be registered
};
constexpr size_t PROPERTIES_BYTES[] = {1032, 1008};

Error check_device(int number) {
  return attempt([&] { return unsigned(number) < DEVICES ? SUCCESS : INVALID_DEVICE; });
}

int describe_device(char* properties, int number, bool is_13) {
  if (Error error = check_device(number)) return error;
  memset(properties, 0, PROPERTIES_BYTES[is_13]);
  memcpy(properties, NAME, sizeof NAME);
  for (const Property& one : PROPERTIES)
    if (one.offsets[is_13] != ABSENT)
      memcpy(properties + one.offsets[is_13], &one.value, one.bytes);
  return SUCCESS;
}

struct ErrorWords {
  Error error;
  const char *name, *text;
};

// Programs match these, so they are a GPU's own.
constexpr ErrorWords ERRORS[] = {
    {SUCCESS, "cudaSuccess", "no error"},
    {INVALID_VALUE, "cudaErrorInvalidValue", "invalid argument"},
    {OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "out of memory"},
    {INVALID_CONFIGURATION, "cudaErrorInvalidConfiguration", "invalid configuration argument"},
    {INVALID_SYMBOL, "cudaErrorInvalidSymbol", "invalid device symbol"},
    {INVALID_DEVICE_FUNCTION, "cudaErrorInvalidDeviceFunction", "invalid device function"},
    {INVALID_DEVICE, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {INVALID_HANDLE, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
    {NOT_FOUND, "cudaErrorSymbolNotFound", "named symbol not found"},
    {ILLEGAL_ADDRESS, "cudaErrorIllegalAddress", "an illegal memory access was encountered"},
    {ASSERT, "cudaErrorAssert", "device-side assert triggered"},
    {MISALIGNED_ADDRESS, "cudaErrorMisalignedAddress", "misaligned address"},
    {LAUNCH_FAILURE, "cudaErrorLaunchFailure", "unspecified launch failure"},
    {NOT_SUPPORTED, "cudaErrorNotSupported", "operation not supported"},
};

const ErrorWords& words_for(int error) {
  static constexpr ErrorWords UNKNOWN{SUCCESS, "cudaErrorUnknown", "unknown error"};
  for (const ErrorWords& words : ERRORS)
    if (words.error == error) return words;
  return UNKNOWN;
}

}  // namespace

int cudasim::cuda_major() {
  static int major = dlopen("libcudart.so.12", RTLD_NOLOAD | RTLD_LAZY) ? 12 : 13;
  return major;
}

int cudasim::device_attribute(int attribute) {
  for (const Property& one : PROPERTIES)
    if (one.attribute == attribute) return one.value;
  return 0;
}

const char* cudasim::error_text(int error) { return words_for(error).text; }
const char* cudasim::error_name(int error) { return words_for(error).name; }

EXPORT int cudaGetDeviceProperties_v2(char* properties, int number) {
  return describe_device(properties, number, false);
}
EXPORT int cudaGetDeviceProperties(char* properties, int number) {
  return describe_device(properties, number, true);
}

EXPORT int cudaDeviceGetAttribute(int* value, int attribute, int number) {
  if (Error error = check_device(number)) return error;
  return give(value, device_attribute(attribute));
}

EXPORT int cudaGetDeviceCount(int* count) { return give(count, DEVICES); }
EXPORT int cudaGetDevice(int* number) { return give(number, current_device); }
EXPORT int cudaSetDevice(int number) {
  if (Error error = check_device(number)) return error;
  current_device = number;
  return SUCCESS;
}
EXPORT int cudaDeviceCanAccessPeer(int* can) { return give(can, 0); }
EXPORT int cudaDriverGetVersion(int* version) { return give(version, 13000); }
EXPORT int cudaRuntimeGetVersion(int* version) {
  return give(version, cuda_major() == 12 ? 12090 : 13000);
}
EXPORT int cudaDeviceGetPCIBusId(char* text, int room, int number) {
  return snprintf(text, room, "0000:%02d:00.0", number), SUCCESS;
}

EXPORT int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  give(least, 0);
  give(greatest, -5);
  return SUCCESS;
}

EXPORT const char* cudaGetErrorString(int error) { return error_text(error); }
EXPORT const char* cudaGetErrorName(int error) { return error_name(error); }
EXPORT int cudaPeekAtLastError() {
  return device.sticky_error ? device.sticky_error : device.last_error;
}

EXPORT int cudaGetLastError() {
  Error last = std::exchange(device.last_error, SUCCESS);
  return device.sticky_error ? device.sticky_error : last;
}

SUCCEEDS(cudaDeviceReset)
SUCCEEDS(cudaDeviceSetCacheConfig)
SUCCEEDS(cudaDeviceSetLimit)
SUCCEEDS(cudaProfilerStart)
SUCCEEDS(cudaProfilerStop)
SUCCEEDS(cudaSetDeviceFlags)
