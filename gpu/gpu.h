/* A CUDA GPU as a device. These exist in every build: without CUDA they find no GPU. */
#pragma once

#include "base/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The ordinal of the GPU whose memory `pointer` is in, or -1 for the host's. It does not start
 * CUDA in a program that has not. */
int hs_gpu_of(const void *pointer);

/* The calling thread's current CUDA device is the same after every call as before it. */
hearsay_status hs_gpu_open(hs_device **device, int ordinal);
void hs_gpu_close(hs_device *device);

#ifdef __cplusplus
}
#endif
