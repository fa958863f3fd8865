// Has NVRTC hand PTX to a program that asks it for machine code, as torch's jiterator does.
//
// torch looks NVRTC's functions up in a handle of its own, so only dlsym can put ours in their
// place.
#include <dlfcn.h>

#include "api/entry.h"

using namespace cudasim;

namespace {

using Lookup = void*(void*, const char*);
using Compile = int(void* program, int count, const char* const* options);

Compile* real_compile;

Lookup* real_dlsym() {
  // In glibc since 2.34, and before that in libdl, by the first version of each architecture.
  static Lookup* found;
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"})
    if (!found) found = reinterpret_cast<Lookup*>(dlvsym(RTLD_NEXT, "dlsym", version));
  return found;
}

int compile_to_ptx(void* program, int count, const char* const* given) {
  Entered entered;
  During preparing(PREPARING);
  std::vector<std::string> texts(given, given + count);
  std::vector<const char*> options;
  for (std::string& text : texts) {
    size_t real = text.find("=sm_");
    if (real != text.npos) text.replace(real, strlen("=sm_"), "=compute_");
    options.push_back(text.c_str());
  }
  // With these a kernel takes 50 ms in place of 400. NVRTC before 12.9 refuses them.
  options.insert(options.end(), {"--Ofast-compile=mid", "--minimal"});
  return real_compile(program, options.size(), options.data())
             ? real_compile(program, count, options.data())
             : 0;
}

__attribute__((noinline)) void* in_nvrtc(void* handle, const char* name) {
  if (!strcmp(name, "nvrtcGetCUBIN")) name = "nvrtcGetPTX";
  if (!strcmp(name, "nvrtcGetCUBINSize")) name = "nvrtcGetPTXSize";
  void* found = real_dlsym()(handle, name);
  if (!found || strcmp(name, "nvrtcCompileProgram")) return found;
  real_compile = reinterpret_cast<Compile*>(found);
  return reinterpret_cast<void*>(compile_to_ptx);
}

}  // namespace

// RTLD_NEXT goes by the return address, so this has to end in a jump. It does from -O2 on.
EXPORT void* dlsym(void* handle, const char* name) noexcept {
  if (!strncmp(name, "nvrtc", strlen("nvrtc"))) return in_nvrtc(handle, name);
  return reinterpret_cast<void* (*)(void*, const char*) noexcept>(real_dlsym())(handle, name);
}
