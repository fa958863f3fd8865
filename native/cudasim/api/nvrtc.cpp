// Has NVRTC hand PTX to a program that asks it for machine code, as torch's jiterator does.
//
// torch, like ctypes, looks NVRTC's functions up in a handle of its own, so only dlsym can put ours
// in their place. A program that is linked with NVRTC gets them by their names.
#include <dlfcn.h>

#include "api/entry.h"

using namespace cudasim;

EXPORT int nvrtcCompileProgram(void* program, int count, const char* const* options);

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

bool is_for_jiterator(const std::vector<std::string>& options) {
  return std::count(options.begin(), options.end(), "-default-device") && options.size() <= 4;
}

bool asks_for_lines(const std::string& option) {
  return option == "-G" || option.find("line") != option.npos || option == "--device-debug";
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
  // With these one of torch's takes 50 ms in place of 400. NVRTC before 12.9 refuses them.
  if (is_for_jiterator(texts)) {
    std::vector<const char*> quick = options;
    quick.insert(quick.end(), {"--Ofast-compile=mid", "--minimal"});
    if (!real_compile(program, quick.size(), quick.data())) return 0;
  } else if (std::none_of(texts.begin(), texts.end(), asks_for_lines)) {
    options.push_back("-lineinfo");
  }
  return real_compile(program, options.size(), options.data());
}

__attribute__((noinline)) void* in_nvrtc(void* handle, const char* name) {
  if (!strcmp(name, "nvrtcGetCUBIN")) name = "nvrtcGetPTX";
  if (!strcmp(name, "nvrtcGetCUBINSize")) name = "nvrtcGetPTXSize";
  void* found = real_dlsym()(handle, name);
  if (!found || strcmp(name, "nvrtcCompileProgram") || found == nvrtcCompileProgram) return found;
  real_compile = reinterpret_cast<Compile*>(found);
  return reinterpret_cast<void*>(compile_to_ptx);
}

template <class Function> Function* from_nvrtc(const char* name) {
  for (const char* library : {"libnvrtc.so.13", "libnvrtc.so.12"})
    if (void* handle = dlopen(library, RTLD_NOLOAD | RTLD_LAZY))
      return reinterpret_cast<Function*>(in_nvrtc(handle, name));
  return nullptr;
}

}  // namespace

EXPORT int nvrtcCompileProgram(void* program, int count, const char* const* options) {
  return from_nvrtc<Compile>(__func__)(program, count, options);
}
EXPORT int nvrtcGetCUBIN(void* program, char* text) {
  return from_nvrtc<int(void*, char*)>(__func__)(program, text);
}
EXPORT int nvrtcGetCUBINSize(void* program, size_t* size) {
  return from_nvrtc<int(void*, size_t*)>(__func__)(program, size);
}

// RTLD_NEXT goes by the return address, so this has to end in a jump. It does from -O2 on.
EXPORT void* dlsym(void* handle, const char* name) noexcept {
  if (!strncmp(name, "nvrtc", strlen("nvrtc"))) return in_nvrtc(handle, name);
  return reinterpret_cast<void* (*)(void*, const char*) noexcept>(real_dlsym())(handle, name);
}
