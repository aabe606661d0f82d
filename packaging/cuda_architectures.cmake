# Chooses the GPUs that the kernels are compiled for, unless the user has. The default is machine code
# for Ampere, Hopper and, if this nvcc knows it, Blackwell, with Hopper's PTX for all other GPUs.
# PTX alone would need a driver that is as new as nvcc.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT "$ENV{CUDAARCHS}" STREQUAL "")
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "CUDA architectures")
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE nvcc_gpus ERROR_QUIET)
  foreach(blackwell 100 120)
    if(nvcc_gpus MATCHES "sm_${blackwell}")
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${blackwell}-real)
    endif()
  endforeach()
endif()
