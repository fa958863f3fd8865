/* Places addresses in the loaded libraries, and reports each frame as a library and an offset. */
#include <string.h>

#include "runtime.h"

static bool has_file_name(const Code *code, const void *name) {
  const char *slash = strrchr(code->path, '/');
  return slash && !strcmp(slash + 1, name);
}

bool find_library(Code *found, const char *file_name) {
  return find_code(found, has_file_name, file_name);
}

static bool has_address(const Code *code, const void *address) {
  return code_holds(code, (uintptr_t)address);
}

Place locate(uintptr_t address) {
  Code code;
  if (!find_code(&code, has_address, (void *)address)) return (Place){.address = address};
  return (Place){.address = address, .offset = address - code.base, .library = code.path};
}

bool is_whole(const Walk *walk) {
  return walk->count >= FEWEST_IN_A_WHOLE_STACK && walk->places[walk->count - 1].library;
}

void report_walk(const Walk *walk) {
  for (const Place *place = walk->places; place < walk->places + walk->count; place++)
    report("%s %lu %s\n", place->from_link ? "link" : "frame", place->offset,
           place->library ? place->library : "?");
}
