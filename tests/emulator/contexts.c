/* The emulator's GPUs, and each thread's stack of CUDA contexts. */
#include "tests/emulator/internal.h"

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct emulated_context {
    int number; /* physical number, not the visible ordinal */
    int retained;
} gpus[MAX_GPUS];
static int gpu_count = -1; /* −1 until the first runtime call */

enum { DEEPEST = 4 };
static _Thread_local CUcontext stack[DEEPEST];
static _Thread_local int depth;
static _Thread_local enum cudaStreamCaptureMode capture_mode;

static int count_gpus(void)
{
    if (gpu_count >= 0)
        return gpu_count;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    list = list ? list : "0,1";
    for (gpu_count = 0; gpu_count < MAX_GPUS && *list >= '0' && *list <= '9'; gpu_count++) {
        char *end;
        gpus[gpu_count].number = (int)strtol(list, &end, 10);
        list = end + (*end == ',');
    }
    return gpu_count;
}

static bool exists(int gpu)
{
    return gpu >= 0 && gpu < count_gpus();
}

int current_gpu(void)
{
    if (count_gpus() == 0)
        refuse("a call that needs a GPU, and there is none");
    if (depth == 0)
        stack[depth++] = &gpus[0];
    int gpu = (int)(stack[depth - 1] - gpus);
    counts.contexts |= 1U << gpu;
    return gpu;
}

bool may_poll(void)
{
    return !quirks.capturing || capture_mode == cudaStreamCaptureModeRelaxed;
}

void emulator_recover(void)
{
    lock();
    depth = 0;
    capture_mode = cudaStreamCaptureModeGlobal;
    forget_pinned_memory();
    unlock();
}

/* ---- The runtime ---- */

cudaError_t cudaGetDeviceCount(int *count)
{
    CALL;
    *count = count_gpus();
    return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *facts, int device)
{
    CALL;
    if (!exists(device))
        return cudaErrorInvalidDevice;
    *facts = (struct cudaDeviceProp){"an emulated GPU"};
    facts->uuid.bytes[0] = (char)gpus[device].number;
    gethostname(facts->uuid.bytes + 1, sizeof facts->uuid.bytes - 1);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    CALL;
    *value = !quirks.poolless;
    return exists(device) ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaSetDevice(int device)
{
    CALL;
    if (!exists(device))
        return cudaErrorInvalidDevice;
    depth += depth == 0;
    stack[depth - 1] = &gpus[device];
    current_gpu();
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    CALL;
    *device = depth > 0 ? (int)(stack[depth - 1] - gpus) : 0;
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    CALL;
    current_gpu();
    enum cudaStreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return cudaSuccess;
}

/* ---- The driver ---- */

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    NAMED_CALL(CUresult, "cuDeviceGet");
    *device = ordinal;
    return (CUresult)(exists(ordinal) ? cudaSuccess : cudaErrorInvalidDevice);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    NAMED_CALL(CUresult, "cuDevicePrimaryCtxRetain");
    *context = &gpus[device];
    gpus[device].retained++;
    counts.contexts |= 1U << device;
    counts.objects++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    NAMED_CALL(CUresult, "cuDevicePrimaryCtxRelease");
    if (gpus[device].retained-- == 0)
        refuse("a context is released that was not retained");
    counts.objects--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    NAMED_CALL(CUresult, "cuCtxGetCurrent");
    *context = depth > 0 ? stack[depth - 1] : NULL;
    return gpu_count < 0 ? (CUresult)cudaErrorInitializationError : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    NAMED_CALL(CUresult, "cuCtxPushCurrent");
    if (depth == DEEPEST || !context)
        refuse("a context is pushed that is NULL, or on top of too many");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    NAMED_CALL(CUresult, "cuCtxPopCurrent");
    if (depth == 0)
        refuse("a context is popped that was not pushed");
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned n, CUpointer_attribute *questions, void **answers,
                                CUdeviceptr pointer)
{
    NAMED_CALL(CUresult, "cuPointerGetAttributes");
    if (gpu_count < 0)
        return (CUresult)cudaErrorInitializationError;
    const allocation *found = find_allocation(pointer);
    allocation a = found ? *found : (allocation){0};
    unsigned type = !found ? 0 : a.gpu < 0 ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    for (unsigned i = 0; i < n; i++) {
        if (questions[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)answers[i] = type;
        else if (questions[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
            *(int *)answers[i] = a.gpu < 0 ? 0 : a.gpu; /* pinned memory has one too */
        else if (questions[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
            *(CUdeviceptr *)answers[i] = (CUdeviceptr)a.start;
        else
            *(size_t *)answers[i] = a.bytes;
    }
    return CUDA_SUCCESS;
}
