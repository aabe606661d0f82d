/* The host's side of a GPU: its state, how kernels are launched, and the table's entries. */
#pragma once

#include "gpu/gpu.h"

extern "C" {
#include "base/error.h"
#include "base/memory.h"
}

#include <cuda.h>
#include <cuda_runtime.h>
#include <pthread.h>

/* Every kernel has blocks of this many threads. */
enum { THREADS = 256, WARP = 32, WARPS = THREADS / WARP };

/* The driver's calls, found at run time so that a node with no driver can load the library. */
struct hs_driver {
    void *library;
    decltype(&cuDeviceGet) get_device;
    decltype(&cuDevicePrimaryCtxRetain) retain_context;
    decltype(&cuDevicePrimaryCtxRelease) release_context;
    decltype(&cuCtxPushCurrent) push_context;
    decltype(&cuCtxPopCurrent) pop_context;
    decltype(&cuPointerGetAttributes) describe_pointer;
};

/* False unless the process has already loaded the driver. */
bool hs_driver_open(hs_driver *);
void hs_driver_close(hs_driver *);

struct hs_gpu {
    hs_device device;
    int ordinal;
    hs_driver driver;
    CUdevice handle;
    CUcontext context;
    cudaStream_t stream;
    pthread_mutex_t lock;    /* held from enter to leave */
    const char *failed_call; /* the first, or NULL */
    cudaError_t failure;
};

/* CUDA calls go between these two, which give the thread our context and then its own again.
 * If `enter` returns false, the failure is noted and there is nothing to leave. */
bool hs_gpu_enter(hs_gpu *);
void hs_gpu_leave(hs_gpu *);

/* Keeps the first failure, for `wait`. True if this call succeeded. */
bool hs_gpu_check(hs_gpu *, cudaError_t, const char *call);

/* The only way to a kernel. None runs after a failure, since it might take its addresses from
 * scratch that an earlier one never wrote. */
template <typename... Parameters, typename... Arguments>
static void launch(hs_device *device, const char *call, void (*kernel)(Parameters...),
                   size_t blocks, Arguments... arguments)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (blocks == 0 || !hs_gpu_enter(gpu))
        return;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)blocks); /* enough for 2^41 entries */
    config.blockDim = dim3(THREADS);
    config.stream = gpu->stream;
    if (!gpu->failed_call)
        hs_gpu_check(gpu, cudaLaunchKernelEx(&config, kernel, arguments...), call);
    hs_gpu_leave(gpu);
}

#define LAUNCH(device, kernel, blocks, ...)                                                        \
    launch(device, "the launch of " #kernel, kernel, blocks, __VA_ARGS__)

void hs_gpu_flatten(hs_device *, float *flat, size_t count, const hs_segment *, size_t n);
void hs_gpu_unflatten(hs_device *, const float *flat, size_t count, const hs_segment *, size_t n);
void hs_gpu_mix(hs_device *, const hs_mix *, int n, size_t count);
size_t hs_gpu_topk_scratch(size_t count, size_t k);
void hs_gpu_topk(hs_device *, hs_difference, size_t k, hs_sparse out, void *scratch);
void hs_gpu_add_sparse(hs_device *, float *out, size_t count, float weight, hs_sparse);
size_t hs_gpu_sign_scratch(size_t count);
void hs_gpu_sign(hs_device *, hs_difference, hs_signs out, void *scratch);
void hs_gpu_add_signs(hs_device *, float *out, size_t count, float weight, hs_signs);
