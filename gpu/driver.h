/* The CUDA driver's calls, found at run time so that a node with no driver can load the library. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    void *library;
    __typeof__(&cuDeviceGet) get_device;
    __typeof__(&cuDevicePrimaryCtxRetain) retain_context;
    __typeof__(&cuDevicePrimaryCtxRelease) release_context;
    __typeof__(&cuCtxPushCurrent) push_context;
    __typeof__(&cuCtxPopCurrent) pop_context;
    __typeof__(&cuPointerGetAttributes) describe_pointer;
} hs_driver;

/* False unless the process has already loaded the driver. */
bool hs_driver_open(hs_driver *);
void hs_driver_close(hs_driver *);

/* The allocation that a pointer is in. For the host's memory the ordinal is -1 and the rest 0. */
typedef struct {
    int ordinal;
    CUdeviceptr start;
    size_t bytes;
} hs_allocation;

hs_allocation hs_driver_locate(const hs_driver *, const void *pointer);
