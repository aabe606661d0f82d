#include "transport/collectives/staging.h"

#include "base/error.h"

static void close_pages(hs_staging *staging, hs_transport *transport)
{
    if (staging->device && staging->pinned)
        staging->device->copy_engine->unpin(staging->device, staging->pages.base);
    staging->pinned = false;
    hs_memory_region_close(&staging->pages, transport);
}

hearsay_status hs_staging_reserve(hs_staging *staging, hs_transport *transport, size_t bytes,
                                  hs_device *device, size_t device_buffer_bytes)
{
    if (bytes > staging->pages.bytes) {
        close_pages(staging, transport);
        HS_TRY(hs_memory_region_open(&staging->pages, transport, bytes));
    }
    /* Even a host collective pins new pages, so that the device's next round does not have to. */
    device = device ? device : staging->device;
    if (!device || bytes + device_buffer_bytes == 0)
        return HEARSAY_OK;
    staging->device = device;
    if (!staging->pinned && staging->pages.bytes > 0)
        HS_TRY(device->copy_engine->pin(device, staging->pages.base, staging->pages.bytes));
    staging->pinned = staging->pages.bytes > 0;
    for (int i = 0; i < HS_MIN_WINDOW; i++)
        if (!staging->events[i])
            HS_TRY(device->copy_engine->open_event(device, &staging->events[i]));
    if (device_buffer_bytes <= staging->device_buffer_bytes)
        return HEARSAY_OK;
    device->release(device, staging->device_buffers);
    staging->device_buffers = device->allocate(device, device_buffer_bytes, "transfer buffers");
    staging->device_buffer_bytes = staging->device_buffers ? device_buffer_bytes : 0;
    return staging->device_buffers ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}

void hs_staging_close(hs_staging *staging, hs_transport *transport)
{
    if (staging->device)
        staging->device->wait(staging->device); /* an aborted collective may still be copying */
    close_pages(staging, transport);
    if (!staging->device)
        return;
    for (int i = 0; i < HS_MIN_WINDOW; i++)
        staging->device->copy_engine->close_event(staging->device, staging->events[i]);
    staging->device->release(staging->device, staging->device_buffers);
}
