/* Finds and changes the code of loaded ELF libraries. */
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime.h"

typedef struct {
  Code *found;
  bool (*is_wanted)(const Code *, const void *);
  const void *argument;
} Search;

static int search_in(struct dl_phdr_info *library, size_t size, void *state) {
  (void)size;
  Search *search = state;
  for (int i = 0; i < library->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
    uintptr_t base = library->dlpi_addr;
    Code code = {library->dlpi_name, base, base + segment->p_vaddr, segment->p_memsz};
    if (!search->is_wanted(&code, search->argument)) continue;
    *search->found = code;
    return 1;
  }
  return 0;
}

bool find_code(Code *found, bool (*is_wanted)(const Code *, const void *), const void *argument) {
  return dl_iterate_phdr(search_in, &(Search){found, is_wanted, argument});
}

bool find_base(const char *path, uintptr_t *base) {
  struct link_map *loaded;
  void *handle = dlopen(path, RTLD_NOLOAD | RTLD_LAZY);
  if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &loaded)) return false;
  *base = loaded->l_addr;
  return true;
}

bool allow_patches(void *start, size_t bytes) {
  size_t lead = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
  return mprotect((char *)start - lead, lead + bytes, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
}

void *begin_patch(void *start, size_t bytes) { return (void)bytes, start; }

bool end_patch(void *start, size_t bytes, void *written) {
  (void)written;
  __builtin___clear_cache(start, (char *)start + bytes);
  return true;
}
