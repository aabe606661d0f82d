#include "runtime/engine/progress.h"

#include "base/text.h"

#include <math.h>
#include <stdlib.h>

static const double LONGEST_WAIT = 0.01; /* in the transport, which holds the lock */
static const double FAREWELL = 1;        /* to tell the neighbours of a failure */
static const double EXIT_CHECK = 0.2;    /* between looks at the launcher's notice */
static const double LINE_CHECK = 0.01;

double hs_progress_clock(hs_progress *p)
{
    return p->now = p->epoch->transport->now(p->epoch->transport);
}

static bool is_transferring(const hs_epoch *e)
{
    for (int i = 0; i < HS_BARRIER_STREAM; i++)
        if (hs_stream_is_running(e->streams[i]))
            return true;
    return false;
}

bool hs_progress_is_busy(const hs_progress *p)
{
    const hs_epoch *e = p->epoch;
    return !e->is_silent &&
           (is_transferring(e) || hs_stream_is_running(e->streams[HS_STOP_STREAM]) ||
            hs_control_plane_failure(e->control) ||
            hs_async_exchange_is_busy(&p->async_exchange, e) ||
            p->settings.client->is_busy(p->settings.client) ||
            hs_control_stream_has_unsent(hs_control_plane_control_stream(e->control)));
}

hs_counters hs_progress_counters(const hs_progress *p)
{
    hs_traffic traffic = hs_flow_control_traffic(p->epoch->flow_control);
    hs_counters counters = p->counters;
    counters.bytes_sent += traffic.sent;
    counters.bytes_received += traffic.received;
    return counters;
}

static int awaited_place(const hs_progress *p)
{
    const hs_engine_client *client = p->settings.client;
    int dense_rank = client->waits_for_missing_rank ? client->missing_rank : -1;
    for (int i = 0; i < HS_STREAM_COUNT && dense_rank < 0; i++)
        dense_rank = hs_stream_awaited_rank(p->epoch->streams[i]);
    return dense_rank;
}

/* ---- Transfers on the timeline ---- */

_Static_assert(HS_REPLICA_TRACK + HS_STOP_STREAM == HS_STOP_TRACK, "each lane has a row");

static void show(hs_progress *p, int stream, const char *name)
{
    hs_timeline_begin(p->settings.timeline, HS_REPLICA_TRACK + stream, name);
    p->is_shown[stream] = true;
}

/* Swaps and named collectives start their lanes by themselves, so they are found here. */
static void show_transfers(hs_progress *p)
{
    for (int i = 0; p->settings.timeline && i < HS_STREAM_COUNT; i++) {
        bool runs = !p->epoch->is_silent && hs_stream_is_running(p->epoch->streams[i]);
        if (runs && !p->is_shown[i])
            show(p, i, i == HS_ROUND_STREAM ? "swap" : "collective");
        if (!runs && p->is_shown[i])
            hs_timeline_end_all(p->settings.timeline, HS_REPLICA_TRACK + i);
        p->is_shown[i] = runs;
    }
}

hearsay_status hs_progress_start(hs_progress *p, hs_stream_id stream, const hs_collective *c)
{
    static const char *const names[] = {[HS_ALLREDUCE] = "all-reduce",
                                        [HS_NEIGHBOUR_EXCHANGE] = "exchange",
                                        [HS_BROADCAST] = "broadcast",
                                        [HS_ALLTOALLV] = "slices"};
    show(p, stream, names[c->type]);
    hearsay_status status = hs_stream_start(p->epoch->streams[stream], c);
    show_transfers(p);
    return status;
}

/* ---- Failure ---- */

void hs_progress_fail(hs_progress *p, hearsay_status status)
{
    const hs_rank_map *rank_map = &p->epoch->rank_map;
    bool is_own = status == HEARSAY_ERROR_SYSTEM || status == HEARSAY_ERROR_POISON;
    if (is_own)
        hs_set_error("%s: %s", hs_rank_map_name(rank_map, rank_map->dense_rank).text,
                     hearsay_last_error());
    hs_control_plane_fail(p->epoch->control, status, is_own ? rank_map->dense_rank : -1, "%s",
                          hearsay_last_error());
}

static void check_exit_notice(hs_progress *p)
{
    if (p->now < p->next_exit_check)
        return;
    p->next_exit_check = p->now + EXIT_CHECK;
    char sentence[HS_EXIT_BYTES];
    int rank = hs_launch_read_exit_notice(p->settings.launch, p->exits_seen, sentence);
    int dense_rank = rank < 0 ? -1 : hs_rank_map_dense_rank(&p->epoch->rank_map, rank);
    if (dense_rank >= 0)
        hs_control_plane_suspect(p->epoch->control, dense_rank, "%s on %s", sentence,
                                 p->epoch->rank_map.hosts[rank]);
    else
        p->exits_seen += rank >= 0;
}

