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

static hearsay_status is_ready(void *self, size_t first, bool *may)
{
    hs_gradient_overlap *o = self;
    size_t skipped = (size_t)(o->dense->v - o->gradients->flat); /* if only a slice travels */
    *may = false;
    for (size_t entry = skipped + hs_dense_entries(o->dense, first, 1).first; o->first > entry;) {
        bool ready;
        HS_TRY(tensor_is_ready(o, o->unread - 1, &ready));
        if (!ready)
            return HEARSAY_OK;
        o->first -= o->gradients->infos[--o->unread].count;
        hs_flat_buffer_flatten_tensor(o->gradients, o->unread, o->first);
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
    *o = (hs_gradient_overlap){dense, v, o->tensors, step, v->tensor_count, v->count};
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
    return HEARSAY_OK;
}

void hs_gradient_overlap_close(hs_gradient_overlap *o)
{
    for (size_t i = 0; o->tensors && i <= o->gradients->tensor_count; i++)
        if (o->tensors[i].event)
            o->gradients->device->copy_engine->close_event(o->gradients->device,
                                                           o->tensors[i].event);
    free(o->tensors);
}
