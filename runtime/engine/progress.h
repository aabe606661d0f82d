/* The engine's work, with no thread and no lock: one step polls the network, advances the
 * collectives, minds the heartbeats and acts on a failure. */
#pragma once

#include "runtime/engine/async_exchange.h"
#include "transport/membership/agreement.h"

typedef enum {
    HS_RUNNING,
    HS_CHANGED, /* there is a new epoch, of which the caller has yet to take note */
    HS_ENDED    /* for good, and `failure` is constant */
} hs_engine_state;

typedef struct {
    hs_engine_settings settings;
    hs_epoch *epoch;
    hs_agreement *agreement; /* NULL unless the job is to outlive a rank */
    bool goes_on;            /* after a loss, as things are */
    _Atomic hs_engine_state standing;
    uint64_t noted; /* the name of the epoch that the caller knows */
    hs_failure failure;
    hs_async_exchange async_exchange;

    /* See hs_engine_publish_step. */
    atomic_bool wants_to_stop;
    atomic_int_least64_t step; /* -1 before the start */

    double now;
    double stirred_at;    /* when anything last finished */
    double progressed_at; /* when data last moved */
    bool congested;       /* the transport or a device has made something wait */
    double next_exit_check, next_line_check, farewell_ends;
    int exits_seen;
    bool is_shown[HS_STREAM_COUNT]; /* a lane's transfer has begun on the timeline */
    hs_counters counters;           /* its bytes are those of earlier epochs */
} hs_progress;

/* Call hs_progress_close whatever the result. */
hearsay_status hs_progress_open(hs_progress *, const hs_engine_settings *);
void hs_progress_close(hs_progress *);

/* As hs_stream_start. */
hearsay_status hs_progress_start(hs_progress *, hs_stream_id, const hs_collective *);

/* Returns whether anything happened. It blocks only while the ranks regroup. */
bool hs_progress_step(hs_progress *);

/* Sleeps in the transport for a while, after a step in which nothing happened. */
void hs_progress_sleep(hs_progress *);

double hs_progress_clock(hs_progress *);

hs_counters hs_progress_counters(const hs_progress *);

/* Whether there is work that must go on behind the caller. */
bool hs_progress_is_busy(const hs_progress *);

/* Makes this thread's error a verdict. A failure of this rank's own gets its name. */
void hs_progress_fail(hs_progress *, hearsay_status);