static void end(hs_progress *p, hs_failure failure)
{
    hs_epoch_stop(p->epoch);
    show_transfers(p);
    p->failure = failure;
    atomic_store(&p->standing, HS_ENDED);
}

static void end_after_farewell(hs_progress *p)
{
    const hs_failure *failure = hs_control_plane_failure(p->epoch->control);
    if (!failure)
        return;
    p->farewell_ends = fmin(p->farewell_ends, p->now + FAREWELL);
    if (hs_control_plane_failure_is_shared(p->epoch->control) || p->now >= p->farewell_ends)
        end(p, *failure);
}

/* ---- Going on without a rank ---- */

static bool must_regroup(hs_progress *p)
{
    if (!p->goes_on)
        return false;
    const hs_rank_map *rank_map = &p->epoch->rank_map;
    const hs_failure *failure = hs_control_plane_failure(p->epoch->control);
    if (failure) {
        p->goes_on = failure->failed_rank >= 0 && failure->failed_rank != rank_map->dense_rank;
        if (p->goes_on)
            hs_agreement_suspect(p->agreement, hs_rank_map_rank(rank_map, failure->failed_rank),
                                 failure->cause);
        return p->goes_on;
    }
    if (p->now < p->next_line_check)
        return false;
    p->next_line_check = p->now + LINE_CHECK;
    return hs_agreement_poll(p->agreement);
}

/* The old epoch's buffers stay until then, since a rank that lags may still be reading them. */
static hearsay_status open_next_epoch(hs_progress *p, hs_epoch **next)
{
    hs_heartbeat_deadlines watch = hs_control_plane_deadlines(p->epoch->control);
    for (int i = 0; i < watch.count; i++)
        watch.peers[i] = hs_rank_map_rank(&p->epoch->rank_map, watch.peers[i]);
    hs_rank_map rank_map;
    hs_connection connection;
    hearsay_status status = hs_agreement_reconfigure(p->agreement, watch, &rank_map, &connection);
    if (status < 0) {
        free(rank_map.ranks);
        return status;
    }
    return hs_epoch_open(next, connection, rank_map, p->settings.peer_timeout,
                         p->settings.stall_timeout);
}

static void regroup(hs_progress *p)
{
    hs_epoch_stop(p->epoch);
    show_transfers(p);
    hs_timeline_begin(p->settings.timeline, HS_RECONFIGURE_TRACK, "regroup");
    hs_epoch *next = NULL;
    hs_failure failure = {open_next_epoch(p, &next), -1};
    hs_timeline_end(p->settings.timeline, HS_RECONFIGURE_TRACK);
    if (failure.status < 0) {
        hs_format(failure.cause, sizeof failure.cause, "%s", hearsay_last_error());
        hs_epoch_close(next);
        end(p, failure);
        return;
    }
    p->counters = hs_progress_counters(p);
    hs_async_exchange_reset(&p->async_exchange);
    hs_epoch_close(p->epoch);
    p->settings.client->reconfigure(p->settings.client);
    p->epoch = next;
    p->stirred_at = p->progressed_at = hs_progress_clock(p);
    atomic_store(&p->standing, HS_CHANGED);
}

/* ---- Stopping together ---- */

static void fold_steps(const void *unused, hs_reduce_args f)
{
    int64_t latest = 0;
    for (int i = 0; i < f.n; i++)
        if (*(const int64_t *)f.parts[i] > latest)
            latest = *(const int64_t *)f.parts[i];
    *(int64_t *)f.out = latest;
}

/* The caller stores its step and then looks at the wish, and this goes the other way. So the
 * caller cannot pass the step after the one that is read here without knowing. */
static void mind_the_wish_to_stop(hs_progress *p)
{
    hs_epoch *e = p->epoch;
    if (hs_control_plane_is_stop_requested(e->control) || p->now >= p->settings.stop_at ||
        (p->settings.signalled && atomic_load(p->settings.signalled)))
        atomic_store(&p->wants_to_stop, true);
    if (!atomic_load(&p->wants_to_stop))
        return;
    hs_control_plane_request_stop(e->control);
    if (e->is_stopping || atomic_load(&p->step) < 0)
        return;
    e->is_stopping = true;
    e->stopping_since = p->now;
    e->stop_step = atomic_load(&p->step) + 1;
    hs_collective latest = {HS_ALLREDUCE,        &e->stop_step,        1,
                            sizeof e->stop_step, .reduce = fold_steps, .hint = HS_HINT_TREE};
    hearsay_status status = hs_progress_start(p, HS_STOP_STREAM, &latest);
    if (status < 0)
        hs_progress_fail(p, status);
}

