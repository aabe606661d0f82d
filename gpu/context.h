/* Internal to gpu/: the state of an open GPU, and the rules for calling CUDA on it.
 *
 * Every CUDA call is made between hs_gpu_enter and hs_gpu_leave, so the program's current device is
 * untouched. Errors are sticky: the first failure is recorded, later work is skipped, and
 * hs_gpu_status reports that failure.
 */
#pragma once

#include "base/device.h"
#include "gpu/blas.h"
#include "gpu/driver.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>

/* Kernels, downloads and uploads each have a stream, so that all three can overlap. */
enum { HS_KERNELS, HS_DOWNLOADS, HS_UPLOADS, HS_GPU_STREAMS };

typedef struct {
    hs_device device;
    int ordinal;
    hs_driver driver;
    CUdevice handle;
    CUcontext context;
    cudaStream_t streams[HS_GPU_STREAMS];
    cudaEvent_t handoff_event; /* orders the program's stream against ours */
    int has_pools;             /* if so, freeing memory does not wait for the whole GPU */
    hs_blas blas;
    atomic_uint_least64_t bytes_down, bytes_up;

    pthread_mutex_t lock;    /* guards the fields below; never held over a CUDA call */
    const char *failed_call; /* the first call that failed, or NULL */
    const char *failure;
} hs_gpu;

/* hs_gpu_enter makes the GPU's context current on this thread, and hs_gpu_leave restores the
 * previous context. If hs_gpu_enter returns false, it has recorded the failure and hs_gpu_leave
 * must not be called. The calls do not nest. */
bool hs_gpu_enter(hs_gpu *);
void hs_gpu_leave(hs_gpu *);

/* Like hs_gpu_enter, but returns false after any earlier failure. New work uses this function, and
 * clean-up uses hs_gpu_enter. */
bool hs_gpu_enter_if_ok(hs_gpu *);

/* Records a failure, unless one is recorded already. Both strings must outlive the GPU's state. */
void hs_gpu_fail(hs_gpu *, const char *call, const char *why);

/* Returns whether a CUDA call succeeded, and records the failure if not. */
bool hs_gpu_check(hs_gpu *, cudaError_t, const char *call);
#define CUDA(gpu, call, ...) hs_gpu_check(gpu, call(__VA_ARGS__), #call)

/* Returns HEARSAY_OK, or sets this thread's error to the recorded failure. */
hearsay_status hs_gpu_status(hs_gpu *);
