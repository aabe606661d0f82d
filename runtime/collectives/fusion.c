#include "runtime/collectives/fusion.h"

#include "base/memory.h"
#include "runtime/collectives/ordering.h"

static void copy(hs_fusion *f, const hearsay_request *r, bool packs)
{
    size_t width = hs_datatypes[r->message->type].width, count = 0;
    for (; r; r = r->is_fused ? r->next : NULL) {
        char *inside = f->pages + count * width;
        char *to = packs ? inside : r->data.data, *from = packs ? r->data.data : inside;
        if (r->data.on_device)
            (packs ? r->gpu->copy_engine->download : r->gpu->copy_engine->upload)(
                r->gpu, to, from, r->data.count * width, f->event);
        else
            hs_copy_cached(to, from, r->data.count * width);
        f->is_copying |= r->data.on_device;
        count += r->data.count;
    }
}

static hearsay_status pin(hs_fusion *f, hs_device *gpu)
{
    HS_TRY(gpu->copy_engine->pin(gpu, f->pages, HS_FUSED_BYTES));
    f->gpu = gpu;
    return gpu->copy_engine->open_event(gpu, &f->event);
}

hearsay_status hs_fusion_pack(hs_fusion *f, const hearsay_request *first, hs_collective *c)
{
    if (!f->pages)
        f->pages = hs_map_pages(HS_FUSED_BYTES, "transfer buffers");
    if (!f->pages)
        return HEARSAY_ERROR_SYSTEM;
    size_t bytes = 0;
    f->is_in_place = true;
    for (const hearsay_request *r = first; r; r = r->is_fused ? r->next : NULL) {
        f->is_in_place &=
            !r->data.on_device && (uintptr_t)r->data.data == (uintptr_t)c->data + bytes;
        bytes += r->data.count * c->width;
        if (r->data.on_device && !f->gpu)
            HS_TRY(pin(f, r->gpu));
    }
    c->count = bytes / c->width;
    c->device = NULL;
    if (!f->is_in_place) {
        c->data = f->pages;
        copy(f, first, true);
    }
    return HEARSAY_OK;
}

void hs_fusion_unpack(hs_fusion *f, const hearsay_request *first)
{
    if (!f->is_in_place)
        copy(f, first, false);
}

hearsay_status hs_fusion_poll(hs_fusion *f)
{
    bool is_complete = true;
    if (f->is_copying)
        HS_TRY(f->gpu->copy_engine->poll(f->gpu, f->event, &is_complete));
    f->is_copying = !is_complete;
    return HEARSAY_OK;
}

void hs_fusion_close(hs_fusion *f)
{
    if (f->gpu) {
        f->gpu->copy_engine->unpin(f->gpu, f->pages); /* this waits for the copies */
        f->gpu->copy_engine->close_event(f->gpu, f->event);
    }
    hs_unmap_pages(f->pages, HS_FUSED_BYTES);
    *f = (hs_fusion){0};
}
