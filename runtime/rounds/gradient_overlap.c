#include "runtime/rounds/gradient_overlap.h"

#include "base/memory.h"

#include <stdlib.h>

static hearsay_status tensor_is_ready(hs_gradient_overlap *o, size_t tensor, bool *ready)
{
    hs_device *device = o->gradients->device;
    hs_readiness *r = &o->tensors[tensor];
    if (atomic_load(&r->step) != o->step)
        r = &o->tensors[o->gradients->tensor_count];
    *ready = atomic_load(&r->step) == o->step;
    return *ready && device->copy_engine ? device->copy_engine->poll(device, r->event, ready)
                                         : HEARSAY_OK;
}

/* Moves the cursor back to `entry` or to the start of a tensor, whichever comes first. Returns the
 * entries that it passes. */
static hs_range step_back(hs_overlap_cursor *c, const hs_flat_buffer *v, size_t entry)
{
    if (c->entry == c->first)
        c->first -= v->infos[--c->tensor].count;
    size_t end = c->entry;
    c->entry = hs_max(entry, c->first);
    return (hs_range){c->entry, end - c->entry};
}

/* The collective flattens scattered gradients by itself, but a copy of them is filled here. On the
 * host that is done chunk by chunk, for the cache's sake, and on a GPU by whole tensors, which
 * takes fewer kernels. */
static hearsay_status is_ready(void *self, size_t first, bool *may)
{
    hs_gradient_overlap *o = self;
    const hs_flat_buffer *v = o->gradients;
    hs_overlap_cursor *c = &o->taken;
    size_t skipped = v->flat ? (size_t)(o->dense->v - v->flat) : 0; /* before a slice */
    size_t entry = skipped + hs_dense_entries(o->dense, first, 1).first;
    *may = false;
    while (c->entry > entry) {
        bool ready = true;
        if (c->entry == c->first)
            HS_TRY(tensor_is_ready(o, c->tensor - 1, &ready));
        if (!ready)
            return HEARSAY_OK;
        hs_range passed = step_back(c, v, v->device->copy_engine ? 0 : entry);
        hs_range travels = hs_range_in_tensor((hs_range){skipped, o->dense->count}, passed);
        hs_flat_buffer_flatten_range(v, (hs_range){passed.first + travels.first, travels.count});
    }
    *may = true;
    return HEARSAY_OK;
}

hearsay_status hs_gradient_overlap_begin(hs_gradient_overlap *o, hs_collective *c,
                                         const hs_dense *dense, const hs_flat_buffer *v,
                                         int64_t step)
{
    if (!o->tensors)
        HS_TRY(HS_ALLOCATE(o->tensors, v->tensor_count + 1, "the table of tensors"));
    hs_overlap_cursor end = {v->count, v->tensor_count, v->count};
    *o = (hs_gradient_overlap){dense, v, o->tensors, step, end};
    hs_dense_validate_early(c);
    c->is_ready = is_ready;
    c->ready_context = o;
    return HEARSAY_OK;
}

hearsay_status hs_gradient_overlap_mark(hs_gradient_overlap *o, size_t tensor)
{
    hs_device *device = o->gradients->device;
    hs_readiness *r = &o->tensors[tensor];
    if (device->copy_engine) {
        if (!r->event)
            HS_TRY(device->copy_engine->open_event(device, &r->event));
        device->copy_engine->record_event(device, o->gradients->arena->cuda_stream, r->event);
    }
    atomic_store(&r->step, o->step);
    o->unannounced += tensor < o->gradients->tensor_count ? o->gradients->infos[tensor].count : 0;
    return HEARSAY_OK;
}

bool hs_gradient_overlap_needs_engine(hs_gradient_overlap *o)
{
    enum { ABOUT_A_CHUNK = 1 << 16 };
    bool needs = o->unannounced >= ABOUT_A_CHUNK;
    o->unannounced = needs ? 0 : o->unannounced;
    return needs;
}

void hs_gradient_overlap_close(hs_gradient_overlap *o)
{
    for (size_t i = 0; o->tensors && i <= o->gradients->tensor_count; i++)
        if (o->tensors[i].event)
            o->gradients->device->copy_engine->close_event(o->gradients->device,
                                                           o->tensors[i].event);
    free(o->tensors);
}
