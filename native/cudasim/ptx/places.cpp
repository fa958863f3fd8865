#include "ptx/places.h"

#include "device/shadow.h"

namespace cudasim {

bool is_library_file(std::string_view path) {
  auto has = [&](std::string_view part) { return path.find(part) != path.npos; };
  if (has("/triton/language/") || has("/usr/include/") || has("/include/c++/")) return true;
  for (std::string_view owner : {"/nvidia/", "/torch/include/", "/targets/", "/usr/local/cuda"})
    if (has(owner) && has("/include/")) return true;
  return false;
}

void PlaceReader::read(Lexer& lexer) {
  std::string text(lexer.position(), strcspn(lexer.position(), "\n"));
  lexer.skip_line();
  auto position_at = [&](size_t start) {
    Position found{};
    sscanf(&text[start], "%*s %u %u %u", &std::get<0>(found), &std::get<1>(found),
           &std::get<2>(found));
    return found;
  };
  Position position = position_at(0);
  if (!std::get<1>(position)) return;  // the compiler has merged code of several lines
  uint32_t caller = 0;
  if (size_t at = text.find(" inlined_at "); at != text.npos) {
    auto known = latest_.find(position_at(at));
    caller = known != latest_.end() ? known->second : place_at(position_at(at), 0);
  }
  draft_.place = latest_[position] = place_at(position, caller);
  if (!draft_.facts.place) draft_.facts.place = draft_.place;
}

uint32_t PlaceReader::place_at(Position position, uint32_t caller) {
  uint32_t file = file_numbered(std::get<0>(position)), line = std::get<1>(position);
  uint32_t next = draft_.places.size();
  if (next == MAX_PLACES || !draft_.strings[file]) return caller;
  auto [entry, is_new] = known_.try_emplace({file, line, caller}, next);
  if (is_new) {
    bool defers = caller && is_library_file(&draft_.strings[file]);
    draft_.places.push_back({file, line, caller, defers ? draft_.places[caller].shown : next});
  }
  return entry->second;
}

uint32_t PlaceReader::file_numbered(uint32_t number) {
  auto [entry, is_new] = files_.try_emplace(number);
  if (is_new) entry->second = draft_.add_string(module_.file_name(number));
  return entry->second;
}

}  // namespace cudasim
