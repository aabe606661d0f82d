/* A lane's buffers: pages that the network may use, and that a device with memory of its own can
 * copy to and from. Its size depends on the stripes in flight, never on the vector. */
#pragma once

#include "base/device.h"
#include "transport/transport.h"

/* Stripes in flight. */
enum { HS_WINDOW = 4 };

/* Starts zeroed, and must not move. */
typedef struct {
    hs_memory_region pages;
    bool pinned;

    hs_device *device; /* the one with a bridge, once there is one */
    hs_event *events[HS_WINDOW];
    char *device_buffers; /* on that device, for what a kernel is to merge */
    size_t device_buffer_bytes;
} hs_staging;

/* Grows the pool if it must. `device` is NULL, or the same one with a bridge in every call. */
hearsay_status hs_staging_reserve(hs_staging *, hs_transport *, size_t bytes, hs_device *,
                                  size_t device_buffer_bytes);

void hs_staging_close(hs_staging *, hs_transport *);
