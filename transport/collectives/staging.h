/* The staging buffers of a block of slots or of batches: pages that are registered with the
 * transport and, if the vector is in device memory, pinned for the device's copy engine. */
#pragma once

#include "base/device.h"
#include "transport/transport.h"

/* The chunks that a pipeline has in flight on a short link, and that one hs_staging serves. */
enum { HS_MIN_WINDOW = 4 };

/* Starts zeroed, and must not move. */
typedef struct {
    hs_memory_region pages;
    bool pinned;

    hs_device *device; /* the device with a copy engine, once a collective has used it */
    hs_event *events[HS_MIN_WINDOW];
    char *device_buffers; /* on `device`, for workspaces, and received data that a kernel will merge
                           */
    size_t device_buffer_bytes;
} hs_staging;

/* Grows the buffers if they are too small. `device` is NULL or has a copy engine, and every call
 * that names a device must name the same one. */
hearsay_status hs_staging_reserve(hs_staging *, hs_transport *, size_t bytes, hs_device *,
                                  size_t device_buffer_bytes);

void hs_staging_close(hs_staging *, hs_transport *);