/* ---- One step ---- */

static bool advance_lanes(hs_progress *p, bool *copying)
{
    hs_epoch *e = p->epoch;
    bool worked = false;
    for (int i = 0; i < HS_STREAM_COUNT; i++) {
        if (!hs_stream_is_running(e->streams[i]))
            continue;
        worked |= hs_stream_advance(e->streams[i]);
        *copying |= hs_stream_waits_locally(e->streams[i]);
        if (hs_stream_status(e->streams[i]) < 0 && !hs_control_plane_failure(e->control))
            hs_progress_fail(p, hs_stream_status(e->streams[i]));
    }
    return worked;
}

/* Returns whether a swap began or ended. */
static bool mind_swaps(hs_progress *p)
{
    bool was_running = p->async_exchange.is_running;
    hearsay_status status =
        hs_async_exchange_step(&p->async_exchange, p->epoch, hs_progress_counters(p));
    if (status < 0)
        hs_progress_fail(p, status);
    return p->async_exchange.is_running != was_running;
}

bool hs_progress_step(hs_progress *p)
{
    if (atomic_load(&p->standing) == HS_ENDED)
        return false;
    hs_epoch *e = p->epoch;
    uint64_t messages = hs_flow_control_traffic(e->flow_control).messages;
    int64_t liveness = hs_control_plane_pairing(e->control)->liveness;
    bool stirred = hs_flow_control_poll(e->flow_control), copying = false;
    double before = p->now, began = hs_progress_clock(p);
    if (is_transferring(e))
        p->counters.transfer += began - before;

    mind_the_wish_to_stop(p);
    bool worked = advance_lanes(p, &copying);
    if (worked)
        p->counters.mixing += hs_progress_clock(p) - began;
    show_transfers(p);
    worked |= mind_swaps(p);
    hs_engine_client *client = p->settings.client;
    hearsay_status status = client->poll(client, e, p->now, &worked);
    if (status < 0)
        hs_progress_fail(p, status);
    show_transfers(p);
    /* A straggler that swaps with others than this rank is not stalled. */
    bool others_train = liveness != hs_control_plane_pairing(e->control)->liveness;
    if (worked || others_train || messages != hs_flow_control_traffic(e->flow_control).messages)
        p->progressed_at = p->now;
    if (worked || stirred)
        p->stirred_at = p->now;

    hs_control_plane_poll(e->control, p->now, awaited_place(p));
    check_exit_notice(p);
    /* Before the flush, so that a rank which is cut off leaves no accusation in any queue. */
    if (must_regroup(p)) {
        regroup(p);
        return true;
    }
    p->congested = hs_flow_control_flush(e->flow_control) || copying || *client->is_copying;
    end_after_farewell(p);
    return worked || stirred;
}

/* The transport wakes us for a completion, but not when it has room again or a copy is done. */
void hs_progress_sleep(hs_progress *p)
{
    double quiet = p->now - p->stirred_at;
    double seconds = fmin(p->congested ? quiet / 8 : fmax(quiet / 8, 1e-3), LONGEST_WAIT);
    p->epoch->transport->wait(p->epoch->transport, seconds, quiet);
}

hearsay_status hs_progress_open(hs_progress *p, const hs_engine_settings *settings)
{
    hs_network *network = settings->network;
    hs_connection first = {network->transport, {network->secret[0], network->secret[1]}};
    hs_rank_map all = {network->hosts, NULL, first.transport->size, first.transport->rank};
    network->transport = NULL;
    p->settings = *settings;
    p->farewell_ends = INFINITY;
    atomic_store(&p->step, -1);
    hs_async_exchange_reset(&p->async_exchange);
    HS_TRY(hs_epoch_open(&p->epoch, first, all, settings->peer_timeout, settings->stall_timeout));
    p->noted = p->epoch->name;
    p->stirred_at = hs_progress_clock(p);
    if (!network->oob)
        return HEARSAY_OK;
    return hs_agreement_open(&p->agreement, network->oob, &all, settings->peer_timeout,
                             settings->logger);
}

void hs_progress_close(hs_progress *p)
{
    hs_epoch_close(p->epoch);
    hs_agreement_close(p->agreement);
}
