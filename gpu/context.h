/* An open GPU, and the discipline of every CUDA call on it: whose context, and what if it fails. */
#pragma once

#include "base/device.h"
#include "gpu/blas.h"
#include "gpu/driver.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>

/* A stream for each, so that all three run at once. */
enum { HS_KERNELS, HS_DOWNLOADS, HS_UPLOADS, HS_GPU_STREAMS };

typedef struct {
    hs_device device;
    int ordinal;
    hs_driver driver;
    CUdevice handle;
    CUcontext context;
    cudaStream_t streams[HS_GPU_STREAMS];
    cudaEvent_t handoff_event; /* between the program's stream and ours */
    int has_pools;             /* and so can free memory without waiting for the whole GPU */
    hs_blas blas;
    atomic_uint_least64_t bytes_down, bytes_up;

    pthread_mutex_t lock;    /* guards the rest, and is never held over a CUDA call */
    const char *failed_call; /* the first, or NULL */
    const char *failure;
} hs_gpu;

/* CUDA calls go between these two, which give the thread our context and then its own again.
 * If `enter` returns false, the failure is noted and there is nothing to leave. They do not nest.
 */
bool hs_gpu_enter(hs_gpu *);
void hs_gpu_leave(hs_gpu *);

/* As hs_gpu_enter, but false after any failure: for work, as opposed to tidying up. */
bool hs_gpu_enter_if_ok(hs_gpu *);

/* Keeps the first failure, which is final. Both strings must last. */
void hs_gpu_fail(hs_gpu *, const char *call, const char *why);

/* True if this call succeeded. If not, that is a failure. */
bool hs_gpu_check(hs_gpu *, cudaError_t, const char *call);
#define CUDA(gpu, call, ...) hs_gpu_check(gpu, call(__VA_ARGS__), #call)

/* That failure, as this thread's error. */
hearsay_status hs_gpu_status(hs_gpu *);
