/* The boundary between gpu/'s C and its CUDA C++: the kernels of the device table, which blas.c and
 * the .cu files define, and the C functions that a launch needs. */
#pragma once

#include "base/device.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the stream to launch on, or NULL after a failure. No kernel may run then, since it might
 * read addresses from scratch that an earlier kernel never wrote. Call hs_gpu_end_launch only if
 * the stream was not NULL. */
cudaStream_t hs_gpu_begin_launch(hs_device *);
void hs_gpu_end_launch(hs_device *, cudaError_t result, const char *call);

/* LAUNCH adds every kernel to this list when the library loads, so that hs_gpu_open can preload
 * them all. */
typedef struct hs_kernel {
    const void *function;
    const struct hs_kernel *next;
} hs_kernel;

extern const hs_kernel *hs_gpu_kernels;

HS_DEVICE_KERNELS(HS_DECLARE_KERNEL, hs_gpu_)

#ifdef __cplusplus
}
#endif
