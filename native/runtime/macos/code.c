/* Finds and changes the code of loaded Mach-O libraries. */
#include <dlfcn.h>
#include <libkern/OSCacheControl.h>
#include <mach-o/dyld.h>
#include <mach/mach.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "runtime.h"

#include "macos/code.h"

#define MAX_APPLES_FILES 64

static uintptr_t text_bytes(const struct mach_header_64 *header) {
  const struct load_command *command = (const void *)(header + 1);
  for (uint32_t i = 0; i < header->ncmds; i++) {
    const struct segment_command_64 *segment = (const void *)command;
    if (command->cmd == LC_SEGMENT_64 && !strcmp(segment->segname, SEG_TEXT)) return segment->vmsize;
    command = (const void *)((const char *)command + command->cmdsize);
  }
  return 0;
}

/* Not dladdr, which would read all of torch's symbols for each frame. */
bool find_code(Code *found, bool (*is_wanted)(const Code *, const void *), const void *argument) {
  for (uint32_t i = 0, count = _dyld_image_count(); i < count; i++) {
    const struct mach_header_64 *header = (const void *)_dyld_get_image_header(i);
    const char *path = _dyld_get_image_name(i);
    if (!header || !path) continue;
    Code code = {path, (uintptr_t)header, (uintptr_t)header, text_bytes(header)};
    if (!is_wanted(&code, argument)) continue;
    *found = code;
    return true;
  }
  return false;
}

static bool is_file(const Code *code, const void *argument) {
  const struct stat *wanted = argument;
  struct stat file;
  return !stat(code->path, &file) && file.st_dev == wanted->st_dev && file.st_ino == wanted->st_ino;
}

bool find_base(const char *path, uintptr_t *base) {
  struct stat file;
  Code code;
  if (stat(path, &file) || !find_code(&code, is_file, &file)) return false;
  *base = code.base;
  return true;
}

/* Nearly all of it is in dyld's shared cache, but a GPU's driver may be a file of its own. */
static Code apples_code[MAX_APPLES_FILES];
static _Atomic int apples_count;

bool is_apples_code(uintptr_t address) {
  for (int i = 0; i < apples_count; i++)
    if (code_holds(&apples_code[i], address)) return true;
  return false;
}

static void add_apples_code(uintptr_t start, uintptr_t bytes) {
  if (apples_count == MAX_APPLES_FILES) return;
  apples_code[apples_count] = (Code){"", start, start, bytes};
  apples_count++;
}

static bool is_under(const char *path, const char *folder) {
  return !strncmp(path, folder, strlen(folder));
}

static void on_loaded(const struct mach_header *header, intptr_t slide) {
  (void)slide;
  Dl_info file;
  if (is_apples_code((uintptr_t)header) || !dladdr(header, &file)) return;
  if (is_under(file.dli_fname, "/System/Library/") || is_under(file.dli_fname, "/usr/lib/"))
    add_apples_code((uintptr_t)header, text_bytes((const void *)header));
}

bool watch_apples_code(void) {
  /* No public header has it, so it is looked up: without it, the library would not even load. */
  const void *(*cache_range)(size_t *) = dlsym(RTLD_DEFAULT, "_dyld_get_shared_cache_range");
  size_t bytes = 0;
  uintptr_t start = cache_range ? (uintptr_t)cache_range(&bytes) : 0;
  if (!start) return false;
  add_apples_code(start, bytes);
  _dyld_register_func_for_add_image(on_loaded);
  return true;
}

/* A page is never both writable and executable here, and another thread may be running in it. So a
 * copy is changed, and then takes the page's place in one step. */
bool allow_patches(void *start, size_t bytes) { return (void)start, (void)bytes, true; }

void *begin_patch(void *start, size_t bytes) {
  size_t lead = (uintptr_t)start % vm_page_size, span = round_page(lead + bytes);
  char *copy = mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return NULL;
  memcpy(copy, (char *)start - lead, span);
  return copy + lead;
}

bool end_patch(void *start, size_t bytes, void *written) {
  size_t lead = (uintptr_t)start % vm_page_size, span = round_page(lead + bytes);
  char *copy = (char *)written - lead;
  vm_address_t target = (vm_address_t)start - lead;
  vm_prot_t current, most;
  bool replaced = !mprotect(copy, span, PROT_READ | PROT_EXEC) &&
                  vm_remap(mach_task_self(), &target, span, 0, VM_FLAGS_FIXED | VM_FLAGS_OVERWRITE,
                           mach_task_self(), (vm_address_t)copy, false, &current, &most,
                           VM_INHERIT_COPY) == KERN_SUCCESS;
  munmap(copy, span);
  if (replaced) sys_icache_invalidate((void *)target, span);
  return replaced;
}
