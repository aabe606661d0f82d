/* LAUNCH(device, kernel, blocks, arguments...), through which every kernel is launched. It enters
 * the GPU's context, uses Hearsay's kernel stream, records a failure, and registers the kernel for
 * preloading. The error message quotes the kernel's name, so renaming a kernel changes a
 * message. */
#pragma once

#include "base/memory.h"
#include "gpu/kernels.h"

#include <cuda_runtime.h>

/* Every kernel has blocks of this many threads. */
enum { THREADS = 256, WARP = 32, WARPS = THREADS / WARP };

template <typename... Parameters, typename... Arguments>
static void launch(hs_device *device, const char *call, void (*kernel)(Parameters...),
                   size_t blocks, Arguments... arguments)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)blocks); /* enough for 2^41 entries */
    config.blockDim = dim3(THREADS);
    config.stream = blocks > 0 ? hs_gpu_begin_launch(device) : NULL;
    if (config.stream)
        hs_gpu_end_launch(device, cudaLaunchKernelEx(&config, kernel, arguments...), call);
}

template <auto kernel> __attribute__((constructor)) static void register_kernel(void)
{
    static hs_kernel entry;
    entry = {(const void *)kernel, hs_gpu_kernels};
    hs_gpu_kernels = &entry;
}

#define LAUNCH(device, kernel, blocks, ...)                                                        \
    ((void)register_kernel<kernel>,                                                                \
     launch(device, "cudaLaunchKernelEx of " #kernel, kernel, blocks, __VA_ARGS__))
