#include "runtime/rounds/gradient_overlap.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdlib.h>

static hearsay_status tensor_is_ready(hs_backward *b, size_t member, bool *ready)
{
    hs_device *device = b->vector->device;
    hs_readiness *r = &b->members[member];
    if (atomic_load(&r->step) != b->step)
        r = &b->members[b->vector->tensor_count];
    *ready = atomic_load(&r->step) == b->step;
    return *ready && device->copy_engine ? device->copy_engine->poll(device, r->event, ready)
                                         : HEARSAY_OK;
}

static hearsay_status is_ready(void *self, size_t first, bool *may)
{
    hs_backward *b = self;
    *may = false;
    for (size_t entry = hs_wire_entries(b->wire, first, 1).first; b->first > entry;) {
        bool ready;
        HS_TRY(tensor_is_ready(b, b->unread - 1, &ready));
        if (!ready)
            return HEARSAY_OK;
        b->first -= b->vector->infos[--b->unread].count;
        hs_flat_buffer_flatten_tensor(b->vector, b->unread, b->first);
    }
    *may = true;
    return HEARSAY_OK;
}

hearsay_status hs_backward_gate(hs_backward *b, hs_collective *c, const hs_wire *wire,
                                const hs_flat_buffer *v, int64_t step)
{
    if (!b->members)
        b->members = hs_allocate(v->tensor_count + 1, sizeof *b->members, "the table of tensors");
    if (!b->members)
        return HEARSAY_ERROR_SYSTEM;
    *b = (hs_backward){wire, v, b->members, step, v->tensor_count, v->count};
    c->is_ready = is_ready;
    c->ready_context = b;
    return HEARSAY_OK;
}

hearsay_status hs_backward_mark(hs_backward *b, size_t member)
{
    hs_device *device = b->vector->device;
    hs_readiness *r = &b->members[member];
    if (device->copy_engine) {
        if (!r->event)
            HS_TRY(device->copy_engine->open_event(device, &r->event));
        device->copy_engine->record_event(device, b->vector->arena->cuda_stream, r->event);
    }
    atomic_store(&r->step, b->step);
    return HEARSAY_OK;
}

void hs_backward_close(hs_backward *b)
{
    for (size_t i = 0; b->members && i <= b->vector->tensor_count; i++)
        if (b->members[i].event)
            b->vector->device->copy_engine->close_event(b->vector->device, b->members[i].event);
    free(b->members);
}
