/* A stream runs one collective at a time; collective.h declares its calls. The stream has a
 * pipeline for each algorithm that select.c chooses. Where there are two, as in a chain or tree
 * all-reduce, a chunk enters the second pipeline when it has left the first. Both take
 * their chunks from the stream's batches, if the collective needs those. */
#include "transport/collectives/collective.h"

#include "base/error.h"
#include "transport/collectives/batches.h"

#include <stdlib.h>

struct hs_stream {
    bool is_running; /* The engine asks this of every stream in every step. */
    hs_pipeline pipelines[2];
    int used;
    hs_batches batches;
    bool is_batched;
    hs_registrations registrations;
    hs_group group;
    const hs_collective *then;
    hearsay_status status; /* of starting `then` */
};

void hs_stream_set_group(hs_stream *stream, hs_group group)
{
    stream->group = group;
}

static hearsay_status prepare(hs_stream *stream, const hs_collective *op, bool is_lasting)
{
    hs_registrations_release(&stream->registrations);
    const hs_transport *transport = stream->pipelines[0].transport;
    hs_collective resolved = *op;
    resolved.group = op->group.size > 0 ? op->group : stream->group;
    if (resolved.group.size == transport->size)
        resolved.group.dense_ranks = NULL;
    hs_collective_algorithm algorithms[2];
    bool communicates = resolved.group.size > 1 || op->type == HS_ALLTOALLV;
    resolved.is_unregistered =
        transport->needs_regions &&
        !(communicates && hs_registrations_cover(&stream->registrations, &resolved, is_lasting));
    int count = communicates ? hs_select_algorithms(transport, &resolved, algorithms) : 0;
    /* In a group of one rank nothing is sent, so the vector need not leave the device. */
    bool is_batched = count > 0 ? hs_batches_are_needed(&resolved) : op->flattener.locate != NULL;
    stream->used = 0;
    stream->is_batched = false;
    for (int i = 0; i < count; i++) {
        hs_collective part = resolved;
        part.is_ready = i == 0 && !is_batched ? op->is_ready : NULL;
        part.prepare = i == 0 && !is_batched ? op->prepare : NULL;
        part.validate = i == 0 ? op->validate : NULL;
        part.merge = i == count - 1 && !is_batched ? op->merge : NULL;
        HS_TRY(hs_pipeline_prepare(&stream->pipelines[i], &part, algorithms[i],
                                   is_batched ? &stream->batches : NULL));
    }
    if (is_batched)
        HS_TRY(hs_batches_prepare(&stream->batches, &resolved, count));
    stream->is_batched = is_batched;
    stream->used = count;
    return HEARSAY_OK;
}

hearsay_status hs_stream_reserve(hs_stream *stream, const hs_collective *op)
{
    return prepare(stream, op, true);
}

void hs_stream_deregister(hs_stream *stream)
{
    hs_registrations_close(&stream->registrations);
}

static bool has_chunks_left(const hs_stream *stream)
{
    const hs_pipeline *p = stream->pipelines;
    return p[0].passed[HS_END] < p[0].chunks || p[1].passed[HS_END] < p[1].chunks ||
           stream->batches.done < stream->batches.chunks;
}

hearsay_status hs_stream_start(hs_stream *stream, const hs_collective *op)
{
    HS_TRY(prepare(stream, op, false));
    for (int i = 0; i < stream->used; i++)
        hs_pipeline_start(&stream->pipelines[i]);
    stream->then = op->then;
    if (stream->is_batched)
        hs_batches_start(&stream->batches);
    stream->is_running = has_chunks_left(stream) || stream->then;
    if (stream->used > 0 || stream->is_batched || op->count == 0)
        return HEARSAY_OK;
    if (op->prepare)
        op->prepare(op->self, 0, op->count);
    if (op->merge)
        op->merge(op->self, 0, op->count, NULL);
    return HEARSAY_OK;
}

