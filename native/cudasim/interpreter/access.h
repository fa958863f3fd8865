// Makes a kernel's accesses. Each is checked against its own allocation or space, for alignment,
// for races, and for what is undefined.
#pragma once

#include <optional>

#include "device/faults.h"
#include "device/memory.h"
#include "interpreter/warp.h"
#include "ptx/lexer.h"

namespace cudasim {

constexpr uint32_t MAX_ACCESS_BYTES = 64;

// These are memcmp and memcpy for a power of two, without the call.
inline bool is_same(const char* first, const char* second, uint32_t bytes) {
  if (bytes == 4) return !memcmp(first, second, 4);
  if (bytes == 8) return !memcmp(first, second, 8);
  if (bytes == 16) return !memcmp(first, second, 16);
  if (bytes == 1) return *first == *second;
  return bytes == 2 ? !memcmp(first, second, 2) : !memcmp(first, second, bytes);
}

inline void copy_bytes(char* to, const char* from, uint32_t bytes) {
  if (bytes == 4)
    memcpy(to, from, 4);
  else if (bytes == 8)
    memcpy(to, from, 8);
  else
    memcpy(to, from, bytes);
}

// The accesses of one instruction.
class Accessor {
 public:
  // `bytes` is a power of two, and the alignment that is needed.
  Accessor(Warp& warp, const Instruction& in, Space space, Access access, uint32_t bytes)
      : warp_(warp),
        in_(in),
        order_(warp.launch->order),
        space_(space),
        access_(access),
        bytes_(bytes) {}

  // Null where it is not all there. Stops at a misaligned address.
  const char* find(uint64_t address, int lane) {
    if (!reach(address, lane)) return nullptr;
    uint64_t offset = address - span_.start + lane * lane_bytes_;
    if (is_second_run_) return read_again(offset, lane);
    if (warp_.on_twin) return (twin_ ? twin_ : span_.data) + offset;
    if (histories_ && access_ == Access::read) note_read(offset, lane);
    if (twin_ && !is_same(span_.data + offset, twin_ + offset, bytes_))
      note_undefined(offset, lane);
    return span_.data + offset;
  }

  // These two stop where it is not all there.
  const char* read(uint64_t address, int lane) {
    const char* data = find(address, lane);
    if (!data) refuse(address, lane);
    return data;
  }

  void write(uint64_t address, int lane, const void* given) {
    if (!reach(address, lane)) refuse(address, lane);
    uint64_t offset = address - span_.start + lane * lane_bytes_;
    write_at(offset, lane, static_cast<const char*>(given));
  }

  // For all of the warp's active lanes at once. False unless each address is aligned and inside
  // the same block, and the lanes then have to go one by one.
  bool find_all(Operand base, int32_t offset, Offsets& offsets);
  // Returns the memory to read at those offsets.
  const char* read_all(const Offsets& offsets);
  // `values` has one lane's bytes after another.
  void write_all(const Offsets& offsets, const char* values);

  // For an access that `find` refused: the aligned word that holds an allocation's last bytes.
  // `inside` gets how many those are.
  char* find_last_word(uint64_t address, uint32_t& inside) const;

  // As in "global read of 4 bytes at 0 bytes past the end of a 16-byte allocation".
  std::string described(uint64_t address) const;
  [[noreturn]] void refuse(uint64_t address, int lane) const;

 private:
  bool reach(uint64_t address, int lane) {
    // Lanes nearly always share an allocation.
    return (address - first_ < starts_ && !(address & (bytes_ - 1))) || look_up(address, lane);
  }
  void write_at(uint64_t offset, int lane, const char* bytes);
  Space space_at(uint64_t address) const;
  bool look_up(uint64_t address, int lane, bool may_log = false);
  Span global_span(uint64_t address, int lane);
  void note_undefined(uint64_t offset, int lane);
  void write_twin(uint64_t offset, int lane, const char* bytes);
  [[noreturn]] void stop(const std::string& what, int lane, Error error) const;

  // checks/races.cpp
  Viewpoint viewpoint() const;
  Stamp first_stamp() const;  // of the warp's first lane
  void log_reads(const Offsets& offsets);
  void note_reads(const Offsets& offsets);
  void note_read(uint64_t offset, int lane);
  template <uint32_t step> void note_read(const Viewpoint& view, Stamp stamp, uint64_t offset);
  void write_noted(const Offsets& offsets, const char* values);
  void write_noted(uint64_t offset, int lane, const char* bytes);
  template <uint32_t step>
  void write_noted(const Viewpoint& view, Stamp stamp, uint64_t offset, const char* bytes);
  void check_write(const History& history, Stamp stamp, uint64_t offset, uint64_t at,
                   const char* bytes);
  bool races_with(Stamp earlier, bool is_read) const;
  Site site_of(Stamp stamp) const;
  void note_racy_read(Stamp read, Stamp write, uint64_t at, const char* before, const char* after);
  const char* read_again(uint64_t offset, int lane);

  Warp& warp_;
  const Instruction& in_;
  Order& order_;
  Space space_;
  Access access_;
  uint32_t bytes_;

  // The last block that was found, and the addresses in it that an access can start at.
  Span span_{};
  uint64_t first_ = 0, starts_ = 0, lane_bytes_ = 0;
  char* twin_ = nullptr;
  History* histories_ = nullptr;
  int shift_ = 0;
  bool logs_ = false, is_shared_ = false, has_met_undefined_ = false, has_raced_ = false;
  bool is_second_run_ = warp_.launch->racy_reads.is_second_run();
  std::optional<uint32_t> race_;
};

// An address in 32 bits wraps there.
inline uint64_t address_of(const Warp& warp, Operand base, int32_t offset, int lane) {
  if (base & WIDE) return warp.lanes<uint64_t>(base)[lane] + offset;
  return uint32_t(warp.lanes<uint32_t>(base)[lane] + offset);
}

}  // namespace cudasim
