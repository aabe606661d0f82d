#include "runtime/engine/engine.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"
#include "runtime/engine/progress.h"

#include <math.h>
#include <stdlib.h>

static const double IDLE_SLEEP = 0.02; /* of the progress thread, when no collective runs */
static const double BRIEF_SLEEP = 5e-4, BRIEFEST_SLEEP = 1e-4;
static const double POLLING_GAP = 1; /* after which a program no longer counts as waiting */

struct hs_engine {
    /* The lock guards everything here but the atomics and `seen`. */
    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t thread;
    bool has_thread, quitting;
    atomic_bool caller_knocks, sleeps_long;

    hs_progress p;
    double limit;
    char limit_cause[HS_CAUSE_BYTES];
    hs_counters seen;
};

static hs_engine_state standing(const hs_engine *e)
{
    return atomic_load_explicit(&e->p.standing, memory_order_acquire);
}

static hs_control_plane *control_of(const hs_engine *e)
{
    return e->p.epoch->control;
}

/* ---- The progress thread ---- */

static void sleep_unlocked(hs_engine *e, double seconds)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    long nanoseconds = until.tv_nsec + (long)(seconds * 1e9);
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    atomic_store(&e->sleeps_long, seconds > BRIEFEST_SLEEP);
    pthread_cond_timedwait(&e->wake, &e->lock, &until);
    atomic_store(&e->sleeps_long, false);
}

/* A rank that may be asked for a swap, or told of a collective, looks more often, the more recently
 * anything has happened. */
static double idle_sleep(const hs_engine *e)
{
    const hs_engine_client *client = e->p.settings.client;
    double seconds = IDLE_SLEEP;
    if (e->p.async_exchange.is_open)
        seconds = fmin(seconds, fmax((e->p.now - e->p.progressed_at) / 8, BRIEF_SLEEP));
    if (client->is_listening(client))
        seconds = fmin(seconds, fmax((e->p.now - client->active_at) / 8, BRIEFEST_SLEEP));
    return seconds;
}

static void *keep_progress(void *engine)
{
    hs_engine *e = engine;
    pthread_mutex_lock(&e->lock);
    while (!e->quitting && standing(e) != HS_ENDED) {
        if (atomic_load(&e->caller_knocks)) {
            sleep_unlocked(e, IDLE_SLEEP);
        } else if (!hs_progress_step(&e->p) && standing(e) != HS_ENDED) {
            if (hs_progress_is_busy(&e->p))
                hs_progress_sleep(&e->p);
            else
                sleep_unlocked(e, idle_sleep(e));
        }
    }
    pthread_mutex_unlock(&e->lock);
    return NULL;
}

void hs_engine_progress_for(hs_engine *e, double seconds)
{
    double until = hs_progress_clock(&e->p) + seconds;
    while (e->p.now < until && standing(e) != HS_ENDED) {
        bool stirred = hs_progress_step(&e->p);
        hs_transport *transport = e->p.epoch->transport;
        if (!stirred && e->p.now < until && standing(e) != HS_ENDED)
            transport->wait(transport, fmin(until - e->p.now, IDLE_SLEEP), 0);
    }
}

/* ---- The caller's side ---- */

static void enter(hs_engine *e)
{
    atomic_store(&e->caller_knocks, true);
    pthread_mutex_lock(&e->lock);
    atomic_store(&e->caller_knocks, false);
}

static hearsay_status leave(hs_engine *e, hearsay_status status)
{
    e->seen = hs_progress_counters(&e->p);
    bool work_remains = hs_progress_is_busy(&e->p) || e->p.async_exchange.is_open ||
                        e->p.settings.client->is_listening(e->p.settings.client);
    pthread_mutex_unlock(&e->lock);
    if (work_remains)
        pthread_cond_signal(&e->wake);
    return status;
}

hs_counters hs_engine_counters(const hs_engine *e)
{
    return e->seen;
}

hearsay_status hs_engine_status(const hs_engine *e)
{
    hs_engine_state now = standing(e);
    if (now != HS_ENDED)
        return now == HS_RUNNING ? HEARSAY_OK : HS_RECONFIGURED;
    return hs_fail((hearsay_status)e->p.failure.status, "%s", e->p.failure.cause);
}

