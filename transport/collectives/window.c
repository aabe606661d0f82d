/* A pipeline's window: the slots that its chunks occupy while they are in flight. pipeline.h
 * declares the calls.
 *
 * A collective starts with one block of slots, and takes more as its links ask for them. The ranks
 * need not agree on that, since each posts the same messages in the same order whatever its window.
 */
#include "base/error.h"
#include "transport/collectives/pipeline.h"

#include <stdlib.h>
#include <string.h>

/* An all-reduce sends and receives twice for each peer. */
enum { REQUESTS_PER_PEER = 4 };

static size_t receive_bytes(const hs_pipeline *p)
{
    return hs_round_up(p->algorithm.receive_buffers * p->algorithm.message * p->op.width, 64);
}

/* A neighbour exchange receives into the vectors of `into` or into its batches, if it has either.
 */
static size_t slot_bytes(const hs_pipeline *p)
{
    return p->op.into || (p->batches && p->op.degree > 0) ? 0 : receive_bytes(p);
}

static hearsay_status reserve_requests(hs_slot_block *block, size_t count)
{
    if (count <= block->request_capacity)
        return HEARSAY_OK;
    free(block->requests);
    block->request_capacity = 0;
    HS_TRY(HS_ALLOCATE(block->requests, count, "requests"));
    block->request_capacity = count;
    return HEARSAY_OK;
}

/* Adds the block's slots to the free ones, but no more than the collective has chunks. */
static hearsay_status add_block(hs_pipeline *p, hs_slot_block *block, size_t bytes)
{
    hs_window *w = &p->window;
    size_t slots = hs_min(HS_MIN_WINDOW, w->chunks - w->slots), each = slot_bytes(p);
    size_t requests = hs_max(1, p->algorithm.peers) * REQUESTS_PER_PEER;
    HS_TRY(reserve_requests(block, slots * requests));
    HS_TRY(hs_staging_reserve(&block->staging, p->transport, bytes,
                              p->copy_engine ? p->op.device : NULL, 0));
    for (size_t i = 0; i < slots; i++) {
        hs_slot *s = &block->slots[i];
        *s = (hs_slot){.pages = &block->staging.pages,
                       .event = block->staging.events[i],
                       .requests = block->requests + i * requests};
        if (each > 0)
            s->receive_buffers = s->pages->base + i * each;
        hs_slot_queue_push(&p->waiting[HS_FETCH], s);
    }
    w->slots += slots;
    w->last = block;
    return HEARSAY_OK;
}

/* A chunk has at most two receives for each receive buffer, also where a stream has two pipelines.
 * If those wanted more than the stream may post, one could hold the receives that the other needs.
 */
size_t hs_window_limit(const hs_pipeline *p)
{
    const hs_collective_algorithm *a = &p->algorithm;
    size_t chunk = a->chunk * p->op.width;
    size_t bytes = p->batches ? chunk + receive_bytes(p) : hs_max(chunk, slot_bytes(p));
    size_t receives = hs_flow_control_receives_per_stream(p->transport);
    size_t most = hs_min(p->transport->max_window / hs_max(1, bytes),
                         HS_MAX_WINDOW_REQUESTS / REQUESTS_PER_PEER / hs_max(1, a->peers));
    most = hs_min(most, receives / 2 / hs_max(1, a->receive_buffers));
    return hs_max(1, most / HS_MIN_WINDOW) * HS_MIN_WINDOW;
}

static void close_block(hs_slot_block *block, hs_transport *transport)
{
    hs_staging_close(&block->staging, transport);
    free(block->requests);
}

static void close_added_blocks(hs_pipeline *p)
{
    for (hs_slot_block *block; (block = p->window.first.next);) {
        p->window.first.next = block->next;
        close_block(block, p->transport);
        free(block);
    }
}

/* Unpinning a device's pages waits for the device. So blocks of another size go now, and not
 * while the collective runs. */
hearsay_status hs_window_reset(hs_pipeline *p)
{
    hs_window *w = &p->window;
    size_t each = slot_bytes(p);
    w->chunks = p->op.count ? hs_divide_up(p->op.count, p->algorithm.chunk) : 0;
    w->most = w->chunks > HS_MIN_WINDOW ? hs_min(w->chunks, hs_window_limit(p)) : 0;
    w->slots = w->wanted_by_peers = 0;
    memset(w->wanted, 0, sizeof w->wanted);
    if (w->most > 0 && each != w->added_bytes) {
        close_added_blocks(p);
        w->added_bytes = each;
    }
    return add_block(p, &w->first, hs_min(HS_MIN_WINDOW, w->chunks) * each);
}

/* The chunks for which a link would carry `bytes` in such requests. Where a chunk takes several
 * steps, each has messages of another length, and a tally (allreduce_halving.c) says nothing of the
 * link's load. Such a chunk may also be in flight for all the round trips over which `bytes` was
 * measured, so the window is made longer, or it could not grow. */
static size_t chunks_for(const hs_pipeline *p, const hs_slot *s, const hs_message *request,
                         size_t bytes)
{
    enum { STEPS_COVERED = 4 };
    const hs_collective_algorithm *a = &p->algorithm;
    if (!a->step)
        return bytes / ((a->message ? a->message : a->chunk) * p->op.width);
    if (request->length <= hs_max(HS_TALLY_BYTES, p->op.width))
        return 0;
    return bytes / (request->length * a->chunk / s->count) *
           hs_max(1, (size_t)(a->steps + 1) / STEPS_COVERED);
}

void hs_window_follow_link(hs_pipeline *p, const hs_slot *s, const hs_message *request, int channel)
{
    size_t bytes = hs_flow_control_window(p->flow_control, request, channel);
    size_t chunks = bytes > 0 ? chunks_for(p, s, request, bytes) : 0;
    hs_window *w = &p->window;
    if (w->wanted[request->sending].slot == s)
        chunks = hs_max(chunks, w->wanted[request->sending].chunks);
    w->wanted[request->sending].chunks = chunks;
    w->wanted[request->sending].slot = s;
}

/* Without the host memory for another block, a collective is only slower. */
static void grow(hs_pipeline *p)
{
    hs_window *w = &p->window;
    hs_slot_block *last = w->last;
    if (!last->next)
        last->next = calloc(1, sizeof *last);
    if (!last->next || add_block(p, last->next, HS_MIN_WINDOW * w->added_bytes) < 0)
        w->most = 0;
}

size_t hs_window_wanted(const hs_pipeline *p)
{
    const hs_window *w = &p->window;
    size_t wanted = hs_max(hs_max(w->wanted[0].chunks, w->wanted[1].chunks), w->wanted_by_peers);
    return hs_max(HS_MIN_WINDOW, hs_min(wanted, hs_max(w->slots, w->most)));
}

bool hs_window_has_room(hs_pipeline *p)
{
    hs_window *w = &p->window;
    if (p->passed[HS_FETCH] - p->passed[HS_END] >= hs_window_wanted(p))
        return false;
    if (!p->waiting[HS_FETCH].first && w->slots < w->most)
        grow(p);
    return p->waiting[HS_FETCH].first != NULL;
}

void hs_window_close(hs_pipeline *p)
{
    close_added_blocks(p);
    close_block(&p->window.first, p->transport);
}
