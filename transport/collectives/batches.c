#include "transport/collectives/batches.h"

#include "base/error.h"

#include <stdlib.h>

static hs_transport *transport_of(const hs_batches *b)
{
    return b->pipelines->transport;
}

bool hs_batches_are_needed(const hs_collective *op)
{
    bool on_device = op->device && op->device->copy_engine;
    return op->type != HS_ALLTOALLV && (on_device || op->is_unregistered || op->flattener.locate);
}

/* Whether the network needs a copy of what it sends and receives, in the batch's own pages. */
static bool is_staged(const hs_batches *b)
{
    return b->used > 0 && (b->copy_engine || b->op.is_unregistered);
}

/* ---- Memory ---- */

/* The bytes that each batch needs. */
typedef struct {
    size_t staged, received, workspace, device_received;
    size_t on_host, on_device; /* their sums */
} batch_sizes;

static batch_sizes sizes_of(const hs_batches *b)
{
    const hs_collective *op = &b->op;
    size_t bytes = hs_round_up(b->capacity * op->width, 64), received = (size_t)op->degree * bytes;
    batch_sizes s = {is_staged(b) ? bytes : 0, is_staged(b) || !op->into ? received : 0,
                     hs_round_up(b->capacity * op->flattener.width, 64),
                     b->copy_engine && !op->into ? received : 0};
    s.on_host = s.staged + s.received + (b->copy_engine ? 0 : s.workspace);
    s.on_device = b->copy_engine ? s.workspace + s.device_received : 0;
    return s;
}

/* A long vector has 64 batches or more, so that little of the copying is exposed at its two ends.
 */
static size_t chunks_in_a_batch(const hs_batches *b)
{
    enum { LEAST_BYTES = 1 << 20, MOST_BYTES = 8 << 20, BATCHES = 64 };
    const hs_collective *op = &b->op;
    if (!b->copy_engine)
        return 1;
    size_t width = hs_max(op->width, op->flattener.width);
    size_t bytes = hs_min(hs_max(LEAST_BYTES, op->count * width / BATCHES),
                          MOST_BYTES / (size_t)(1 + op->greatest_degree));
    return hs_max(1, bytes / (b->chunk * width));
}

/* Enough for the windows, and for the chunks that pass through the other ranks between two
 * pipelines. A device has a batch more on its way in each direction. */
static size_t batches_wanted(const hs_batches *b)
{
    size_t chunks = b->used > 1 ? 2 * (size_t)b->pipelines->op.group.size : 0;
    for (int i = 0; i < b->used; i++)
        chunks += hs_window_wanted(&b->pipelines[i]);
    size_t batches = hs_divide_up(chunks * b->chunk, b->capacity) + (b->copy_engine ? 2 : 0);
    return hs_min(hs_max(1, batches), b->most);
}

static char *offset(char *base, size_t bytes)
{
    return base ? base + bytes : NULL;
}

/* Adds the block's batches to the free ones, but no more than the collective may have. */
static hearsay_status add_block(hs_batches *b, hs_batch_block *block)
{
    batch_sizes s = sizes_of(b);
    hs_staging *staging = &block->staging;
    size_t count = hs_min(HS_MIN_WINDOW, b->most - b->count);
    HS_TRY(hs_staging_reserve(staging, transport_of(b), count * s.on_host,
                              b->copy_engine ? b->op.device : NULL, count * s.on_device));
    for (size_t i = 0; i < count; i++) {
        char *host = offset(staging->pages.base, i * s.on_host);
        char *device = offset(staging->device_buffers, i * s.on_device);
        block->batches[i] =
            (hs_batch){b->free,
                       .staged = host,
                       .received = offset(host, s.staged),
                       .workspace = b->copy_engine ? device : offset(host, s.staged + s.received),
                       .device_received = offset(device, s.workspace),
                       .pages = &staging->pages,
                       .event = staging->events[i]};
        b->free = &block->batches[i];
    }
    b->count += count;
    b->last = block;
    return HEARSAY_OK;
}

static hearsay_status grow(hs_batches *b)
{
    if (!b->last->next)
        HS_TRY(HS_ALLOCATE(b->last->next, 1, "transfer buffers"));
    return add_block(b, b->last->next);
}

/* Closes the blocks after the last in use, if they have less room than this. */
static void close_spare_blocks(hs_batches *b, size_t bytes, size_t device_bytes)
{
    for (hs_batch_block **link = &b->last->next, *block; (block = *link);) {
        if (block->staging.pages.bytes >= bytes &&
            block->staging.device_buffer_bytes >= device_bytes) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        hs_staging_close(&block->staging, transport_of(b));
        free(block);
    }
}

