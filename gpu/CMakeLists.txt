# The GPU's device table, or a stand-in that finds no GPU.
file(GLOB gpu_sources CONFIGURE_DEPENDS *.c *.cu)
list(FILTER gpu_sources EXCLUDE REGEX "/stub[.]c$")
set(gpu_sources ${gpu_sources} PARENT_SCOPE)

if(CMAKE_CUDA_COMPILER)
  add_library(hearsay_gpu OBJECT ${gpu_sources})
  # The runtime is static so that the library starts on a node with no CUDA.
  target_link_libraries(hearsay_gpu PUBLIC CUDA::cudart_static ${CMAKE_DL_LIBS})
  # No contraction, so as to give the CPU's bits.
  target_compile_options(hearsay_gpu PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;-Xcompiler=-ffp-contract=off>")
else()
  add_library(hearsay_gpu OBJECT stub.c)
endif()