void hs_stream_post(hs_stream *stream)
{
    if (stream->used > 0)
        hs_pipeline_post(&stream->pipelines[0]);
}

bool hs_stream_advance(hs_stream *stream)
{
    bool worked = stream->then && stream->status == HEARSAY_OK && !has_chunks_left(stream);
    if (worked)
        stream->status = hs_stream_start(stream, stream->then);
    hs_batches *batches = stream->is_batched ? &stream->batches : NULL;
    if (batches)
        worked |= hs_batches_supply(batches);
    size_t ready = batches ? batches->ready : SIZE_MAX;
    for (int i = 0; i < stream->used; i++) {
        worked |= hs_pipeline_advance(&stream->pipelines[i], ready);
        ready = stream->pipelines[i].passed[HS_END];
    }
    if (batches)
        worked |= hs_batches_retire(batches);
    stream->is_running = has_chunks_left(stream) || stream->then;
    if (!stream->is_running)
        hs_registrations_release(&stream->registrations);
    return worked;
}

static bool is_copying(const hs_pipeline *p)
{
    return p->passed[HS_BEGIN] < p->passed[HS_FETCH] || p->passed[HS_END] < p->passed[HS_DELIVER];
}

/* Whether the collective has an `is_ready`, chunks yet to begin, and none in this pipeline. */
static bool awaits_readiness(const hs_stream *stream, const hs_pipeline *p)
{
    const hs_pipeline *first = stream->pipelines;
    const hs_batches *b = stream->is_batched ? &stream->batches : NULL;
    size_t begun = b ? b->begun : first->passed[HS_FETCH];
    return (b ? b->op.is_ready : first->op.is_ready) && begun < first->chunks &&
           p->passed[HS_END] == begun;
}

bool hs_stream_is_running(const hs_stream *stream)
{
    return stream->is_running;
}

bool hs_stream_waits_locally(const hs_stream *stream)
{
    return is_copying(&stream->pipelines[0]) || is_copying(&stream->pipelines[1]) ||
           hs_batches_are_copying(&stream->batches) || awaits_readiness(stream, stream->pipelines);
}

bool hs_stream_awaits_program(const hs_stream *stream)
{
    const hs_pipeline *first = stream->pipelines, *last = first + (stream->used > 1);
    bool on_device = first->op.device && first->op.device->copy_engine;
    return !on_device && awaits_readiness(stream, last) && !stream->batches.oldest;
}

hearsay_status hs_stream_status(const hs_stream *stream)
{
    if (stream->status < 0)
        return stream->status;
    if (stream->batches.status < 0)
        return stream->batches.status;
    return stream->pipelines[0].status < 0 ? stream->pipelines[0].status
                                           : stream->pipelines[1].status;
}

int hs_stream_awaited_rank(const hs_stream *stream)
{
    if (!stream->is_running)
        return -1;
    int rank = hs_pipeline_awaited_rank(&stream->pipelines[0]);
    return rank >= 0 ? rank : hs_pipeline_awaited_rank(&stream->pipelines[1]);
}

hearsay_status hs_stream_open(hs_stream **opened, hs_transport *transport,
                              hs_flow_control *flow_control, int index)
{
    HS_TRY(HS_ALLOCATE(*opened, 1, "a lane"));
    hs_stream *stream = *opened;
    stream->group = (hs_group){NULL, transport->size, transport->rank};
    for (int i = 0; i < 2; i++)
        stream->pipelines[i] = (hs_pipeline){transport, flow_control, index * HS_STREAM_CHANNELS,
                                             &stream->registrations};
    stream->registrations.transport = transport;
    stream->batches.pipelines = stream->pipelines;
    return HEARSAY_OK;
}

void hs_stream_close(hs_stream *stream)
{
    if (!stream)
        return;
    hs_batches_close(&stream->batches);
    hs_registrations_close(&stream->registrations);
    for (int i = 0; i < 2; i++)
        hs_pipeline_close(&stream->pipelines[i]);
    free(stream);
}
