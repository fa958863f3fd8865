// Where on the device something happened, and the reports that name it.
// optriage/evidence/simulator_reports.py reads them.
#pragma once

#include <string>
#include <string_view>

#include "device/limits.h"

namespace cudasim {

struct Geometry {
  Dim3 grid, block;
  size_t dynamic_shared_bytes;
};

struct Site {
  const char* kernel = nullptr;  // as it is mangled
  Geometry geometry{};
  const char* file = nullptr;  // null without line information
  uint32_t line = 0;
  bool has_thread = false;  // or it is about the launch as a whole
  Dim3 thread{}, block{};
};

std::string demangled(const char* name);
std::string text_of(Dim3 sizes);
std::string text_of(const Geometry& geometry);

// With a `relation`, such as "against a write", it names the `other` site too.
std::string report_text(std::string_view what, const Site& site, std::string_view relation = {},
                        const Site& other = {});
// For a fault in a function of a library, which runs no kernel of ours.
std::string report_text(std::string_view what, const char* function);

// Prints a fault after which the device goes on, once for each `sort` at each line in one call.
void report_hazard(std::string_view sort, std::string_view details, const Site& site,
                   std::string_view relation = {}, const Site& other = {});
void forget_hazards();

}  // namespace cudasim