/* `next_report` is the length of wait at which the log next says who is awaited. */
static void mind_the_wait(hs_engine *e, double *next_report)
{
    const hs_engine_settings *s = &e->p.settings;
    const hs_rank_map *rank_map = &e->p.epoch->rank_map;
    double waited = e->p.now - e->p.progressed_at;
    int dense_rank = hs_control_plane_root_of_wait(control_of(e));
    if (e->p.now > e->limit)
        hs_control_plane_fail(control_of(e), HEARSAY_ERROR_PEER,
                              e->p.agreement ? rank_map->dense_rank : -1, "%s", e->limit_cause);
    if (dense_rank < 0 || hs_control_plane_failure(control_of(e)) ||
        s->client->waits_for_missing_rank)
        return;
    if (waited > s->stall_timeout) {
        hs_control_plane_fail(control_of(e), HEARSAY_ERROR_PEER, dense_rank,
                              "%s has kept rank %d waiting for %g s (faults.stall_timeout)",
                              hs_rank_map_name(rank_map, dense_rank).text, s->launch->rank,
                              s->stall_timeout);
    } else if (waited > *next_report) {
        hs_log(s->logger, HS_WARNING, "waiting for %s, for %.0f s so far",
               hs_rank_map_name(rank_map, dense_rank).text, waited);
        *next_report *= 2;
    }
}

/* Steps until `is_done`, which wins over a final failure that comes at the same time. */
static hearsay_status drive(hs_engine *e, bool (*is_done)(const hs_epoch *, const void *),
                            const void *goal)
{
    hs_progress *p = &e->p;
    hs_transport *transport = p->epoch->transport;
    double began = p->progressed_at = p->stirred_at = transport->now(transport);
    double mixed = p->counters.mixing;
    atomic_store(&p->async_exchange.is_wanted, false); /* the caller's next step may be far off */
    double next_report = 1.25 * p->settings.peer_timeout; /* a dead rank is named by then */
    hs_timeline_begin(p->settings.timeline, HS_PROGRAM_TRACK, "wait");
    while (standing(e) == HS_RUNNING && !is_done(p->epoch, goal)) {
        if (hs_progress_step(p) || standing(e) != HS_RUNNING)
            continue;
        mind_the_wait(e, &next_report);
        hs_progress_sleep(p);
    }
    hs_timeline_end(p->settings.timeline, HS_PROGRAM_TRACK);
    p->counters.waiting += fmax(0, p->now - began - (p->counters.mixing - mixed));
    bool is_same_epoch = p->epoch->name == p->noted;
    return is_same_epoch && is_done(p->epoch, goal) ? HEARSAY_OK : hs_engine_status(e);
}

static bool lane_is_idle(const hs_epoch *epoch, const void *stream)
{
    return !hs_stream_is_running(epoch->streams[*(const hs_stream_id *)stream]);
}

/* ---- Failure ---- */

/* There is a verdict, which either ends this rank's part or begins a new epoch. */
static hearsay_status await_outcome(hs_engine *e)
{
    while (standing(e) != HS_ENDED && hs_control_plane_failure(control_of(e)))
        if (!hs_progress_step(&e->p) && standing(e) != HS_ENDED)
            hs_progress_sleep(&e->p);
    return hs_engine_status(e);
}

static hearsay_status fail(hs_engine *e, hearsay_status status)
{
    e->p.goes_on = false;
    hs_progress_fail(&e->p, status);
    return await_outcome(e);
}

hearsay_status hs_engine_fail(hs_engine *e, hearsay_status status)
{
    enter(e);
    return leave(e, fail(e, status));
}

hearsay_status hs_engine_fail_rank(hs_engine *e, int rank)
{
    enter(e);
    int dense_rank = hs_rank_map_dense_rank(&e->p.epoch->rank_map, rank);
    if (dense_rank >= 0)
        hs_control_plane_fail(control_of(e), HEARSAY_ERROR_PEER, e->p.agreement ? dense_rank : -1,
                              "%s", hearsay_last_error());
    return leave(e, await_outcome(e));
}

void hs_engine_tolerate_faults(hs_engine *e, bool goes_on)
{
    enter(e);
    e->p.goes_on = goes_on && e->p.agreement;
    leave(e, HEARSAY_OK);
}

void hs_engine_set_deadline(hs_engine *e, double seconds, const char *cause)
{
    enter(e);
    e->p.goes_on = false;
    e->limit = e->p.epoch->transport->now(e->p.epoch->transport) + seconds;
    hs_format(e->limit_cause, sizeof e->limit_cause, "%s", cause);
    leave(e, HEARSAY_OK);
}

