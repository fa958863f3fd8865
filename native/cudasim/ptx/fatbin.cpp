#include "ptx/fatbin.h"

#include <dlfcn.h>

#include <cstdint>
#include <cstring>

#include "device/limits.h"
#include "ptx/lexer.h"

namespace cudasim {
namespace {

constexpr uint32_t WRAPPER_MAGIC = 0x466243b1, FATBIN_MAGIC = 0xba55ed50, ELF_MAGIC = 0x464c457f;
constexpr uint16_t PTX_KIND = 1;
constexpr uint64_t LZ4_FLAG = 0x2000, ZSTD_FLAG = 0x8000;

struct Wrapper {
  uint32_t magic, version;
  const char* fatbin;
};

struct Header {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t bytes;
};

struct Entry {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t bytes;
  uint32_t packed_bytes, unused[2], architecture, name[2];
  uint64_t flags, reserved, unpacked_bytes;
};

template <class T> T read_at(const void* address) {
  T value;
  memcpy(&value, address, sizeof value);
  return value;
}

template <class Function> Function* from_library(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY);
  void* function = handle ? dlsym(handle, name) : nullptr;
  if (!function) throw Unsupported{std::string("a packing that needs ") + library};
  return reinterpret_cast<Function*>(function);
}

// As a driver would choose: the newest that this GPU can run.
bool is_better(uint32_t architecture, uint32_t than) {
  return than > ARCHITECTURE ? architecture < than
                             : than < architecture && architecture <= ARCHITECTURE;
}

}  // namespace

PackedText ptx_in(const void* image) {
  const char* start = static_cast<const char*>(image);
  if (read_at<uint32_t>(start) == WRAPPER_MAGIC) start = read_at<Wrapper>(start).fatbin;
  if (read_at<uint32_t>(start) == ELF_MAGIC) return {};
  if (read_at<uint32_t>(start) != FATBIN_MAGIC) return {PackedText::plain, start, strlen(start)};

  Header header = read_at<Header>(start);
  PackedText best;
  uint32_t best_architecture = UINT32_MAX;
  const char *at = start + header.header_bytes, *end = at + header.bytes;
  while (at < end) {
    Entry entry = read_at<Entry>(at);
    const char* body = at + entry.header_bytes;
    at = body + entry.bytes;
    if (entry.kind != PTX_KIND || !is_better(entry.architecture, best_architecture)) continue;
    best_architecture = entry.architecture;
    best = {PackedText::plain, {body, entry.bytes}, entry.bytes};
    if (entry.flags & (LZ4_FLAG | ZSTD_FLAG))
      best = {entry.flags & LZ4_FLAG ? PackedText::lz4 : PackedText::zstd,
              {body, entry.packed_bytes},
              entry.unpacked_bytes};
  }
  return best;
}

std::string PackedText::unpacked() const {
  if (packing == plain) return std::string(bytes);
  std::string text(size, '\0');
  size_t made;
  if (packing == lz4) {
    static auto* unpack =
        from_library<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe");
    made = unpack(bytes.data(), text.data(), bytes.size(), size);
  } else {
    static auto* unpack =
        from_library<size_t(char*, size_t, const char*, size_t)>("libzstd.so.1", "ZSTD_decompress");
    made = unpack(text.data(), size, bytes.data(), bytes.size());
  }
  if (made > size) throw Unsupported{"a damaged fat binary"};
  return text;
}

std::string lz4_packed(std::string_view text) {
  static auto* pack =
      from_library<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_compress_default");
  std::string packed(text.size() + text.size() / 255 + 16, '\0');  // LZ4's bound
  packed.resize(pack(text.data(), packed.data(), text.size(), packed.size()));
  return packed;
}

}  // namespace cudasim
