// One PTX module: its kernels, functions and variables by name.
#pragma once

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
  // Of a global or constant variable, which is made on first use. `bytes` is for one without PTX.
  uint64_t address_of(const std::string& name, uint64_t bytes = 0);

 private:
  struct Index {
    int architecture;
  };

  const Index& index();
  void keep(std::string_view name, std::string_view statement);

  const void* image_;  // until it has been looked into
  PackedText text_;
  std::string copy_;
  uint64_t key_ = 0;
  std::unordered_map<std::string, uint64_t> addresses_;
};

}  // namespace cudasim
