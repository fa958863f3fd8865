// Finds the PTX in a fat binary. Entries that hold machine code are stepped over, never read.
#pragma once

#include <string>
#include <string_view>

namespace cudasim {

struct PackedText {
  enum { plain, lz4, zstd } packing = plain;
  std::string_view bytes;  // empty where there is no PTX
  size_t size = 0;         // once unpacked

  // Throws Unsupported if the system lacks the library for it.
  std::string unpacked() const;
};

// `image` is a fat binary, the wrapper that nvcc puts around one, PTX text, or machine code.
PackedText ptx_in(const void* image);
// For a PackedText::lz4.
std::string lz4_packed(std::string_view text);

}  // namespace cudasim