hearsay_status hs_batches_prepare(hs_batches *b, const hs_collective *op, int used)
{
    enum { CHUNK_BYTES_ALONE = 64 << 10 };
    b->used = used;
    b->op = *op;
    b->copy_engine = op->device ? op->device->copy_engine : NULL;
    b->free = NULL;
    b->count = 0;
    if (op->count == 0)
        return HEARSAY_OK;
    b->chunk = used ? b->pipelines->algorithm.chunk : hs_max(1, CHUNK_BYTES_ALONE / op->width);
    b->capacity = hs_min(chunks_in_a_batch(b) * b->chunk, op->count);
    batch_sizes s = sizes_of(b);
    size_t blocks = transport_of(b)->max_window / HS_MIN_WINDOW / hs_max(1, s.on_host);
    b->most = used ? hs_max(1, blocks) * HS_MIN_WINDOW : 1;
    b->most = hs_min(b->most, hs_divide_up(op->count, b->capacity));
    HS_TRY(add_block(b, &b->first));
    while (b->count < batches_wanted(b))
        HS_TRY(grow(b));
    /* Freeing a device's buffers waits for the device, so a block that is too small goes now, and
     * not when a long link calls for it. */
    if (b->copy_engine && b->count < b->most)
        close_spare_blocks(b, HS_MIN_WINDOW * s.on_host, HS_MIN_WINDOW * s.on_device);
    return HEARSAY_OK;
}

void hs_batches_close(hs_batches *b)
{
    b->last = &b->first;
    close_spare_blocks(b, SIZE_MAX, SIZE_MAX);
    hs_staging_close(&b->first.staging, transport_of(b));
}

/* ---- One batch ---- */

static char *locate(const hs_batches *b, const hs_batch *batch)
{
    const hs_flattener *f = &b->op.flattener;
    return f->locate ? f->locate(f->context, batch->first, batch->count, batch->workspace)
                     : (char *)b->op.data + batch->first * b->op.width;
}

static size_t received_stride(const hs_batches *b)
{
    return hs_round_up(b->capacity * b->op.width, 64);
}

/* Where `merge` finds sender j's copy of the batch. */
static char *destination(const hs_batches *b, const hs_batch *batch, int j)
{
    if (b->op.into)
        return (char *)b->op.into[j] + batch->first * b->op.width;
    return (b->copy_engine ? batch->device_received : batch->received) +
           (size_t)j * received_stride(b);
}

static void copy(const hs_batches *b, hs_batch *batch, char *to, const char *from, bool stages_in)
{
    size_t bytes = batch->count * b->op.width;
    if (b->copy_engine)
        (stages_in ? b->copy_engine->download : b->copy_engine->upload)(b->op.device, to, from,
                                                                        bytes, batch->event);
    else if (to != from)
        hs_copy_cached(to, from, bytes);
    batch->copying = b->copy_engine != NULL;
}

static bool is_copied(hs_batches *b, hs_batch *batch)
{
    bool complete = true;
    if (batch->copying && b->status == HEARSAY_OK)
        b->status = b->copy_engine->poll(b->op.device, batch->event, &complete);
    batch->copying = !complete || b->status < 0;
    return !batch->copying;
}

static void begin(const hs_batches *b, hs_batch *batch)
{
    const hs_collective *op = &b->op;
    batch->elements = locate(b, batch);
    bool in_pages = !b->copy_engine && op->flattener.locate && batch->elements == batch->workspace;
    batch->data = is_staged(b) && !in_pages ? batch->staged : batch->elements;
    if (op->flattener.locate)
        op->flattener.flatten(op->flattener.context);
    if (op->prepare)
        op->prepare(op->self, batch->first, batch->count);
    if (b->used > 0 && b->pipelines->algorithm.reads)
        copy(b, batch, batch->data, batch->elements, true);
}

static void deliver(const hs_batches *b, hs_batch *batch)
{
    if (b->pipelines[0].algorithm.writes || b->pipelines[b->used - 1].algorithm.writes)
        copy(b, batch, batch->elements, batch->data, false);
    for (int j = 0; is_staged(b) && j < b->op.degree; j++)
        copy(b, batch, destination(b, batch, j), batch->received + (size_t)j * received_stride(b),
             false);
}

