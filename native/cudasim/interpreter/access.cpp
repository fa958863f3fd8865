#include "interpreter/access.h"

namespace cudasim {
namespace {

struct Window {
  const char* name;
  uint64_t start, size, lane_bytes;
  char* data;
};

Window window_of(const Warp& warp, Space space) {
  const Launch& launch = *warp.launch;
  if (space == Space::shared)
    return {"shared", SHARED_WINDOW, launch.shared_bytes, 0, launch.shared};
  if (space == Space::param)
    return {"parameter", PARAM_WINDOW, launch.parameters.size(), 0,
            const_cast<char*>(launch.parameters.data())};
  return {"local", LOCAL_WINDOW, launch.kernel.local_bytes, launch.kernel.local_bytes, warp.local};
}

bool is_global(Space space) { return space == Space::global || space == Space::constant; }

}  // namespace

Space Accessor::space_at(uint64_t address) const {
  if (space_ != Space::generic && space_ != Space::param) return space_;
  if (address - LOCAL_WINDOW < WINDOW_BYTES) return Space::local;  // as the parameters of calls are
  if (space_ == Space::param || address - PARAM_WINDOW < WINDOW_BYTES) return Space::param;
  return address - SHARED_WINDOW < WINDOW_BYTES ? Space::shared : Space::global;
}

char* Accessor::look_up(uint64_t address, int lane) {
  Space space = space_at(address);
  Window block{};
  if (!is_global(space)) {
    block = window_of(warp_, space);
  } else if (const Allocation* found = allocation_around(address); found && found->data) {
    if (access_ != Access::write && !found->has_known_contents())
      stop_as_void("it needs values from a kernel that was not run");
    block = {"", found->start, found->size, 0, found->data};
  } else if (is_pinned(address, bytes_)) {
    block = {"", address, bytes_, 0, reinterpret_cast<char*>(address)};
  }
  start_ = block.start;
  starts_ = block.size < bytes_ ? 0 : block.size - bytes_ + 1;
  lane_bytes_ = block.lane_bytes;
  data_ = block.data;
  if (address - start_ >= starts_) return nullptr;
  if (address & (bytes_ - 1)) stop(trouble_at(address, "misaligned"), lane, MISALIGNED_ADDRESS);
  return data_ + (address - start_) + lane * lane_bytes_;
}

char* Accessor::find_last_word(uint64_t address, uint32_t& inside) const {
  const Allocation* found = allocation_around(address);
  if (bytes_ != WORD_BYTES || address % WORD_BYTES || !found || !found->holds(address, 1))
    return nullptr;
  inside = found->start + found->size - address;
  return found->data + (address - found->start);
}

std::string Accessor::trouble_at(uint64_t address, const char* trouble) const {
  Space space = space_at(address);
  if (is_global(space))
    return access_text(trouble, space == Space::global ? "global" : "constant", access_, bytes_) +
           place_text(address, bytes_, warp_.launch->parameters);
  Window window = window_of(warp_, space);
  std::string name = std::to_string(window.size) + " bytes of " + window.name + " memory";
  bool inside =
      address - window.start < window.size && bytes_ <= window.size - (address - window.start);
  return access_text(trouble, window.name, access_, bytes_) +
         (inside ? "at " + std::to_string(address - window.start) + " bytes into " + name
                 : beside_text(address, window.start, window.size, name));
}

void Accessor::stop(const std::string& what, int lane, Error error) const {
  print(report_text(what, warp_.who(lane)));
  stop_with(error);
}

}  // namespace cudasim
