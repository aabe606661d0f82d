#include "runtime/engine.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const double IDLE_SLEEP = 0.02;   /* of the progress thread, when no collective runs */
static const double LONGEST_WAIT = 0.01; /* in the transport, which holds the lock */
static const double SLOWEST_BEAT = 0.5;
static const double FAREWELL = 1;     /* to tell the neighbours of a failure */
static const double EXIT_CHECK = 0.2; /* between looks at the launcher's notice */

struct hs_engine {
    hs_engine_settings settings;
    hs_transport *transport;
    hs_overlay *overlay;
    hs_messenger *messenger;
    hs_lane *lanes[HS_LANES];

    /* The lock guards everything here but the atomics and `seen`. */
    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t thread;
    bool has_thread, quitting;
    atomic_bool caller_knocks;
    atomic_bool stopped; /* after which the verdict is constant */

    double now;
    double stirred_at;    /* when anything last finished */
    double progressed_at; /* when data last moved */
    bool congested;       /* the transport or a device has made something wait */
    double next_exit_check, farewell_ends, limit;
    char limit_cause[HS_CAUSE_BYTES];
    hs_costs costs, seen;
};

/* ---- One step ---- */

static double read_clock(hs_engine *e)
{
    return e->now = e->transport->now(e->transport);
}

static bool is_transferring(const hs_engine *e)
{
    return hs_lane_is_running(e->lanes[HS_ROUND_LANE]) ||
           hs_lane_is_running(e->lanes[HS_PLAIN_LANE]);
}

static int awaited_rank(const hs_engine *e)
{
    int rank = -1;
    for (int i = 0; i < HS_LANES && rank < 0; i++)
        rank = hs_lane_awaited(e->lanes[i]);
    return rank;
}

static void check_exit_notice(hs_engine *e)
{
    if (e->now < e->next_exit_check)
        return;
    e->next_exit_check = e->now + EXIT_CHECK;
    char sentence[HS_EXIT_BYTES];
    int rank = hs_read_exit_notice(e->settings.launch, sentence);
    if (rank >= 0)
        hs_suspect(e->overlay, rank, "%s on %s", sentence, e->settings.network->hosts[rank]);
}

static void stop_after_farewell(hs_engine *e)
{
    if (!hs_overlay_verdict(e->overlay))
        return;
    e->farewell_ends = fmin(e->farewell_ends, e->now + FAREWELL);
    if (hs_verdict_is_shared(e->overlay) || e->now >= e->farewell_ends) {
        e->transport->stop(e->transport);
        atomic_store(&e->stopped, true);
    }
}

/* Makes this thread's error the job's failure. */
static void condemn(hs_engine *e, hearsay_status status)
{
    int rank = e->transport->rank;
    if (status == HEARSAY_ERROR_SYSTEM)
        hs_set_error("rank %d on %s: %s", rank, e->settings.network->hosts[rank],
                     hearsay_last_error());
    hs_condemn(e->overlay, status, -1, "%s", hearsay_last_error());
}

/* Returns whether anything happened. */
static bool step(hs_engine *e)
{
    if (atomic_load(&e->stopped))
        return false;
    uint64_t messages = hs_messenger_traffic(e->messenger).messages;
    bool stirred = hs_messenger_poll(e->messenger);
    double before = e->now, began = read_clock(e);
    if (is_transferring(e))
        e->costs.transfer += began - before;

    bool worked = false, copying = false;
    for (int i = 0; i < HS_LANES; i++) {
        worked |= hs_lane_advance(e->lanes[i]);
        copying |= hs_lane_is_copying(e->lanes[i]);
        if (hs_lane_has_failed(e->lanes[i]) && !hs_overlay_verdict(e->overlay))
            condemn(e, HEARSAY_ERROR_SYSTEM);
    }
    if (worked)
        e->costs.mixing += read_clock(e) - began;
    if (worked || messages != hs_messenger_traffic(e->messenger).messages)
        e->progressed_at = e->now;
    if (worked || stirred)
        e->stirred_at = e->now;

    hs_overlay_tick(e->overlay, e->now, awaited_rank(e));
    check_exit_notice(e);
    e->congested = hs_messenger_flush(e->messenger) || copying;
    stop_after_farewell(e);
    return worked || stirred;
}

