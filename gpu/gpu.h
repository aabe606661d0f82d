/* A CUDA GPU as a device (base/device.h), and queries about pointers and visible GPUs. This is the
 * header that code outside gpu/ includes.
 *
 * The functions exist in every build: without CUDA, gpu/stub.c defines them and opens no GPU. No
 * call changes the calling thread's current CUDA device.
 */
#pragma once

#include "base/device.h"

/* Returns the ordinal of the GPU whose memory `pointer` is in, or -1 for the host's memory. It does
 * not initialise CUDA in a program that has not done so. */
int hs_gpu_of(const void *pointer);

/* Whether a range of GPU memory lies within one allocation. Two allocations may be adjacent. A
 * kernel can then run over both, but CUDA refuses a copy that spans them. */
bool hs_gpu_is_one_allocation(const void *pointer, size_t bytes);

/* The GPUs that this process sees. Two processes that see the same GPUs in the same order get the
 * same `identity`, which is a hash of the UUIDs. */
typedef struct {
    int count;
    uint64_t identity;
} hs_gpu_visible;

/* Fails if no GPU is visible. It creates no CUDA context. */
hearsay_status hs_gpu_list_visible(hs_gpu_visible *);

/* Two threads may use the device at once. */
hearsay_status hs_gpu_open(hs_device **device, int ordinal);
void hs_gpu_close(hs_device *device);
