#include "gpu/copy.h"

#include "gpu/context.h"

/* Makes future work on `later` wait for the work that is in `earlier` now. CUDA binds the wait to
 * this recording of the event, so the event can be reused at once. */
static bool order(hs_gpu *gpu, cudaStream_t earlier, cudaStream_t later, cudaEvent_t cuda_event)
{
    return CUDA(gpu, cudaEventRecord, cuda_event, earlier) &&
           CUDA(gpu, cudaStreamWaitEvent, later, cuda_event, 0);
}

static bool record_on_program(hs_gpu *gpu, cudaEvent_t cuda_event, cudaStream_t stream)
{
    return hs_gpu_check(gpu, cudaEventRecord(cuda_event, stream),
                        "cudaEventRecord on the program's stream");
}

static void wait_stream(hs_device *device, void *stream)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (hs_gpu_enter_if_ok(gpu)) {
        if (record_on_program(gpu, gpu->handoff_event, stream))
            CUDA(gpu, cudaStreamWaitEvent, gpu->streams[HS_KERNELS], gpu->handoff_event, 0);
        hs_gpu_leave(gpu);
    }
}

static hearsay_status signal_stream(hs_device *device, void *stream)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (hs_gpu_enter_if_ok(gpu)) {
        order(gpu, gpu->streams[HS_KERNELS], stream, gpu->handoff_event);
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
    if (hs_gpu_enter_if_ok(gpu)) {
        pinned = CUDA(gpu, cudaHostRegister, pages, bytes, cudaHostRegisterDefault);
        hs_gpu_leave(gpu);
    }
    return pinned ? HEARSAY_OK : hs_gpu_status(gpu);
}

/* An hs_event pointer is a cudaEvent_t. */
static hearsay_status open_event(hs_device *device, hs_event **event)
{
    hs_gpu *gpu = (hs_gpu *)device;
    cudaEvent_t cuda_event;
    *event = NULL;
    if (hs_gpu_enter_if_ok(gpu)) {
        if (CUDA(gpu, cudaEventCreateWithFlags, &cuda_event, cudaEventDisableTiming))
            *event = (hs_event *)cuda_event;
        hs_gpu_leave(gpu);
    }
    return hs_gpu_status(gpu);
}

static void close_event(hs_device *device, hs_event *event)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (event && hs_gpu_enter(gpu)) {
        CUDA(gpu, cudaEventDestroy, (cudaEvent_t)event);
        hs_gpu_leave(gpu);
    }
}

static void copy_async(hs_gpu *gpu, cudaStream_t stream, void *to, const void *from, size_t bytes,
                       cudaEvent_t cuda_event)
{
    if (!hs_gpu_enter_if_ok(gpu))
        return;
    if (order(gpu, gpu->streams[HS_KERNELS], stream, cuda_event) &&
        CUDA(gpu, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, stream))
        CUDA(gpu, cudaEventRecord, cuda_event, stream);
    hs_gpu_leave(gpu);
}

static void download(hs_device *device, void *to, const void *from, size_t bytes, hs_event *event)
{
    hs_gpu *gpu = (hs_gpu *)device;
    gpu->bytes_down += bytes;
    copy_async(gpu, gpu->streams[HS_DOWNLOADS], to, from, bytes, (cudaEvent_t)event);
}

static void upload(hs_device *device, void *to, const void *from, size_t bytes, hs_event *event)
{
    hs_gpu *gpu = (hs_gpu *)device;
    gpu->bytes_up += bytes;
    copy_async(gpu, gpu->streams[HS_UPLOADS], to, from, bytes, (cudaEvent_t)event);
}

static void record_event(hs_device *device, void *stream, hs_event *event)
{
    hs_gpu *gpu = (hs_gpu *)device;
    if (hs_gpu_enter_if_ok(gpu)) {
        record_on_program(gpu, (cudaEvent_t)event, stream);
        hs_gpu_leave(gpu);
    }
}

static hearsay_status poll(hs_device *device, hs_event *event, bool *complete)
{
    hs_gpu *gpu = (hs_gpu *)device;
    cudaError_t result = cudaErrorNotReady;
    if (hs_gpu_enter_if_ok(gpu)) {
        result = cudaEventQuery((cudaEvent_t)event);
        if (result != cudaErrorNotReady)
            hs_gpu_check(gpu, result, "cudaEventQuery");
        hs_gpu_leave(gpu);
    }
    *complete = result == cudaSuccess;
    return hs_gpu_status(gpu);
}

static hs_bytes_copied bytes_copied(hs_device *device)
{
    const hs_gpu *gpu = (hs_gpu *)device;
    return (hs_bytes_copied){gpu->bytes_down, gpu->bytes_up};
}

const hs_copy_engine hs_gpu_copy_engine = {
    .wait_stream = wait_stream,
    .signal_stream = signal_stream,
    .pin = pin,
    .unpin = unpin,
    .open_event = open_event,
    .close_event = close_event,
    .download = download,
    .upload = upload,
    .record_event = record_event,
    .poll = poll,
    .bytes_copied = bytes_copied,
};
