/* The CUDA driver API, resolved with dlsym so that a node with no driver can load the library.
 *
 * Hearsay never loads or initialises the driver here: it only finds a driver that the process has
 * loaded already. The first success is cached for the life of the process, and a driver that is
 * loaded after a failure is still found. Any thread may call at any time.
 */
#pragma once

#include <cuda.h>
#include <stdbool.h>

typedef struct {
    __typeof__(&cuDeviceGet) get_device;
    __typeof__(&cuDevicePrimaryCtxRetain) retain_context;
    __typeof__(&cuDevicePrimaryCtxRelease) release_context;
    __typeof__(&cuCtxPushCurrent) push_context;
    __typeof__(&cuCtxPopCurrent) pop_context;
    __typeof__(&cuPointerGetAttributes) describe_pointer;
} hs_driver;

/* Fills in the table, or returns false if the driver is not loaded or lacks a function. There is
 * nothing to close. */
bool hs_driver_open(hs_driver *);
