// Reads the .loc directives of a kernel into its table of source lines.
#pragma once

#include <map>
#include <tuple>

#include "ptx/draft.h"
#include "ptx/lexer.h"
#include "ptx/module.h"

namespace cudasim {

class PlaceReader {
 public:
  PlaceReader(Draft& draft, Module& module) : draft_(draft), module_(module) {}

  // `lexer` is at the directive. What is emitted next is at that place.
  void read(Lexer& lexer);

 private:
  using Position = std::tuple<uint32_t, uint32_t, uint32_t>;  // file, line, column

  uint32_t place_at(Position position, uint32_t caller);
  uint32_t file_numbered(uint32_t number);

  Draft& draft_;
  Module& module_;
  std::map<uint32_t, uint32_t> files_;
  std::map<Position, uint32_t> latest_;  // which is the one that `inlined_at` means
  std::map<std::tuple<uint32_t, uint32_t, uint32_t>, uint32_t> known_;  // by file, line and caller
};

// Whether the file is a header of CUDA's, torch's or the system's, or one of Triton's own.
bool is_library_file(std::string_view path);

}  // namespace cudasim
