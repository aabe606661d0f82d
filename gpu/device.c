/* Builds the GPU's device table, implements its memory operations, and opens and closes a GPU. */
#include "base/memory.h"
#include "base/siphash.h"
#include "gpu/context.h"
#include "gpu/copy.h"
#include "gpu/gpu.h"
#include "gpu/kernels.h"

#include <stdlib.h>

static void drain(hs_gpu *gpu)
{
    for (int i = 0; i < HS_GPU_STREAMS && gpu->streams[i]; i++)
        CUDA(gpu, cudaStreamSynchronize, gpu->streams[i]);
}

static hearsay_status wait(hs_device *device)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (hs_gpu_enter(gpu)) {
        drain(gpu);
        hs_gpu_leave(gpu);
    }
    return hs_gpu_status(gpu);
}

static void release(hs_device *device, void *memory)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (!memory || !hs_gpu_enter(gpu))
        return;
    drain(gpu);
    if (gpu->has_pools)
        CUDA(gpu, cudaFreeAsync, memory, gpu->streams[HS_KERNELS]);
    else
        CUDA(gpu, cudaFree, memory);
    drain(gpu); /* a memory pool returns memory to the GPU on synchronisation */
    hs_gpu_leave(gpu);
}

/* Running out of memory is not recorded as a failure of the GPU, which stays usable. */
static void *allocate(hs_device *device, size_t bytes, const char *what)
{
    hs_gpu *gpu = (hs_gpu *)device;
    cudaStream_t stream = gpu->streams[HS_KERNELS];
    void *memory = NULL;
    size_t size = hs_max(bytes, 1), available = 0, total = 0;
    if (hs_gpu_enter_if_ok(gpu)) {
        cudaError_t result =
            gpu->has_pools ? cudaMallocAsync(&memory, size, stream) : cudaMalloc(&memory, size);
        if (result != cudaSuccess)
            memory = NULL;
        if (result == cudaErrorMemoryAllocation)
            CUDA(gpu, cudaMemGetInfo, &available, &total);
        else if (hs_gpu_check(gpu, result, gpu->has_pools ? "cudaMallocAsync" : "cudaMalloc"))
            CUDA(gpu, cudaMemsetAsync, memory, 0, size, stream);
        hs_gpu_leave(gpu);
    }
    if (hs_gpu_status(gpu) < 0) {
        release(device, memory);
        hs_set_error("cannot allocate %s: %s", what, hearsay_last_error());
        return NULL;
    }
    if (!memory)
        hs_set_error("out of memory on GPU %d, with %.1f MB of %.1f free: no room for the %.1f MB "
                     "of %s",
                     gpu->ordinal, (double)available / 1e6, (double)total / 1e6,
                     (double)bytes / 1e6, what);
    return memory;
}

static hearsay_status copy(hs_device *device, void *to, const void *from, size_t bytes)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (bytes > 0 && hs_gpu_enter_if_ok(gpu)) {
        gpu->bytes_down += hs_gpu_of(to) < 0 ? bytes : 0;
        gpu->bytes_up += hs_gpu_of(from) < 0 ? bytes : 0;
        CUDA(gpu, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, gpu->streams[HS_KERNELS]);
        CUDA(gpu, cudaStreamSynchronize, gpu->streams[HS_KERNELS]);
        hs_gpu_leave(gpu);
    }
    return hs_gpu_status(gpu);
}

static void clear(hs_device *device, void *memory, size_t bytes)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (bytes > 0 && hs_gpu_enter_if_ok(gpu)) {
        CUDA(gpu, cudaMemsetAsync, memory, 0, bytes, gpu->streams[HS_KERNELS]);
        hs_gpu_leave(gpu);
    }
}

static const hs_device TABLE = {
    .name = "cuda",
    .copy_engine = &hs_gpu_copy_engine,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .clear = clear,
    .wait = wait,
    HS_DEVICE_KERNELS(HS_KERNEL_ENTRY, hs_gpu_) /* see gpu/kernels.h */
};

/* ---- Opening and closing ---- */

static hearsay_status require(cudaError_t result, const char *call)
{
    if (result == cudaSuccess)
        return HEARSAY_OK;
    /* The runtime gives this answer when there is no driver at all. */
    bool driverless = result == cudaErrorInsufficientDriver;
    return hs_fail(HEARSAY_ERROR_SYSTEM, "no usable GPU: %s failed: %s%s", call,
                   cudaGetErrorString(result), driverless ? ", or there is no NVIDIA driver" : "");
}

