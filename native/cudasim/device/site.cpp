#include "device/site.h"

#include <cxxabi.h>

#include <cstring>
#include <set>
#include <tuple>

#include "device/status.h"

namespace cudasim {
namespace {

using std::string, std::to_string;

constexpr char MORE[] = "cudasim:   ";

auto& reported() {
  static auto* hazards = new std::set<std::tuple<string, string, uint32_t>>;
  return *hazards;
}

string lines_of(const Site& site) {
  string text = "in " + demangled(site.kernel) + "\n";
  if (site.has_thread)
    text =
        "by thread (" + text_of(site.thread) + ") of block (" + text_of(site.block) + ") " + text;
  return site.file ? text + MORE + "at " + site.file + ":" + to_string(site.line) + "\n" : text;
}

}  // namespace

string demangled(const char* name) {
  char* text = strncmp(name, "_Z", 2) ? nullptr : abi::__cxa_demangle(name, {}, {}, {});
  string result = text ? text : name;
  free(text);
  return result;
}

string text_of(Dim3 sizes) {
  return to_string(sizes.x) + "," + to_string(sizes.y) + "," + to_string(sizes.z);
}

string text_of(const Geometry& geometry) {
  return "grid (" + text_of(geometry.grid) + "), block (" + text_of(geometry.block) + ") and " +
         to_string(geometry.dynamic_shared_bytes) + " bytes of dynamic shared memory";
}

string report_text(std::string_view what, const Site& site, std::string_view relation,
                   const Site& other) {
  if (device.is_like_a_gpu) return "";
  string text = "cudasim: " + string(what) + "\n" + MORE + lines_of(site);
  text += MORE + ("launched with " + text_of(site.geometry)) + "\n";
  return other.kernel ? text + MORE + string(relation) + " " + lines_of(other) : text;
}

string report_text(std::string_view what, const char* function) {
  if (device.is_like_a_gpu) return "";
  return "cudasim: " + string(what) + "\n" + MORE + "in " + function + "\n";
}

void report_hazard(std::string_view sort, std::string_view details, const Site& site,
                   std::string_view relation, const Site& other) {
  if (device.is_like_a_gpu) return;
  device.status->events |= HAZARD;
  if (reported().emplace(sort, site.kernel, site.line).second)
    print(report_text(string(sort) + ": " + string(details), site, relation, other));
}

void forget_hazards() { reported().clear(); }

}  // namespace cudasim
