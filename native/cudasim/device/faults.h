// Words for a bad access. optriage/evidence/simulator_reports.py reads them.
#pragma once

#include <string>
#include <string_view>

#include "device/limits.h"
#include "device/site.h"
#include "device/status.h"

namespace cudasim {

enum class Access { read, write, atomic };

// As in "global read of 4 bytes ".
std::string access_text(const char* space, Access access, uint64_t bytes);
// Where an address lies beside a block that it missed.
std::string beside_text(uint64_t address, uint64_t start, uint64_t size, std::string_view block);
// Where a global address lies. It is most likely meant for what `parameters` point to.
std::string place_text(uint64_t address, uint64_t bytes, std::string_view parameters);

// The memory behind a range that a library function uses. Stops where it is not all there.
// What it is to write counts as defined once `define_written` has been called.
char* checked_range(const void* pointer, uint64_t bytes, Access access, const char* function);
void define_written();
// Sets such a range to a repeating pattern.
void fill_range(uint64_t address, uint64_t bytes, std::string_view pattern, const char* function);

}  // namespace cudasim
