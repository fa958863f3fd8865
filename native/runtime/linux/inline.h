/* The part of platform.h that is in the path of every allocation, for Linux with glibc. */

#define C10_LIBRARY "libc10.so"
#define MAX_SLOTS 4096

/* A preloaded function takes the place of any other of its name. */
#define REPLACING __attribute__((visibility("default")))
#define REPLACEMENT(name) name

extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t),
    *__libc_memalign(size_t, size_t);
extern void __libc_free(void *);
#define system_malloc __libc_malloc
#define system_calloc __libc_calloc
#define system_realloc __libc_realloc
#define system_memalign __libc_memalign
#define system_free __libc_free

static inline bool is_systems_request(void) { return false; }

/* The default TLS model may call malloc, which we replace. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
extern THREAD_LOCAL bool thread_is_in_call;
static inline bool in_call(void) { return thread_is_in_call; }
static inline void set_in_call(bool now) { thread_is_in_call = now; }
