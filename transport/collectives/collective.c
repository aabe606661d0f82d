/* A lane: a track for each route that its collective takes. */
#include "transport/collectives/collective.h"

#include "base/error.h"
#include "base/memory.h"
#include "transport/collectives/pipeline.h"

#include <stdlib.h>

struct hs_stream {
    hs_pipeline pipelines[2];
    int used;
    hs_group group;
    const hs_collective *then;
    hearsay_status status; /* of starting that */
};

void hs_stream_set_group(hs_stream *stream, hs_group group)
{
    stream->group = group;
}

hearsay_status hs_stream_reserve(hs_stream *stream, const hs_collective *job)
{
    const hs_transport *transport = stream->pipelines[0].transport;
    hs_collective whole = *job;
    whole.group = job->group.size > 0 ? job->group : stream->group;
    if (whole.group.size == transport->size)
        whole.group.dense_ranks = NULL;
    hs_collective_algorithm algorithms[2];
    bool moves = whole.group.size > 1 || job->type == HS_ALLTOALLV;
    int count = moves ? hs_select_algorithms(transport, &whole, algorithms) : 0;
    stream->used = 0;
    for (int i = 0; i < count; i++) {
        hs_collective part = whole;
        part.is_ready = i == 0 ? job->is_ready : NULL;
        part.prepare = i == 0 ? job->prepare : NULL;
        part.validate = i == 0 ? job->validate : NULL;
        part.merge = i == count - 1 ? job->merge : NULL;
        HS_TRY(hs_pipeline_prepare(&stream->pipelines[i], &part, algorithms[i]));
    }
    stream->used = count;
    return HEARSAY_OK;
}

hearsay_status hs_stream_start(hs_stream *stream, const hs_collective *job)
{
    HS_TRY(hs_stream_reserve(stream, job));
    for (int i = 0; i < stream->used; i++)
        hs_pipeline_start(&stream->pipelines[i]);
    stream->then = job->then;
    if (stream->used > 0 || job->count == 0)
        return HEARSAY_OK;
    /* In a job of one nothing travels, so nothing need leave the device. */
    if (job->prepare)
        job->prepare(job->self, 0, job->count);
    if (job->merge)
        job->merge(job->self, 0, job->count, NULL);
    return HEARSAY_OK;
}

void hs_stream_post(hs_stream *stream)
{
    if (stream->used > 0)
        hs_pipeline_post(&stream->pipelines[0]);
}

static bool has_stripes(const hs_stream *stream)
{
    const hs_pipeline *t = stream->pipelines;
    return t[0].passed[HS_END] < t[0].chunks || t[1].passed[HS_END] < t[1].chunks;
}

bool hs_stream_advance(hs_stream *stream)
{
    bool worked = stream->then && stream->status == HEARSAY_OK && !has_stripes(stream);
    if (worked)
        stream->status = hs_stream_start(stream, stream->then);
    for (int i = 0; i < stream->used; i++)
        worked |= hs_pipeline_advance(&stream->pipelines[i],
                                      i ? stream->pipelines[0].passed[HS_END] : SIZE_MAX);
    return worked;
}

static bool is_held_up(const hs_pipeline *t)
{
    return t->passed[HS_BEGIN] < t->passed[HS_FETCH] || t->passed[HS_END] < t->passed[HS_DELIVER] ||
           (t->job.is_ready && t->passed[HS_END] == t->passed[HS_FETCH] &&
            t->passed[HS_END] < t->chunks);
}

bool hs_stream_is_running(const hs_stream *stream)
{
    return has_stripes(stream) || stream->then;
}

bool hs_stream_waits_locally(const hs_stream *stream)
{
    return is_held_up(&stream->pipelines[0]) || is_held_up(&stream->pipelines[1]);
}

hearsay_status hs_stream_status(const hs_stream *stream)
{
    if (stream->status < 0)
        return stream->status;
    return stream->pipelines[0].status < 0 ? stream->pipelines[0].status
                                           : stream->pipelines[1].status;
}

int hs_stream_awaited_rank(const hs_stream *stream)
{
    int rank = hs_pipeline_awaited_rank(&stream->pipelines[0]);
    return rank >= 0 ? rank : hs_pipeline_awaited_rank(&stream->pipelines[1]);
}

hearsay_status hs_stream_open(hs_stream **opened, hs_transport *transport,
                              hs_flow_control *flow_control, int index)
{
    hs_stream *stream = *opened = hs_allocate(1, sizeof *stream, "a lane");
    if (!stream)
        return HEARSAY_ERROR_SYSTEM;
    stream->group = (hs_group){NULL, transport->size, transport->rank};
    for (int i = 0; i < 2; i++)
        stream->pipelines[i] = (hs_pipeline){transport, flow_control, index * HS_STREAM_CHANNELS};
    return HEARSAY_OK;
}

void hs_stream_close(hs_stream *stream)
{
    for (int i = 0; stream && i < 2; i++)
        hs_pipeline_close(&stream->pipelines[i]);
    free(stream);
}
