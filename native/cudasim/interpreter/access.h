// Checks a kernel's accesses, each against its own allocation or space, and for alignment.
#pragma once

#include "device/faults.h"
#include "device/memory.h"
#include "interpreter/warp.h"
#include "ptx/lexer.h"

namespace cudasim {

// Finds the memory behind the addresses of one instruction.
class Accessor {
 public:
  // `bytes` is a power of two, and the alignment that is needed.
  Accessor(Warp& warp, Space space, Access access, uint32_t bytes)
      : warp_(warp), space_(space), access_(access), bytes_(bytes) {}

  // Null where it is not all there. Stops at a misaligned address.
  char* find(uint64_t address, int lane) {
    // Lanes nearly always share an allocation.
    if (address - start_ < starts_ && !(address & (bytes_ - 1)))
      return data_ + (address - start_) + lane * lane_bytes_;
    return look_up(address, lane);
  }

  // Stops where it is not all there.
  char* need(uint64_t address, int lane) {
    char* data = find(address, lane);
    if (!data) stop(trouble_at(address), lane, ILLEGAL_ADDRESS);
    return data;
  }

  // For an access that `find` refused: the aligned word that holds an allocation's last bytes.
  // `inside` gets how many those are.
  char* find_last_word(uint64_t address, uint32_t& inside) const;

  std::string trouble_at(uint64_t address, const char* trouble = "invalid") const;

 private:
  Space space_at(uint64_t address) const;
  char* look_up(uint64_t address, int lane);
  [[noreturn]] void stop(const std::string& what, int lane, Error error) const;

  Warp& warp_;
  Space space_;
  Access access_;
  uint32_t bytes_;
  // The last block that was found, and how many addresses in it an access can start at.
  uint64_t start_ = 0, starts_ = 0, lane_bytes_ = 0;
  char* data_ = nullptr;
};

// An address in 32 bits wraps there.
inline uint64_t address_of(const Warp& warp, Operand base, int32_t offset, int lane) {
  if (base & WIDE) return warp.lanes<uint64_t>(base)[lane] + offset;
  return uint32_t(warp.lanes<uint32_t>(base)[lane] + offset);
}

}  // namespace cudasim