static void end(const hs_batches *b, const hs_batch *batch)
{
    const hs_collective *op = &b->op;
    void **received = b->used > 0 ? b->pipelines->pointers : NULL;
    for (int j = 0; received && j < op->degree; j++)
        received[j] = destination(b, batch, j);
    locate(b, batch);
    if (op->merge)
        op->merge(op->self, batch->first, batch->count, received);
    if (op->flattener.locate)
        op->flattener.unflatten(op->flattener.context);
}

/* ---- The queue ---- */

void hs_batches_start(hs_batches *b)
{
    size_t count = b->op.count;
    b->chunks = b->used > 0 ? b->pipelines->chunks : 0;
    b->begun = b->ready = b->done = 0;
    b->oldest = b->arriving = b->fetching[0] = b->fetching[1] = b->travelling = NULL;
    for (size_t first = 0; b->used == 0 && first < count; first += b->capacity) {
        b->free->first = first;
        b->free->count = hs_min(b->capacity, count - first);
        begin(b, b->free);
        end(b, b->free);
    }
}

static void push(hs_batches *b, hs_batch *batch)
{
    batch->next = NULL;
    if (b->oldest)
        b->newest->next = batch;
    b->newest = batch;
    hs_batch **stages[] = {&b->oldest, &b->arriving, &b->fetching[0], &b->fetching[1],
                           &b->travelling};
    for (size_t i = 0; i < HS_COUNT(stages); i++)
        *stages[i] = *stages[i] ? *stages[i] : batch;
}

/* A device's batches begin as early as they can, so that their copies overlap with the transfer.
 * On the host a batch begins only when its chunk can leave, and so is still in the cache then. */
static bool begin_next(hs_batches *b)
{
    hs_pipeline *first = b->pipelines;
    if (b->begun == b->chunks || b->status < 0 ||
        (!b->copy_engine && (first->passed[HS_FETCH] < b->begun || !hs_window_has_room(first))))
        return false;
    /* Without the memory for another block, a collective is only slower. */
    if (!b->free && b->count < batches_wanted(b) && grow(b) < 0)
        b->most = b->count;
    hs_batch *batch = b->free;
    if (!batch)
        return false;
    batch->end = hs_min(b->begun + hs_divide_up(b->capacity, b->chunk), b->chunks);
    batch->first = (b->op.backwards ? b->chunks - batch->end : b->begun) * b->chunk;
    batch->count = hs_min((batch->end - b->begun) * b->chunk, b->op.count - batch->first);
    bool is_ready = !b->op.is_ready;
    size_t last_to_leave = b->op.backwards ? batch->first : (batch->end - 1) * b->chunk;
    if (!is_ready)
        b->status = b->op.is_ready(b->op.ready_context, last_to_leave, &is_ready);
    if (!is_ready)
        return false;
    b->free = batch->next;
    b->begun = batch->end;
    push(b, batch);
    begin(b, batch);
    return true;
}

/* A copy is polled only once the pipeline has run out of chunks, since each poll costs calls. */
bool hs_batches_supply(hs_batches *b)
{
    bool worked = begin_next(b);
    if (!b->arriving || b->pipelines->passed[HS_FETCH] < b->ready || !is_copied(b, b->arriving))
        return worked;
    b->ready = b->arriving->end;
    b->arriving = b->arriving->next;
    return true;
}

void hs_batches_fetch(hs_batches *b, const hs_pipeline *p, hs_slot *s)
{
    hs_batch **fetching = &b->fetching[p - b->pipelines], *batch = *fetching;
    size_t skipped = (s->first - batch->first) * b->op.width;
    s->data = batch->data + skipped;
    s->batch_pages = batch->pages;
    if (sizes_of(b).received > 0) {
        s->received = batch->received + skipped;
        s->received_stride = received_stride(b);
    }
    if (p->passed[HS_FETCH] + 1 == batch->end)
        *fetching = batch->next;
}

bool hs_batches_retire(hs_batches *b)
{
    bool worked = b->travelling && b->pipelines[b->used - 1].passed[HS_END] >= b->travelling->end;
    if (worked) {
        deliver(b, b->travelling);
        b->travelling = b->travelling->next;
    }
    hs_batch *batch = b->oldest;
    if (batch == b->travelling || !is_copied(b, batch))
        return worked;
    end(b, batch);
    b->done = batch->end;
    b->oldest = batch->next;
    batch->next = b->free;
    b->free = batch;
    return true;
}

bool hs_batches_are_copying(const hs_batches *b)
{
    return b->oldest != b->travelling ||
           (b->arriving && b->pipelines->passed[HS_FETCH] == b->ready);
}
