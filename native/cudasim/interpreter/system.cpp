// What a kernel asks of the system: asserts, printf and traps.
#include <cstdio>

#include "interpreter/access.h"
#include "interpreter/lanewise.h"

namespace cudasim {
namespace {

using std::string, std::to_string;

constexpr size_t MAX_TEXT_BYTES = 1 << 14;

template <class T> T read(Warp& warp, int lane, uint64_t address) {
  static constexpr Instruction IN_A_LIBRARY{};
  T value;
  Accessor accessor(warp, IN_A_LIBRARY, Space::generic, Access::read, sizeof value);
  memcpy(&value, accessor.read(address, lane), sizeof value);
  return value;
}

template <class T> T argument(Warp& warp, const Instruction& in, int lane, int number) {
  return read<T>(warp, lane, warp.get(warp.of(in)[number], lane));
}

string text_at(Warp& warp, int lane, uint64_t address) {
  string text;
  for (char letter;
       address && text.size() < MAX_TEXT_BYTES && (letter = read<char>(warp, lane, address++));)
    text += letter;
  return text;
}

// In a GPU's own words, though only for the first thread.
void assertion_failure(Warp& warp, const Instruction& in) {
  int lane = warp.first_lane();
  auto text = [&](int number) {
    return text_at(warp, lane, argument<uint64_t>(warp, in, lane, number));
  };
  print(text(1) + ":" + to_string(argument<uint32_t>(warp, in, lane, 2)) + ": " + text(3) +
        ": block: [" + text_of(warp.launch->block_index) + "], thread: [" +
        text_of(warp.thread_index(lane)) + "] Assertion `" + text(0) + "` failed.\n");
  print(report_text("device assert", warp.site(in, lane)));
  stop_with(ASSERT);
}

// `values` is moved past the one that is used.
string formatted(Warp& warp, int lane, const string& specifier, uint64_t& values) {
  auto next = [&](auto zero) {
    values += -values % sizeof zero + sizeof zero;
    return read<decltype(zero)>(warp, lane, values - sizeof zero);
  };
  char text[1024], kind = specifier.back();
  const char* format = specifier.c_str();
  if (kind == 's')
    snprintf(text, sizeof text, format, text_at(warp, lane, next(uint64_t())).c_str());
  else if (strchr("eEfFgGaA", kind))
    snprintf(text, sizeof text, format, next(double()));
  else if (kind == 'p' || specifier.find_first_of("lz") != string::npos)
    snprintf(text, sizeof text, format, next(uint64_t()));
  else if (strchr("diouxXc", kind))
    snprintf(text, sizeof text, format, next(uint32_t()));
  else
    return kind == '%' ? "%" : specifier;
  return text;
}

void print_formatted(Warp& warp, const Instruction& in) {
  if (warp.on_twin || warp.launch->racy_reads.is_second_run()) return;
  for (int lane : Lanes(warp.mask)) {
    string format = text_at(warp, lane, argument<uint64_t>(warp, in, lane, 0)), text;
    uint64_t values = argument<uint64_t>(warp, in, lane, 1);
    for (size_t at = 0; at < format.size();) {
      size_t length = format[at] == '%' ? strspn(&format[at + 1], "0123456789.+-# hlz") + 2 : 1;
      text += length > 1 ? formatted(warp, lane, format.substr(at, length), values)
                         : string(1, format[at]);
      at += length;
    }
    fputs(text.c_str(), stdout);
  }
  fflush(stdout);
}

void fence(Warp& warp, const Instruction&) { warp.launch->order.release(); }

void trap(Warp& warp, const Instruction& in) {
  print(report_text("trap", warp.site(in, warp.first_lane())));
  stop_with(LAUNCH_FAILURE);
}

void sleep(Warp& warp, const Instruction&) { warp.polls += 64; }

void unknown(Warp& warp, const Instruction& in) {
  stop_as_void(string("the interpreter lacks ") + &warp.launch->kernel.strings[in.offset]);
}

}  // namespace

const Handler added::unknown = cudasim::unknown, added::print = print_formatted;
const Handler added::assertion_failure = cudasim::assertion_failure;

MaybeForm system_form(const Opcode& opcode) {
  std::string_view name = opcode.name;
  if (name == "trap" || name == "brkpt") return Form{trap, {}, 0, Role::control, false};
  if (name == "membar" || name == "fence")
    return Form{fence, std::vector(opcode.groups.size(), Slot::any), 0, Role::compute, false};
  if (name == "nanosleep") return Form{sleep, {Slot::u32}, 0, Role::compute, false};
  for (std::string_view idle :
       {"prefetch", "prefetchu", "griddepcontrol", "createpolicy", "setmaxnreg", "pmevent"})
    if (name == idle) return Form{};
  return {};
}

}  // namespace cudasim
