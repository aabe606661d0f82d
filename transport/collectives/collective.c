/* A lane: a track for each route that its collective takes. */
#include "transport/collectives/collective.h"

#include "base/error.h"
#include "base/memory.h"
#include "transport/collectives/pipeline.h"

#include <stdlib.h>

struct hs_lane {
    hs_track tracks[2];
    int used;
    hs_circle circle;
    const hs_collective *then;
    hearsay_status status; /* of starting that */
};

void hs_lane_confine(hs_lane *lane, hs_circle circle)
{
    lane->circle = circle;
}

hearsay_status hs_lane_reserve(hs_lane *lane, const hs_collective *job)
{
    const hs_transport *transport = lane->tracks[0].transport;
    hs_collective whole = *job;
    whole.circle = job->circle.size > 0 ? job->circle : lane->circle;
    if (whole.circle.size == transport->size)
        whole.circle.places = NULL;
    hs_route routes[2];
    bool moves = whole.circle.size > 1 || job->pattern == HS_PARCELS;
    int count = moves ? hs_choose_routes(transport, &whole, routes) : 0;
    lane->used = 0;
    for (int i = 0; i < count; i++) {
        hs_collective part = whole;
        part.admit = i == 0 ? job->admit : NULL;
        part.prepare = i == 0 ? job->prepare : NULL;
        part.inspect = i == 0 ? job->inspect : NULL;
        part.merge = i == count - 1 ? job->merge : NULL;
        HS_TRY(hs_track_prepare(&lane->tracks[i], &part, routes[i]));
    }
    lane->used = count;
    return HEARSAY_OK;
}

hearsay_status hs_lane_start(hs_lane *lane, const hs_collective *job)
{
    HS_TRY(hs_lane_reserve(lane, job));
    for (int i = 0; i < lane->used; i++)
        hs_track_start(&lane->tracks[i]);
    lane->then = job->then;
    if (lane->used > 0 || job->count == 0)
        return HEARSAY_OK;
    /* In a job of one nothing travels, so nothing need leave the device. */
    if (job->prepare)
        job->prepare(job->self, 0, job->count);
    if (job->merge)
        job->merge(job->self, 0, job->count, NULL);
    return HEARSAY_OK;
}

void hs_lane_post(hs_lane *lane)
{
    if (lane->used > 0)
        hs_track_post(&lane->tracks[0]);
}

static bool has_stripes(const hs_lane *lane)
{
    const hs_track *t = lane->tracks;
    return t[0].passed[HS_END] < t[0].stripes || t[1].passed[HS_END] < t[1].stripes;
}

bool hs_lane_advance(hs_lane *lane)
{
    bool worked = lane->then && lane->status == HEARSAY_OK && !has_stripes(lane);
    if (worked)
        lane->status = hs_lane_start(lane, lane->then);
    for (int i = 0; i < lane->used; i++)
        worked |= hs_track_advance(&lane->tracks[i], i ? lane->tracks[0].passed[HS_END] : SIZE_MAX);
    return worked;
}

static bool is_held_up(const hs_track *t)
{
    return t->passed[HS_BEGIN] < t->passed[HS_FETCH] || t->passed[HS_END] < t->passed[HS_DELIVER] ||
           (t->job.admit && t->passed[HS_END] == t->passed[HS_FETCH] &&
            t->passed[HS_END] < t->stripes);
}

bool hs_lane_is_running(const hs_lane *lane)
{
    return has_stripes(lane) || lane->then;
}

bool hs_lane_is_held_up(const hs_lane *lane)
{
    return is_held_up(&lane->tracks[0]) || is_held_up(&lane->tracks[1]);
}

hearsay_status hs_lane_status(const hs_lane *lane)
{
    if (lane->status < 0)
        return lane->status;
    return lane->tracks[0].status < 0 ? lane->tracks[0].status : lane->tracks[1].status;
}

int hs_lane_awaited(const hs_lane *lane)
{
    int rank = hs_track_awaited(&lane->tracks[0]);
    return rank >= 0 ? rank : hs_track_awaited(&lane->tracks[1]);
}

hearsay_status hs_lane_open(hs_lane **opened, hs_transport *transport,
                            hs_flow_control *flow_control, int index)
{
    hs_lane *lane = *opened = hs_allocate(1, sizeof *lane, "a lane");
    if (!lane)
        return HEARSAY_ERROR_SYSTEM;
    lane->circle = (hs_circle){NULL, transport->size, transport->rank};
    for (int i = 0; i < 2; i++)
        lane->tracks[i] = (hs_track){transport, flow_control, index * HS_LANE_CHANNELS};
    return HEARSAY_OK;
}

void hs_lane_close(hs_lane *lane)
{
    for (int i = 0; lane && i < 2; i++)
        hs_track_close(&lane->tracks[i]);
    free(lane);
}
