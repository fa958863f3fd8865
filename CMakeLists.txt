cmake_minimum_required(VERSION 3.18)
project(opfuzz LANGUAGES NONE)

# The runtime replaces glibc's allocator. Elsewhere opfuzz installs without it and says so.
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  enable_language(C)
  include(CheckFunctionExists)
  check_function_exists(__libc_memalign HAVE_GLIBC)
endif()

if(HAVE_GLIBC)
  add_library(opfuzz_runtime SHARED
    native/runtime/allocator.c
    native/runtime/coverage.c
    native/runtime/crash.c
    native/runtime/frames.c
    native/runtime/park.c
    native/runtime/slots.c)
  set_target_properties(opfuzz_runtime PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
  # Without -fno-builtin the compiler may turn our calloc into a call to itself.
  target_compile_options(opfuzz_runtime PRIVATE
    -O2 -Wall -Wextra -fno-builtin-malloc -fno-builtin-calloc -fasynchronous-unwind-tables)
  # Bind now: a signal handler must not enter the dynamic linker.
  target_link_options(opfuzz_runtime PRIVATE -Wl,-z,now)
  target_link_libraries(opfuzz_runtime PRIVATE ${CMAKE_DL_LIBS} pthread gcc_s)
  install(TARGETS opfuzz_runtime LIBRARY DESTINATION opfuzz/_native)

  enable_language(CXX)
  add_subdirectory(native/cudasim)

  # Only a shortcut, so Python's headers are optional.
  find_package(Python COMPONENTS Interpreter Development.Module)
  if(Python_Development.Module_FOUND)
    Python_add_library(tensors MODULE native/tensors/tensors.c)
    set_target_properties(tensors PROPERTIES SUFFIX .abi3.so)
    target_compile_options(tensors PRIVATE -O2 -Wall -Wextra)
    target_link_libraries(tensors PRIVATE ${CMAKE_DL_LIBS})
    install(TARGETS tensors LIBRARY DESTINATION opfuzz/_native)
  endif()
endif()

install(FILES
  native/ops/lab.cpp native/ops/lab.py
  native/ops/faults.metal native/ops/faults.ptx native/ops/faults.py
  DESTINATION opfuzz/worker/_ops)
install(FILES corpus/seeds.jsonl DESTINATION opfuzz/_corpus)
