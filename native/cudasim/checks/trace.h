// Counts which kernels, lines and branches have run, for `opfuzz replay`.
#pragma once

#include <string>
#include <vector>

#include "ptx/kernel.h"

namespace cudasim {

// Each count is of warps.
struct Trace {
  struct Ways {
    uint64_t taken = 0, not_taken = 0;
    void count(Mask all, Mask those) { taken += those != 0, not_taken += those != all; }
  };

  std::string name;
  uint64_t launches = 0;
  std::vector<uint64_t> runs{};            // by block
  std::vector<Ways> branches{}, guards{};  // by block, and by instruction
};

bool is_tracing();
// Null unless that is so. A kernel that is never launched is listed all the same.
Trace* trace_of(const Kernel& kernel, const char* name);
void trace_skipped(const char* name);
// Into a file of this process's own. opfuzz/_native/kernel_trace.py reads it.
void write_traces(int64_t events, const char* why_void);

}  // namespace cudasim
