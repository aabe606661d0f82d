/* A CUDA GPU as a device. These exist in every build: without CUDA they find no GPU.
 * The calling thread's current CUDA device is the same after every call as before it. */
#pragma once

#include "base/device.h"

/* The ordinal of the GPU whose memory `pointer` is in, or -1 for the host's. It does not start
 * CUDA in a program that has not. */
int hs_gpu_of(const void *pointer);

/* Whether a stretch of GPU memory is within one allocation. Two may lie end to end, and a kernel
 * can then run over both, but CUDA refuses a copy that does. */
bool hs_gpu_is_one_allocation(const void *pointer, size_t bytes);

/* The GPUs that this process sees. Two processes that see the same ones, in the same order, get the
 * same `identity`, whatever numbers they know them by. */
typedef struct {
    int count;
    uint64_t identity;
} hs_gpu_visible;

/* Fails if there is none. It starts no context. */
hearsay_status hs_gpu_list_visible(hs_gpu_visible *);

/* Two threads may use the device at once. */
hearsay_status hs_gpu_open(hs_device **device, int ordinal);
void hs_gpu_close(hs_device *device);
