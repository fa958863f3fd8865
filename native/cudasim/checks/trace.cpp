#include "checks/trace.h"

#include <unistd.h>

#include <cstdio>
#include <map>

#include "device/site.h"
#include "ptx/places.h"

namespace cudasim {
namespace {

const char* folder() { return getenv("OPFUZZ_CUDASIM_TRACE"); }

struct Traces {
  std::map<const Kernel*, Trace> run;
  std::map<std::string, uint64_t> skipped;
};

Traces& traces() {
  static Traces* only = new Traces;
  return *only;
}

void write_lines(FILE* file, const Kernel& kernel, const Trace& trace) {
  // Compilers hoist arithmetic out of branches, so a line that has effects is counted by those.
  using Count = std::pair<bool, uint64_t>;
  std::map<std::pair<uint32_t, uint32_t>, Count> lines;  // by file and line
  auto note = [&](uint32_t number, bool has_effect, uint64_t runs) {
    for (; number; number = kernel.places[number].caller) {
      Count& most = lines[{kernel.places[number].file, kernel.places[number].line}];
      most = std::max(most, Count{has_effect, runs});
    }
  };
  // What lies inside a library's function is not the user's to reach.
  auto write_branch = [&](uint32_t number, Trace::Ways ways) {
    const Place& place = kernel.places[number];
    if (number && !is_library_file(&kernel.strings[place.file]))
      fprintf(file, "branch\t%u\t%lu\t%lu\t%s\n", place.line, ways.taken, ways.not_taken,
              &kernel.strings[place.file]);
  };
  for (uint32_t number = 0; number < kernel.blocks.count; number++) {
    const Block& block = kernel.blocks[number];
    for (uint32_t index = block.first - block.uniform; index < block.first + block.count; index++) {
      const Instruction& in = kernel.instructions[index];
      note(in.place, in.role > Role::load, trace.runs[number]);
      if (in.guard && !(in.guard & CONSTANT)) write_branch(in.place, trace.guards[index]);
    }
    if (!block.condition) continue;
    note(block.place, true, trace.runs[number]);
    write_branch(block.place, trace.branches[number]);
  }
  for (auto [place, count] : lines) {
    const char* path = &kernel.strings[place.first];
    if (!is_library_file(path))
      fprintf(file, "line\t%u\t%lu\t0\t%s\n", place.second, count.second, path);
  }
}

}  // namespace

bool is_tracing() { return folder(); }

Trace* trace_of(const Kernel& kernel, const char* name) {
  if (!is_tracing()) return nullptr;
  auto [entry, is_new] = traces().run.try_emplace(&kernel);
  Trace& trace = entry->second;
  if (is_new) {
    trace.name = name;
    trace.runs.resize(kernel.blocks.count);
    trace.branches.resize(kernel.blocks.count);
    trace.guards.resize(kernel.instructions.count);
  }
  return &trace;
}

void trace_skipped(const char* name) {
  if (is_tracing()) traces().skipped[name]++;
}

void write_traces(int64_t events, const char* why_void) {
  FILE* file = fopen((folder() + ("/" + std::to_string(getpid()))).c_str(), "w");
  if (!file) return;
  fprintf(file, "events\t%ld\t0\t0\t%s\n", events, why_void);
  for (auto& [name, launches] : traces().skipped)
    fprintf(file, "skipped\t0\t%lu\t0\t%s\n", launches, demangled(name.c_str()).c_str());
  for (auto& [kernel, trace] : traces().run) {
    fprintf(file, "kernel\t0\t%lu\t0\t%s\n", trace.launches, demangled(trace.name.c_str()).c_str());
    const Place& start = kernel->places[kernel->place];
    if (!kernel->place) continue;
    fprintf(file, "start\t%u\t0\t0\t%s\n", start.line, &kernel->strings[start.file]);
    write_lines(file, *kernel, trace);
  }
  fclose(file);
}

}  // namespace cudasim
