#include "runtime/model/arena.h"

#include "base/error.h"
#include "base/memory.h"
#include "cpu/cpu.h"
#include "gpu/gpu.h"

#include <stdlib.h>

typedef struct hs_holding {
    hs_device *device;
    void *memory;
    size_t bytes;
    struct hs_holding *next;
} holding;

void *hs_store_take(hs_store *store, hs_device *device, size_t bytes, const char *what)
{
    holding *h = hs_allocate(1, sizeof *h, what);
    void *memory = h && !store->exhausted ? device->allocate(device, bytes, what) : NULL;
    if (!memory && !store->exhausted)
        store->exhausted = device;
    if (h) {
        *h = (holding){device, memory, bytes, store->holdings};
        store->holdings = h;
    }
    return memory;
}

hearsay_status hs_store_status(const hs_store *store, const char *algorithm)
{
    if (!store->exhausted)
        return HEARSAY_OK;
    double needed = 0;
    for (const holding *h = store->holdings; h; h = h->next)
        needed += h->device == store->exhausted ? (double)h->bytes : 0;
    return hs_fail(HEARSAY_ERROR_SYSTEM,
                   "%s. Beside this model, %s needs %.1f MB there and a few for transfers",
                   hearsay_last_error(), algorithm, needed / 1e6);
}

hearsay_status hs_store_pin_chunk(hs_store *store)
{
    if (store->chunk)
        return HEARSAY_OK;
    float *pages = hs_map_pages(HS_CHUNK * sizeof(float), "transfer buffers");
    if (!pages)
        return HEARSAY_ERROR_SYSTEM;
    hearsay_status status =
        store->gpu->copy_engine->pin(store->gpu, pages, HS_CHUNK * sizeof(float));
    if (status < 0)
        hs_unmap_pages(pages, HS_CHUNK * sizeof(float));
    else
        store->chunk = pages;
    return status;
}

hearsay_status hs_store_wait(const hs_store *store)
{
    return store->gpu ? store->gpu->wait(store->gpu) : HEARSAY_OK;
}

void hs_store_close(hs_store *store)
{
    for (holding *h = store->holdings, *next; h; h = next) {
        next = h->next;
        h->device->release(h->device, h->memory);
        free(h);
    }
    if (store->chunk)
        store->gpu->copy_engine->unpin(store->gpu, store->chunk);
    hs_unmap_pages(store->chunk, HS_CHUNK * sizeof(float));
    hs_cpu_close(store->cpu);
    hs_gpu_close(store->gpu);
    *store = (hs_store){0};
}
