# The emulator, and gpu/ compiled against it, unchanged.
enable_language(CXX)
set(CMAKE_CXX_STANDARD 17)
set(emulator ${CMAKE_CURRENT_LIST_DIR})

# Hearsay looks for the driver by this name. The folder keeps it away from real programs.
add_library(emulated_cuda SHARED
  ${emulator}/calls.c ${emulator}/contexts.c ${emulator}/memory.c ${emulator}/streams.c
  ${emulator}/threads.c)
set_target_properties(emulated_cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulator)
target_include_directories(emulated_cuda
  PUBLIC ${emulator}/include ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(emulated_cuda PRIVATE Threads::Threads m)
set_source_files_properties(${emulator}/threads.c PROPERTIES
  COMPILE_OPTIONS "-fno-sanitize=all;-fcf-protection=none")

set(kernel_flags -xc++ -fno-exceptions -fno-strict-aliasing -fno-fast-math -ffp-contract=off)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND sanitizers MATCHES address)
  list(APPEND kernel_flags -fsanitize-sections=emulated_shared)
endif()

# Has the C++ compiler take the .cu files among its arguments, in this folder's targets.
function(emulate)
  list(FILTER ARGN INCLUDE REGEX "[.]cu$")
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${kernel_flags}")
endfunction()

emulate(${gpu_sources})
add_library(emulated_gpu OBJECT ${gpu_sources})
target_link_libraries(emulated_gpu PUBLIC emulated_cuda)

# For tests/gpu/coverage.py. Kernels run under the emulator's lock, but the rest has two threads.
if(HEARSAY_TESTS AND NOT HEARSAY_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(emulated_gpu PRIVATE
    --coverage $<$<COMPILE_LANGUAGE:C>:-fprofile-update=atomic>)
  target_link_options(emulated_gpu INTERFACE --coverage)
endif()