hearsay_status hs_gpu_list_visible(hs_gpu_visible *gpus)
{
    *gpus = (hs_gpu_visible){0};
    HS_TRY(require(cudaGetDeviceCount(&gpus->count), "cudaGetDeviceCount"));
    for (int ordinal = 0; ordinal < gpus->count; ordinal++) {
        struct cudaDeviceProp properties;
        HS_TRY(require(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties"));
        gpus->identity =
            hs_siphash((uint64_t[]){gpus->identity, 0}, &properties.uuid, sizeof properties.uuid);
    }
    return HEARSAY_OK;
}

/* The primary context is the one that the program's runtime uses. */
static hearsay_status retain_context(hs_gpu *gpu)
{
    int visible = 0;
    HS_TRY(require(cudaGetDeviceCount(&visible), "cudaGetDeviceCount"));
    if (gpu->ordinal < 0 || gpu->ordinal >= visible)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "there is no GPU %d: this process sees %d",
                       gpu->ordinal, visible);
    if (!hs_driver_open(&gpu->driver))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "libcuda.so.1 lacks calls that Hearsay needs");
    HS_TRY(require((cudaError_t)gpu->driver.get_device(&gpu->handle, gpu->ordinal), "cuDeviceGet"));
    CUcontext context;
    HS_TRY(require((cudaError_t)gpu->driver.retain_context(&context, gpu->handle),
                   "cuDevicePrimaryCtxRetain"));
    gpu->context = context;
    return HEARSAY_OK;
}

const hs_kernel *hs_gpu_kernels;

/* CUDA would otherwise load each kernel at its first launch, which allocates and waits for the
 * whole GPU in the middle of a round. A GPU that is too old for the kernels also fails here. */
static hearsay_status load_kernels(hs_gpu *gpu)
{
    if (hs_gpu_enter(gpu)) {
        struct cudaFuncAttributes attributes;
        for (const hs_kernel *kernel = hs_gpu_kernels; kernel; kernel = kernel->next)
            CUDA(gpu, cudaFuncGetAttributes, &attributes, kernel->function);
        hs_gpu_leave(gpu);
    }
    return hs_gpu_status(gpu);
}

/* The streams do not synchronise with the default stream. They have the highest priority, so that
 * the short kernels of a background round do not queue behind the program's long ones. */
static hearsay_status make_streams(hs_gpu *gpu)
{
    if (!hs_gpu_enter(gpu))
        return hs_gpu_status(gpu);
    int least = 0, greatest = 0;
    CUDA(gpu, cudaDeviceGetAttribute, &gpu->has_pools, cudaDevAttrMemoryPoolsSupported,
         gpu->ordinal);
    CUDA(gpu, cudaDeviceGetStreamPriorityRange, &least, &greatest);
    cudaStream_t stream;
    for (int i = 0; i < HS_GPU_STREAMS && CUDA(gpu, cudaStreamCreateWithPriority, &stream,
                                               cudaStreamNonBlocking, greatest);
         i++)
        gpu->streams[i] = stream;
    cudaEvent_t event;
    if (CUDA(gpu, cudaEventCreateWithFlags, &event, cudaEventDisableTiming))
        gpu->handoff_event = event;
    hs_gpu_leave(gpu);
    return hs_gpu_status(gpu);
}

hearsay_status hs_gpu_open(hs_device **device, int ordinal)
{
    *device = NULL;
    hs_gpu *gpu;
    HS_TRY(HS_ALLOCATE(gpu, 1, "a GPU's state"));
    gpu->device = TABLE;
    gpu->ordinal = ordinal;
    pthread_mutex_init(&gpu->lock, NULL);
    hearsay_status status = retain_context(gpu);
    if (status == HEARSAY_OK)
        status = make_streams(gpu);
    if (status == HEARSAY_OK)
        status = load_kernels(gpu);
    if (status < 0)
        hs_gpu_close(&gpu->device);
    else
        *device = &gpu->device;
    return status;
}

void hs_gpu_close(hs_device *device)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (!gpu)
        return;
    if (gpu->context && hs_gpu_enter(gpu)) {
        drain(gpu);
        if (gpu->blas.handle)
            gpu->blas.destroy(gpu->blas.handle);
        for (int i = 0; i < HS_GPU_STREAMS && gpu->streams[i]; i++)
            cudaStreamDestroy(gpu->streams[i]);
        if (gpu->handoff_event)
            cudaEventDestroy(gpu->handoff_event);
        hs_gpu_leave(gpu);
    }
    if (gpu->context)
        gpu->driver.release_context(gpu->handle);
    pthread_mutex_destroy(&gpu->lock);
    free(gpu);
}
