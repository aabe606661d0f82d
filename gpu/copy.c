#include "gpu/copy.h"

#include "gpu/context.h"

/* What `later` is given from now on waits for what `earlier` holds. The wait keeps to this record,
 * so the event is free again at once. */
static bool order(hs_gpu *gpu, cudaStream_t earlier, cudaStream_t later, cudaEvent_t event)
{
    return CUDA(gpu, cudaEventRecord, event, earlier) &&
           CUDA(gpu, cudaStreamWaitEvent, later, event, 0);
}

static bool record_on_program(hs_gpu *gpu, cudaEvent_t event, cudaStream_t stream)
{
    return hs_gpu_check(gpu, cudaEventRecord(event, stream),
                        "cudaEventRecord on the program's stream");
}

static void follow(hs_device *device, void *stream)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (hs_gpu_enter_if_sound(gpu)) {
        if (record_on_program(gpu, gpu->baton, stream))
            CUDA(gpu, cudaStreamWaitEvent, gpu->streams[HS_KERNELS], gpu->baton, 0);
        hs_gpu_leave(gpu);
    }
}

static hearsay_status lead(hs_device *device, void *stream)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (hs_gpu_enter_if_sound(gpu)) {
        order(gpu, gpu->streams[HS_KERNELS], stream, gpu->baton);
        hs_gpu_leave(gpu);
    }
    return hs_gpu_status(gpu);
}

static void unpin(hs_device *device, void *pages)
{
    hs_gpu *gpu = (hs_gpu *)device;
    device->wait(device);
    if (hs_gpu_enter(gpu)) {
        CUDA(gpu, cudaHostUnregister, pages);
        hs_gpu_leave(gpu);
    }
}

static hearsay_status pin(hs_device *device, void *pages, size_t bytes)
{
    hs_gpu *gpu = (hs_gpu *)device;
    bool pinned = false;
    if (hs_gpu_enter_if_sound(gpu)) {
        pinned = CUDA(gpu, cudaHostRegister, pages, bytes, cudaHostRegisterDefault);
        hs_gpu_leave(gpu);
    }
    return pinned ? HEARSAY_OK : hs_gpu_status(gpu);
}

/* A mark is an event. */
static hearsay_status open_mark(hs_device *device, hs_mark **mark)
{
    hs_gpu *gpu = (hs_gpu *)device;
    cudaEvent_t event;
    *mark = NULL;
    if (hs_gpu_enter_if_sound(gpu)) {
        if (CUDA(gpu, cudaEventCreateWithFlags, &event, cudaEventDisableTiming))
            *mark = (hs_mark *)event;
        hs_gpu_leave(gpu);
    }
    return hs_gpu_status(gpu);
}

static void close_mark(hs_device *device, hs_mark *mark)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (mark && hs_gpu_enter(gpu)) {
        CUDA(gpu, cudaEventDestroy, (cudaEvent_t)mark);
        hs_gpu_leave(gpu);
    }
}

static void cross(hs_gpu *gpu, cudaStream_t stream, void *to, const void *from, size_t bytes,
                  cudaEvent_t event)
{
    if (!hs_gpu_enter_if_sound(gpu))
        return;
    if (order(gpu, gpu->streams[HS_KERNELS], stream, event) &&
        CUDA(gpu, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, stream))
        CUDA(gpu, cudaEventRecord, event, stream);
    hs_gpu_leave(gpu);
}

static void download(hs_device *device, void *to, const void *from, size_t bytes, hs_mark *mark)
{
    hs_gpu *gpu = (hs_gpu *)device;
    gpu->bytes_down += bytes;
    cross(gpu, gpu->streams[HS_DOWNLOADS], to, from, bytes, (cudaEvent_t)mark);
}

static void upload(hs_device *device, void *to, const void *from, size_t bytes, hs_mark *mark)
{
    hs_gpu *gpu = (hs_gpu *)device;
    gpu->bytes_up += bytes;
    cross(gpu, gpu->streams[HS_UPLOADS], to, from, bytes, (cudaEvent_t)mark);
}

static void note(hs_device *device, void *stream, hs_mark *mark)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (hs_gpu_enter_if_sound(gpu)) {
        record_on_program(gpu, (cudaEvent_t)mark, stream);
        hs_gpu_leave(gpu);
    }
}

static hearsay_status poll(hs_device *device, hs_mark *mark, bool *complete)
{
    hs_gpu *gpu = (hs_gpu *)device;
    cudaError_t result = cudaErrorNotReady;
    if (hs_gpu_enter_if_sound(gpu)) {
        result = cudaEventQuery((cudaEvent_t)mark);
        if (result != cudaErrorNotReady)
            hs_gpu_check(gpu, result, "cudaEventQuery");
        hs_gpu_leave(gpu);
    }
    *complete = result == cudaSuccess;
    return hs_gpu_status(gpu);
}

static hs_crossings crossings(hs_device *device)
{
    const hs_gpu *gpu = (hs_gpu *)device;
    return (hs_crossings){gpu->bytes_down, gpu->bytes_up};
}

const hs_bridge hs_gpu_bridge = {
    .follow = follow,
    .lead = lead,
    .pin = pin,
    .unpin = unpin,
    .open_mark = open_mark,
    .close_mark = close_mark,
    .download = download,
    .upload = upload,
    .note = note,
    .poll = poll,
    .crossings = crossings,
};
