# The GPU's device table, or a stand-in that finds no GPU.
if(CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit REQUIRED)
  add_library(hearsay_gpu OBJECT
    device.cu driver.cu flatten.cu mix.cu sign.cu sparse.cu survivors.cu topk.cu)
  set_target_properties(hearsay_gpu PROPERTIES
    CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON CUDA_VISIBILITY_PRESET hidden)
  # The runtime is static so that the library starts on a node with no CUDA.
  target_link_libraries(hearsay_gpu PUBLIC CUDA::cudart_static ${CMAKE_DL_LIBS})
  target_compile_options(hearsay_gpu PRIVATE
    -fmad=false # the CPU's bits
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
    -Xcompiler=-fno-exceptions,-fno-threadsafe-statics # either would need libstdc++
    -Xcompiler=-ffp-contract=off,-Wall,-Wextra,-Wshadow,-Wno-unused-parameter)
  if(HEARSAY_WERROR)
    target_compile_options(hearsay_gpu PRIVATE -Werror=all-warnings -Xcompiler=-Werror)
  endif()
else()
  add_library(hearsay_gpu OBJECT absent.c)
  set_target_properties(hearsay_gpu PROPERTIES C_VISIBILITY_PRESET hidden)
  target_compile_options(hearsay_gpu PRIVATE -Wall -Wextra -Wshadow -Wno-unused-parameter)
  if(HEARSAY_WERROR)
    target_compile_options(hearsay_gpu PRIVATE -Werror)
  endif()
endif()

set_target_properties(hearsay_gpu PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(hearsay_gpu PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
