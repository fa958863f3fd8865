// One PTX module: its kernels, functions and variables by name.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "ptx/fatbin.h"

namespace cudasim {

// Its methods throw Unsupported for text that cannot be read.
class Module {
 public:
  // Without `copies`, the image has to outlive the process. Nothing is read until it is needed.
  Module(const void* image, bool copies);

  bool has_ptx();
  uint64_t key();
  int architecture();
  // The statement that defines it, or nothing.
  std::string definition(std::string_view name);
  // Empty where the PTX has no such .file directive.
  std::string file_name(uint32_t number);
  bool has_lines();
  // The file that it was linked into, or nothing for one that was loaded from memory.
  const std::string& library();
  bool is_torchs();
  // Of a global or constant variable, which is made on first use. `bytes` is for one without PTX.
  uint64_t address_of(const std::string& name, uint64_t bytes = 0);

 private:
  struct Index {
    int architecture;
    bool has_lines;
  };

  const Index& index();
  void keep(std::string_view name, std::string_view statement);

  const void* image_;  // until it has been looked into
  const void* linked_at_;
  std::optional<std::string> library_;
  PackedText text_;
  std::string copy_;
  uint64_t key_ = 0;
  std::unordered_map<std::string, uint64_t> addresses_;
};

}  // namespace cudasim