hearsay_status hs_engine_enter_epoch(hs_engine *e, hs_rank_map *rank_map, uint64_t *name)
{
    enter(e);
    if (standing(e) == HS_ENDED)
        return leave(e, hs_engine_status(e));
    atomic_store(&e->p.standing, HS_RUNNING);
    *name = e->p.noted = e->p.epoch->name;
    return leave(e, hs_rank_map_copy(rank_map, &e->p.epoch->rank_map));
}

void hs_engine_all_entered_epoch(hs_engine *e)
{
    enter(e);
    if (standing(e) == HS_RUNNING)
        hs_agreement_all_connected(e->p.agreement);
    leave(e, HEARSAY_OK);
}

/* ---- Collectives ---- */

static hearsay_status start(hs_engine *e, hs_stream_id stream, const hs_collective *collective)
{
    HS_TRY(hs_engine_status(e));
    if (!hs_progress_is_busy(&e->p))
        e->p.stirred_at = hs_progress_clock(&e->p);
    hearsay_status status = hs_progress_start(&e->p, stream, collective);
    return status < 0 ? fail(e, status) : status;
}

hearsay_status hs_engine_reserve(hs_engine *e, hs_stream_id stream, const hs_collective *collective)
{
    enter(e);
    hearsay_status status = hs_engine_status(e);
    return leave(e,
                 status < 0 ? status : hs_stream_reserve(e->p.epoch->streams[stream], collective));
}

hearsay_status hs_engine_start(hs_engine *e, hs_stream_id stream, const hs_collective *collective)
{
    enter(e);
    return leave(e, start(e, stream, collective));
}

hearsay_status hs_engine_wait(hs_engine *e, hs_stream_id stream)
{
    enter(e);
    return leave(e, drive(e, lane_is_idle, &stream));
}

hearsay_status hs_engine_run(hs_engine *e, hs_stream_id stream, const hs_collective *collective)
{
    enter(e);
    hearsay_status status = start(e, stream, collective);
    return leave(e, status < 0 ? status : drive(e, lane_is_idle, &stream));
}

static bool met_or_overtaken(const hs_epoch *epoch, const void *position)
{
    const hs_peer_position *here = position, furthest = hs_control_plane_furthest(epoch->control);
    return !hs_stream_is_running(epoch->streams[HS_BARRIER_STREAM]) ||
           (furthest.barriers == here->barriers && furthest.half_step > here->half_step);
}

hearsay_status hs_engine_await_barrier(hs_engine *e, hs_peer_position here, hs_peer_position *ahead)
{
    enter(e);
    if (standing(e) == HS_RUNNING)
        hs_control_plane_enter_barrier(control_of(e), here.barriers);
    hearsay_status status = drive(e, met_or_overtaken, &here);
    bool has_met = !hs_stream_is_running(e->p.epoch->streams[HS_BARRIER_STREAM]);
    *ahead = has_met ? here : hs_control_plane_furthest(control_of(e));
    return leave(e, status);
}

void hs_engine_announce(hs_engine *e, hs_peer_position here)
{
    enter(e);
    if (standing(e) == HS_RUNNING)
        hs_control_plane_announce(control_of(e), here.barriers, here.half_step);
    leave(e, HEARSAY_OK);
}

void hs_engine_set_group(hs_engine *e, hs_stream_id stream, hs_group group)
{
    enter(e);
    hs_stream_set_group(e->p.epoch->streams[stream], group);
    leave(e, HEARSAY_OK);
}

/* ---- The client's requests ---- */

void hs_engine_wake(hs_engine *e)
{
    if (atomic_load(&e->sleeps_long))
        pthread_cond_signal(&e->wake);
}

static void mark_awaited(hs_engine *e, hs_request_state *request, double seconds)
{
    double now = hs_progress_clock(&e->p);
    if (now > request->awaited_until) {
        request->awaited_since = now;
        request->warnings = 0;
    }
    request->awaited_until = now + seconds;
}

static bool request_has_ended(const hs_epoch *epoch, const void *request)
{
    return atomic_load(&((const hs_request_state *)request)->has_ended);
}

hearsay_status hs_engine_await_request(hs_engine *e, hs_request_state *request)
{
    enter(e);
    mark_awaited(e, request, INFINITY);
    hearsay_status status = drive(e, request_has_ended, request);
    /* To see the last letters leave is cheaper than to wake the thread for that. */
    if (standing(e) == HS_RUNNING &&
        hs_control_stream_has_unsent(hs_control_plane_control_stream(control_of(e))))
        hs_progress_step(&e->p);
    leave(e, status);
    hs_timeline_write(e->p.settings.timeline); /* a program may make no other call for long */
    return status;
}