/* The transport wakes us for a completion, but not when it has room again or a copy is done. */
static void rest(hs_engine *e)
{
    double quiet = e->now - e->stirred_at;
    double seconds = fmin(e->congested ? quiet / 8 : fmax(quiet / 8, 1e-3), LONGEST_WAIT);
    e->transport->wait(e->transport, seconds, quiet);
}

/* ---- The progress thread ---- */

static void sleep_unlocked(hs_engine *e, double seconds)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    long nanoseconds = until.tv_nsec + (long)(seconds * 1e9);
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_timedwait(&e->wake, &e->lock, &until);
}

static void *keep_progress(void *engine)
{
    hs_engine *e = engine;
    pthread_mutex_lock(&e->lock);
    while (!e->quitting && !atomic_load(&e->stopped)) {
        if (atomic_load(&e->caller_knocks)) {
            sleep_unlocked(e, IDLE_SLEEP);
        } else if (!step(e) && !atomic_load(&e->stopped)) {
            if (is_transferring(e) || hs_overlay_verdict(e->overlay))
                rest(e);
            else
                sleep_unlocked(e, IDLE_SLEEP);
        }
    }
    pthread_mutex_unlock(&e->lock);
    return NULL;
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
    hs_traffic traffic = hs_messenger_traffic(e->messenger);
    e->seen = e->costs;
    e->seen.bytes_sent = traffic.sent;
    e->seen.bytes_received = traffic.received;
    bool work_remains = is_transferring(e);
    pthread_mutex_unlock(&e->lock);
    if (work_remains)
        pthread_cond_signal(&e->wake);
    return status;
}

hearsay_status hs_engine_status(const hs_engine *e)
{
    if (!atomic_load_explicit(&e->stopped, memory_order_acquire))
        return HEARSAY_OK;
    const hs_verdict *verdict = hs_overlay_verdict(e->overlay);
    return hs_fail((hearsay_status)verdict->status, "%s", verdict->cause);
}

/* `next_report` is the length of wait at which the log next says who is awaited. */
static void mind_the_wait(hs_engine *e, double *next_report)
{
    double waited = e->now - e->progressed_at;
    int rank = hs_root_of_wait(e->overlay);
    if (e->now > e->limit)
        hs_condemn(e->overlay, HEARSAY_ERROR_PEER, -1, "%s", e->limit_cause);
    if (rank < 0 || hs_overlay_verdict(e->overlay))
        return;
    const char *host = e->settings.network->hosts[rank];
    if (waited > e->settings.stall_timeout) {
        hs_condemn(e->overlay, HEARSAY_ERROR_PEER, rank,
                   "rank %d on %s has kept rank %d waiting for %g s (faults.stall_timeout)", rank,
                   host, e->transport->rank, e->settings.stall_timeout);
    } else if (waited > *next_report) {
        hs_log(e->settings.logger, HS_WARNING, "waiting for rank %d on %s, for %.0f s so far", rank,
               host, waited);
        *next_report *= 2;
    }
}

/* Steps until `is_done`, which wins over a failure that comes at the same time. */
static hearsay_status drive(hs_engine *e, bool (*is_done)(const hs_engine *, const void *),
                            const void *goal)
{
    double began = e->progressed_at = e->transport->now(e->transport), mixed = e->costs.mixing;
    double next_report = 1.25 * e->settings.peer_timeout; /* a dead rank is named by then */
    e->stirred_at = began;
    while (!is_done(e, goal) && !atomic_load(&e->stopped)) {
        if (step(e) || atomic_load(&e->stopped))
            continue;
        mind_the_wait(e, &next_report);
        rest(e);
    }
    e->costs.waiting += fmax(0, e->now - began - (e->costs.mixing - mixed));
    return is_done(e, goal) ? HEARSAY_OK : hs_engine_status(e);
}

static bool never(const hs_engine *e, const void *goal)
{
    return false;
}

static bool lane_is_idle(const hs_engine *e, const void *lane)
{
    return !hs_lane_is_running(lane);
}

static hearsay_status fail(hs_engine *e, hearsay_status status)
{
    condemn(e, status);
    return drive(e, never, NULL);
}

hearsay_status hs_engine_fail(hs_engine *e, hearsay_status status)
{
    enter(e);
    return leave(e, fail(e, status));
}

