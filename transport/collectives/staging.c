#include "transport/collectives/staging.h"

#include "base/error.h"

static void close_pages(hs_pool *pool, hs_transport *transport)
{
    if (pool->device && pool->pinned)
        pool->device->copy_engine->unpin(pool->device, pool->pages.base);
    pool->pinned = false;
    hs_memory_region_close(&pool->pages, transport);
}

hearsay_status hs_pool_reserve(hs_pool *pool, hs_transport *transport, size_t bytes,
                               hs_device *device, size_t landing_bytes)
{
    if (bytes > pool->pages.bytes) {
        close_pages(pool, transport);
        HS_TRY(hs_memory_region_open(&pool->pages, transport, bytes));
    }
    device = device ? device : pool->device; /* new pages are pinned now, and not in its round */
    if (!device || bytes == 0)
        return HEARSAY_OK;
    pool->device = device;
    if (!pool->pinned)
        HS_TRY(device->copy_engine->pin(device, pool->pages.base, pool->pages.bytes));
    pool->pinned = true;
    for (int i = 0; i < HS_WINDOW; i++)
        if (!pool->events[i])
            HS_TRY(device->copy_engine->open_event(device, &pool->events[i]));
    if (landing_bytes <= pool->landing_bytes)
        return HEARSAY_OK;
    device->release(device, pool->landing);
    pool->landing = device->allocate(device, landing_bytes, "transfer buffers");
    pool->landing_bytes = pool->landing ? landing_bytes : 0;
    return pool->landing ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}

void hs_pool_close(hs_pool *pool, hs_transport *transport)
{
    if (pool->device)
        pool->device->wait(pool->device); /* for the copies of a broken collective */
    close_pages(pool, transport);
    if (!pool->device)
        return;
    for (int i = 0; i < HS_WINDOW; i++)
        pool->device->copy_engine->close_event(pool->device, pool->events[i]);
    pool->device->release(pool->device, pool->landing);
}