hearsay_status hs_engine_poll_request(hs_engine *e, hs_request_state *request)
{
    if (pthread_mutex_trylock(&e->lock) != 0)
        return HEARSAY_OK;
    mark_awaited(e, request, POLLING_GAP);
    if (standing(e) == HS_RUNNING)
        hs_progress_step(&e->p);
    return leave(e, HEARSAY_OK);
}

/* ---- Swaps ---- */

hearsay_status hs_engine_open_swaps(hs_engine *e, const hs_collective *exchange)
{
    enter(e);
    hs_async_exchange_reset(&e->p.async_exchange);
    atomic_store(&e->p.async_exchange.has_swapped, false);
    e->p.async_exchange.job = *exchange;
    e->p.async_exchange.is_open = standing(e) == HS_RUNNING;
    return leave(e, hs_engine_status(e));
}

static bool swapper_is_idle(const hs_epoch *epoch, const void *async_exchange)
{
    return !hs_async_exchange_is_busy(async_exchange, epoch);
}

hearsay_status hs_engine_await_swap(hs_engine *e)
{
    enter(e);
    return leave(e, drive(e, swapper_is_idle, &e->p.async_exchange));
}

hearsay_status hs_engine_close_swaps(hs_engine *e)
{
    enter(e);
    e->p.async_exchange.is_open = false;
    return leave(e, drive(e, swapper_is_idle, &e->p.async_exchange));
}

bool hs_engine_has_swapped(const hs_engine *e)
{
    return atomic_load(&e->p.async_exchange.has_swapped);
}

bool hs_engine_hold_swaps(hs_engine *e)
{
    bool holds = hs_async_exchange_hold(&e->p.async_exchange);
    if (holds && e->p.async_exchange.counters.bytes_sent > e->seen.bytes_sent)
        e->seen = e->p.async_exchange.counters;
    return holds;
}

void hs_engine_release_swaps(hs_engine *e, int dense_rank)
{
    hs_async_exchange_release(&e->p.async_exchange, dense_rank);
    if (dense_rank >= 0)
        pthread_cond_signal(&e->wake);
}

/* ---- Stopping together ---- */

void hs_engine_request_stop(hs_engine *e)
{
    atomic_store(&e->p.wants_to_stop, true);
}

bool hs_engine_publish_step(hs_engine *e, int64_t step)
{
    const atomic_bool *signalled = e->p.settings.signalled;
    atomic_store(&e->p.step, step);
    return atomic_load(&e->p.wants_to_stop) || (signalled && atomic_load(signalled));
}

static bool stop_is_agreed(const hs_epoch *epoch, const void *unused)
{
    return epoch->is_stopping && !hs_stream_is_running(epoch->streams[HS_STOP_STREAM]);
}

hearsay_status hs_engine_await_stop(hs_engine *e, int64_t *step, double *seconds)
{
    enter(e);
    hearsay_status status = drive(e, stop_is_agreed, NULL);
    *step = status == HEARSAY_OK ? e->p.epoch->stop_step : 0;
    *seconds = hs_progress_clock(&e->p) - e->p.epoch->stopping_since;
    return leave(e, status);
}

/* ---- Opening and closing ---- */

hearsay_status hs_engine_open(hs_engine **opened, const hs_engine_settings *settings)
{
    hs_engine *e = *opened = hs_allocate(1, sizeof *e, "the engine");
    if (!e)
        return HEARSAY_ERROR_SYSTEM;
    e->limit = INFINITY;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&e->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&e->lock, NULL);

    HS_TRY(hs_progress_open(&e->p, settings));
    bool needs_thread =
        !settings->has_no_thread && (settings->launch->size > 1 || isfinite(settings->stop_at));
    if (needs_thread)
        HS_TRY(hs_start_thread(&e->thread, "hearsay", keep_progress, e));
    e->has_thread = needs_thread;
    return HEARSAY_OK;
}

void hs_engine_close(hs_engine *e)
{
    if (!e)
        return;
    if (e->has_thread) {
        enter(e);
        e->quitting = true;
        pthread_cond_signal(&e->wake);
        pthread_mutex_unlock(&e->lock);
        pthread_join(e->thread, NULL);
    }
    hs_progress_close(&e->p);
    pthread_cond_destroy(&e->wake);
    pthread_mutex_destroy(&e->lock);
    free(e);
}