static hearsay_status start(hs_engine *e, hs_lane_name lane, const hs_collective *collective)
{
    HS_TRY(hs_engine_status(e));
    if (!is_transferring(e))
        e->stirred_at = read_clock(e);
    hearsay_status status = hs_lane_start(e->lanes[lane], collective);
    return status < 0 ? fail(e, status) : status;
}

hearsay_status hs_engine_reserve(hs_engine *e, hs_lane_name lane, const hs_collective *collective)
{
    enter(e);
    hearsay_status status = hs_engine_status(e);
    return leave(e, status < 0 ? status : hs_lane_reserve(e->lanes[lane], collective));
}

hearsay_status hs_engine_start(hs_engine *e, hs_lane_name lane, const hs_collective *collective)
{
    enter(e);
    return leave(e, start(e, lane, collective));
}

hearsay_status hs_engine_wait(hs_engine *e, hs_lane_name lane)
{
    enter(e);
    return leave(e, drive(e, lane_is_idle, e->lanes[lane]));
}

hearsay_status hs_engine_run(hs_engine *e, hs_lane_name lane, const hs_collective *collective)
{
    enter(e);
    hearsay_status status = start(e, lane, collective);
    return leave(e, status < 0 ? status : drive(e, lane_is_idle, e->lanes[lane]));
}

static bool is_overtaken(const hs_engine *e, const hs_position *here)
{
    hs_position furthest = hs_furthest(e->overlay);
    return furthest.meetings == here->meetings && furthest.tick > here->tick;
}

static bool met_or_overtaken(const hs_engine *e, const void *here)
{
    return !hs_lane_is_running(e->lanes[HS_MEETING_LANE]) || is_overtaken(e, here);
}

hearsay_status hs_engine_attend(hs_engine *e, hs_position here, hs_position *ahead)
{
    enter(e);
    hs_await_meeting(e->overlay, here.meetings);
    hearsay_status status = drive(e, met_or_overtaken, &here);
    *ahead = hs_lane_is_running(e->lanes[HS_MEETING_LANE]) ? hs_furthest(e->overlay) : here;
    return leave(e, status);
}

void hs_engine_reach(hs_engine *e, hs_position here)
{
    enter(e);
    hs_reach(e->overlay, here.meetings, here.tick);
    leave(e, HEARSAY_OK);
}

void hs_engine_limit(hs_engine *e, double seconds, const char *cause)
{
    enter(e);
    e->limit = e->transport->now(e->transport) + seconds;
    hs_format(e->limit_cause, sizeof e->limit_cause, "%s", cause);
    leave(e, HEARSAY_OK);
}

hs_costs hs_engine_costs(const hs_engine *e)
{
    return e->seen;
}

/* ---- Opening and closing ---- */

hearsay_status hs_engine_open(hs_engine **opened, const hs_engine_settings *settings)
{
    hs_engine *e = *opened = hs_allocate(1, sizeof *e, "the engine");
    if (!e)
        return HEARSAY_ERROR_SYSTEM;
    const hs_network *network = settings->network;
    e->settings = *settings;
    e->transport = network->transport;
    e->farewell_ends = e->limit = INFINITY;
    e->stirred_at = read_clock(e);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&e->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_mutex_init(&e->lock, NULL);

    double beat = fmin(fmin(settings->peer_timeout, settings->stall_timeout) / 8, SLOWEST_BEAT);
    hs_overlay_settings overlay = {
        {network->secret[0], network->secret[1]}, settings->peer_timeout, network->hosts, beat};
    HS_TRY(hs_overlay_open(&e->overlay, e->transport, &overlay));
    e->messenger = hs_overlay_messenger(e->overlay);
    for (int i = 0; i < HS_LANES; i++)
        HS_TRY(hs_lane_open(&e->lanes[i], e->transport, e->messenger, i));
    if (e->transport->size > 1)
        HS_TRY(hs_start_thread(&e->thread, "hearsay", keep_progress, e));
    e->has_thread = e->transport->size > 1;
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
    if (!atomic_load(&e->stopped))
        e->transport->stop(e->transport);
    for (int i = 0; i < HS_LANES; i++)
        hs_lane_close(e->lanes[i]);
    hs_overlay_close(e->overlay);
    pthread_cond_destroy(&e->wake);
    pthread_mutex_destroy(&e->lock);
    free(e);
}
