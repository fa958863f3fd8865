// torch's kernel for zeros() and its kin, done by hand where it has no PTX. Most extensions
// make their results so, and skipping it would leave their own kernels nothing known to read.
#include <string_view>

#include "api/entry.h"
#include "device/faults.h"

namespace cudasim {
namespace {

// (int count, FillFunctor<T> holding the value, an array with the tensor's address, ...)
constexpr std::string_view KERNELS[] = {"_ZN2at6native29vectorized_elementwise_kernelI",
                                        "_ZN2at6native27unrolled_elementwise_kernelI"};
constexpr std::string_view FUNCTOR = "11FillFunctorI";

struct Element {
  std::string_view mangled;
  uint64_t bytes;
};

constexpr Element ELEMENTS[] = {
    {"bE", 1},
    {"aE", 1},
    {"hE", 1},
    {"sE", 2},
    {"iE", 4},
    {"lE", 8},
    {"fE", 4},
    {"dE", 8},
    {"N3c104HalfE", 2},
    {"N3c108BFloat16E", 2},
    {"N3c107complexIfE", 8},
    {"N3c107complexIdE", 16},
};

bool starts_with(std::string_view text, std::string_view start) {
  return text.substr(0, start.size()) == start;
}

uint64_t element_bytes(std::string_view name) {
  size_t at = name.find(FUNCTOR);
  if (at == name.npos || !(starts_with(name, KERNELS[0]) || starts_with(name, KERNELS[1])))
    return 0;
  for (const Element& element : ELEMENTS)
    if (starts_with(name.substr(at + FUNCTOR.size()), element.mangled)) return element.bytes;
  return 0;
}

}  // namespace

bool fill_as_torch(const char* kernel, void** parameters) {
  uint64_t bytes = element_bytes(kernel);
  if (!bytes || !parameters) return false;
  uint64_t total = bytes * *static_cast<uint32_t*>(parameters[0]);
  uint64_t address = *static_cast<uint64_t*>(parameters[2]);
  fill_range(address, total, {static_cast<char*>(parameters[1]), bytes},
             "at::native::fill_kernel_cuda");
  return true;
}

}  // namespace cudasim
