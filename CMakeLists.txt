cmake_minimum_required(VERSION 3.18)
project(opfuzz LANGUAGES NONE)

option(OPFUZZ_REQUIRE_ALL "Fail where a native part that this platform can have is left out" OFF)
function(left_out part reason)
  if(OPFUZZ_REQUIRE_ALL)
    message(FATAL_ERROR "opfuzz cannot build ${part}: ${reason}")
  endif()
  message(WARNING "opfuzz is built without ${part}: ${reason}")
endfunction()

# A Mac may have no compiler. opfuzz then installs without the runtime, and each run says so.
include(CheckLanguage)
if(APPLE)
  check_language(C)
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" OR (APPLE AND CMAKE_C_COMPILER))
  enable_language(C)
  add_subdirectory(native/runtime)
endif()

if(TARGET opfuzz_runtime)
  if(NOT APPLE)
    enable_language(CXX)
    add_subdirectory(native/cudasim)
  endif()

  # Only a shortcut, so Python's headers are optional.
  find_package(Python COMPONENTS Interpreter Development.Module)
  if(Python_Development.Module_FOUND)
    Python_add_library(tensors MODULE native/tensors/tensors.c)
    set_target_properties(tensors PROPERTIES SUFFIX .abi3.so)
    target_compile_options(tensors PRIVATE -O2 -Wall -Wextra)
    target_link_libraries(tensors PRIVATE ${CMAKE_DL_LIBS})
    install(TARGETS tensors LIBRARY DESTINATION opfuzz/_native)
  else()
    left_out("its fast way to make tensors" "Python's headers are missing")
  endif()
else()
  left_out("its native runtime" "that needs a C compiler, and glibc or macOS on Apple silicon")
endif()

install(FILES
  native/ops/lab.cpp native/ops/lab.py
  native/ops/faults.metal native/ops/faults.ptx native/ops/faults.py
  DESTINATION opfuzz/worker/_ops)
install(FILES corpus/seeds.jsonl corpus/routes.jsonl DESTINATION opfuzz/_corpus)
