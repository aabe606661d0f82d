/* Launches a kernel over a range of indices, on the backend's stream. */
#pragma once

#include "cuda_backend.h"

#include <cuda_runtime.h>

enum { THREADS = 256, MAX_BLOCKS = 256 };

/* A grid-stride loop over the indices below `count`. */
#define FOR_EACH(i, count)                                                                         \
    for (int i = (int)(blockIdx.x * THREADS + threadIdx.x); i < (count); i += gridDim.x * THREADS)

template <typename... Parameters, typename... Arguments>
static void launch(void (*kernel)(Parameters...), int count, Arguments... arguments)
{
    int blocks = (count + THREADS - 1) / THREADS;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(blocks < MAX_BLOCKS ? blocks : MAX_BLOCKS);
    config.blockDim = dim3(THREADS);
    config.stream = cuda_stream;
    cuda_check(cudaLaunchKernelEx(&config, kernel, arguments...), "cudaLaunchKernelEx");
}
