# The simulated GPU. It needs no CUDA toolkit.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(cudasim SHARED ${sources})
target_include_directories(cudasim PRIVATE .)
# Under the driver's name it is also what a dlopen of the driver finds.
set_target_properties(cudasim PROPERTIES
  CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON NO_SONAME ON)
target_link_options(cudasim PRIVATE -Wl,-soname,libcuda.so.1 -Wl,-Bsymbolic
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map -static-libstdc++)
# A GPU wraps integers, fuses only where it is told to, and has no errno.
target_compile_options(cudasim PRIVATE -O2 -ftree-vectorize -Wall -Wextra -Wno-missing-field-initializers
  -fwrapv -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  # A warp is four vectors. opfuzz/_native/cudasim.py refuses a processor without them.
  target_compile_options(cudasim PRIVATE -mavx2 -mfma -mbmi -mbmi2)
endif()
target_link_libraries(cudasim PRIVATE ${CMAKE_DL_LIBS} pthread)
install(TARGETS cudasim LIBRARY DESTINATION opfuzz/_native)
