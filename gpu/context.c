#include "gpu/context.h"

#include "base/error.h"
#include "gpu/kernels.h"

void hs_gpu_fail(hs_gpu *gpu, const char *call, const char *why)
{
    pthread_mutex_lock(&gpu->lock);
    if (!gpu->failed_call) {
        gpu->failed_call = call;
        gpu->failure = why;
    }
    pthread_mutex_unlock(&gpu->lock);
}

bool hs_gpu_check(hs_gpu *gpu, cudaError_t result, const char *call)
{
    if (result != cudaSuccess)
        hs_gpu_fail(gpu, call, cudaGetErrorString(result));
    return result == cudaSuccess;
}

static bool has_failed(hs_gpu *gpu)
{
    pthread_mutex_lock(&gpu->lock);
    bool failed = gpu->failed_call != NULL;
    pthread_mutex_unlock(&gpu->lock);
    return failed;
}

hearsay_status hs_gpu_status(hs_gpu *gpu)
{
    if (!has_failed(gpu))
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM, "GPU %d: %s failed: %s", gpu->ordinal, gpu->failed_call,
                   gpu->failure);
}

static _Thread_local enum cudaStreamCaptureMode saved_mode;

/* The driver and the runtime give an error the same number. */
static void pop_context(hs_gpu *gpu)
{
    CUcontext ours;
    hs_gpu_check(gpu, (cudaError_t)gpu->driver.pop_context(&ours), "cuCtxPopCurrent");
}

/* Not cudaSetDevice: going back to "device 0" in a thread that has never chosen one would start a
 * context there, which takes hundreds of megabytes from another rank's GPU. */
bool hs_gpu_enter(hs_gpu *gpu)
{
    if (!hs_gpu_check(gpu, (cudaError_t)gpu->driver.push_context(gpu->context), "cuCtxPushCurrent"))
        return false;
    /* In the default capture mode, polling a background round would invalidate a CUDA graph that
     * the program is capturing on another thread. */
    saved_mode = cudaStreamCaptureModeRelaxed;
    if (CUDA(gpu, cudaThreadExchangeStreamCaptureMode, &saved_mode))
        return true;
    pop_context(gpu);
    return false;
}

void hs_gpu_leave(hs_gpu *gpu)
{
    CUDA(gpu, cudaThreadExchangeStreamCaptureMode, &saved_mode);
    pop_context(gpu);
}

bool hs_gpu_enter_if_ok(hs_gpu *gpu)
{
    return !has_failed(gpu) && hs_gpu_enter(gpu);
}

cudaStream_t hs_gpu_begin_launch(hs_device *device)
{
    hs_gpu *gpu = (hs_gpu *)device;
    return hs_gpu_enter_if_ok(gpu) ? gpu->streams[HS_KERNELS] : NULL;
}

void hs_gpu_end_launch(hs_device *device, cudaError_t result, const char *call)
{
    hs_gpu_check((hs_gpu *)device, result, call);
    hs_gpu_leave((hs_gpu *)device);
}
