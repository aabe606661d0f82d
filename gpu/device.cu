/* The GPU's device table: opening, errors and memory. */
#include "gpu/device.cuh"

#include <stdlib.h>

bool hs_gpu_check(hs_gpu *gpu, cudaError_t result, const char *call)
{
    if (result != cudaSuccess && !gpu->failed_call) {
        gpu->failed_call = call;
        gpu->failure = result;
    }
    return result == cudaSuccess;
}

/* The driver and the runtime give an error the same number. */
static bool check_driver(hs_gpu *gpu, CUresult result, const char *call)
{
    return hs_gpu_check(gpu, (cudaError_t)result, call);
}

/* Not cudaSetDevice: going back to "device 0" in a thread that has never chosen one would start a
 * context there, which takes hundreds of megabytes from another rank's GPU. */
bool hs_gpu_enter(hs_gpu *gpu)
{
    pthread_mutex_lock(&gpu->lock);
    if (check_driver(gpu, gpu->driver.push_context(gpu->context), "cuCtxPushCurrent"))
        return true;
    pthread_mutex_unlock(&gpu->lock);
    return false;
}

void hs_gpu_leave(hs_gpu *gpu)
{
    CUcontext ours;
    check_driver(gpu, gpu->driver.pop_context(&ours), "cuCtxPopCurrent");
    pthread_mutex_unlock(&gpu->lock);
}

static hearsay_status status_of(hs_gpu *gpu)
{
    hearsay_status status = HEARSAY_OK;
    pthread_mutex_lock(&gpu->lock);
    if (gpu->failed_call)
        status = hs_fail(HEARSAY_ERROR_SYSTEM, "GPU %d: %s failed: %s", gpu->ordinal,
                         gpu->failed_call, cudaGetErrorString(gpu->failure));
    pthread_mutex_unlock(&gpu->lock);
    return status;
}

static void synchronize(hs_gpu *gpu)
{
    hs_gpu_check(gpu, cudaStreamSynchronize(gpu->stream), "cudaStreamSynchronize");
}

static hearsay_status wait(hs_device *device)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (hs_gpu_enter(gpu)) {
        synchronize(gpu);
        hs_gpu_leave(gpu);
    }
    return status_of(gpu);
}

static void release(hs_device *device, void *memory)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (!memory || !hs_gpu_enter(gpu))
        return;
    synchronize(gpu);
    hs_gpu_check(gpu, cudaFree(memory), "cudaFree");
    hs_gpu_leave(gpu);
}

static void *allocate(hs_device *device, size_t bytes, const char *what)
{
    hs_gpu *gpu = (hs_gpu *)device;
    void *memory = NULL;
    if (hs_gpu_enter(gpu)) {
        cudaError_t result = cudaMalloc(&memory, hs_max(bytes, 1));
        if (result != cudaSuccess)
            memory = NULL;
        if (result == cudaErrorMemoryAllocation)
            cudaGetLastError(); /* the GPU still works: leave no error for the caller's own checks
                                 */
        else if (hs_gpu_check(gpu, result, "cudaMalloc"))
            hs_gpu_check(gpu, cudaMemsetAsync(memory, 0, bytes, gpu->stream), "cudaMemsetAsync");
        hs_gpu_leave(gpu);
    }
    if (wait(device) < 0) {
        release(device, memory);
        hs_set_error("cannot allocate %s: %s", what, hearsay_last_error());
        return NULL;
    }
    if (!memory)
        hs_set_error("out of memory on GPU %d: no room for the %.1f MB of %s", gpu->ordinal,
                     (double)bytes / 1e6, what);
    return memory;
}

static void copy(hs_device *device, void *to, const void *from, size_t bytes)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (bytes == 0 || !hs_gpu_enter(gpu))
        return;
    if (!gpu->failed_call) {
        hs_gpu_check(gpu, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, gpu->stream),
                     "cudaMemcpyAsync");
        synchronize(gpu);
    }
    hs_gpu_leave(gpu);
}

static hs_device table(void)
{
    hs_device device = {};
    device.name = "cuda";
    device.allocate = allocate;
    device.release = release;
    device.copy = copy;
    device.wait = wait;
    device.flatten = hs_gpu_flatten;
    device.unflatten = hs_gpu_unflatten;
    device.mix = hs_gpu_mix;
    device.topk_scratch = hs_gpu_topk_scratch;
    device.topk = hs_gpu_topk;
    device.add_sparse = hs_gpu_add_sparse;
    device.sign_scratch = hs_gpu_sign_scratch;
    device.sign = hs_gpu_sign;
    device.add_signs = hs_gpu_add_signs;
    return device;
}

static hearsay_status start(hs_gpu *gpu)
{
    int visible = 0;
    if (!hs_gpu_check(gpu, cudaGetDeviceCount(&visible), "cudaGetDeviceCount"))
        return hs_fail(HEARSAY_ERROR_SYSTEM,
                       "no usable GPU or driver: cudaGetDeviceCount failed: %s",
                       cudaGetErrorString(gpu->failure));
    if (gpu->ordinal < 0 || gpu->ordinal >= visible)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "there is no GPU %d: this process sees %d",
                       gpu->ordinal, visible);
    if (!hs_driver_open(&gpu->driver))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "libcuda.so.1 lacks calls that Hearsay needs");

    /* The primary context is the one that the caller's runtime uses. */
    CUcontext context;
    if (!check_driver(gpu, gpu->driver.get_device(&gpu->handle, gpu->ordinal), "cuDeviceGet") ||
        !check_driver(gpu, gpu->driver.retain_context(&context, gpu->handle),
                      "cuDevicePrimaryCtxRetain"))
        return status_of(gpu);
    gpu->context = context;

    /* A blocking stream, so that our work takes its turn with the caller's default stream. */
    if (hs_gpu_enter(gpu)) {
        cudaStream_t stream;
        if (hs_gpu_check(gpu, cudaStreamCreate(&stream), "cudaStreamCreate"))
            gpu->stream = stream;
        hs_gpu_leave(gpu);
    }
    return status_of(gpu);
}

hearsay_status hs_gpu_open(hs_device **device, int ordinal)
{
    *device = NULL;
    hs_gpu *gpu = (hs_gpu *)hs_allocate(1, sizeof *gpu, "a GPU's state");
    if (!gpu)
        return HEARSAY_ERROR_SYSTEM;
    gpu->device = table();
    gpu->ordinal = ordinal;
    pthread_mutex_init(&gpu->lock, NULL);
    hearsay_status status = start(gpu);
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
    if (gpu->stream && hs_gpu_enter(gpu)) {
        synchronize(gpu);
        cudaStreamDestroy(gpu->stream);
        hs_gpu_leave(gpu);
    }
    if (gpu->context)
        gpu->driver.release_context(gpu->handle);
    hs_driver_close(&gpu->driver);
    pthread_mutex_destroy(&gpu->lock);
    free(gpu);
}
