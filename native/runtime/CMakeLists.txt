# The native runtime. It is a project of its own too, so that it can be cross-compiled alone.
cmake_minimum_required(VERSION 3.18)
project(opfuzz_runtime LANGUAGES C)

# By what the compiler makes, which under Rosetta or in a cross build is not the machine's kind.
include(CheckSymbolExists)
check_symbol_exists(__aarch64__ "" IS_ARM64)
check_symbol_exists(__x86_64__ "" IS_X86_64)
check_symbol_exists(__GLIBC__ stdlib.h HAVE_GLIBC)

set(arm64 arm64/fault.c arm64/records.c)
set(linux linux/code.c linux/death.c linux/heap.c linux/unwind.c)
if(APPLE AND IS_ARM64)
  set(platform ${arm64} macos/arm64.c macos/code.c macos/death.c macos/heap.c)
elseif(HAVE_GLIBC AND IS_ARM64)
  set(platform ${linux} ${arm64} linux/arm64.c linux/mimalloc.c)
elseif(HAVE_GLIBC AND IS_X86_64)
  set(platform ${linux} linux/x86_64.c)
elseif(HAVE_GLIBC)
  set(platform ${linux} linux/other_processor.c)
else()
  return()
endif()

add_library(opfuzz_runtime SHARED
  allocator.c barrier.c coverage.c crash.c frames.c park.c sample.c slots.c watch.c ${platform})
set_target_properties(opfuzz_runtime PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_include_directories(opfuzz_runtime PRIVATE .)
# Without -fno-builtin the compiler may turn our calloc into a call to itself.
target_compile_options(opfuzz_runtime PRIVATE
  -O2 -Wall -Wextra -fno-builtin-malloc -fno-builtin-calloc -fasynchronous-unwind-tables)
if(APPLE)
  # It finds who asks for a block by the frame records, its own among them.
  target_compile_options(opfuzz_runtime PRIVATE -fno-omit-frame-pointer)
else()
  target_compile_definitions(opfuzz_runtime PRIVATE _GNU_SOURCE)
  # Bind now: a signal handler must not enter the dynamic linker.
  target_link_options(opfuzz_runtime PRIVATE -Wl,-z,now)
  set(OPFUZZ_UNWINDER gcc_s CACHE STRING "The library that has _Unwind_Backtrace")
  target_link_libraries(opfuzz_runtime PRIVATE ${CMAKE_DL_LIBS} pthread ${OPFUZZ_UNWINDER})
endif()
install(TARGETS opfuzz_runtime LIBRARY DESTINATION opfuzz/_native)
