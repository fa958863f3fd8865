// Words for a bad access. optriage/evidence/simulator_reports.py reads them.
#pragma once

#include <string>
#include <string_view>

#include "device/limits.h"
#include "device/status.h"

namespace cudasim {

enum class Access { read, write, atomic };

// As in "invalid global read of 4 bytes".
std::string access_text(const char* trouble, const char* space, Access access, uint64_t bytes);
// Where an address lies beside a block that it missed.
std::string beside_text(uint64_t address, uint64_t start, uint64_t size, std::string_view block);
// Where a global address lies. It is most likely meant for what `parameters` point to.
std::string place_text(uint64_t address, uint64_t bytes, std::string_view parameters);
std::string report_text(std::string_view what, std::string_view who);
std::string demangled(const char* name);
std::string text_of(Dim3 sizes);

// The memory behind a range that a library function uses. Stops where it is not all there.
char* checked_range(const void* pointer, uint64_t bytes, Access access, const char* function);

}  // namespace cudasim
