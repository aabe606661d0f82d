/* The engine owns all waiting.
 *
 * A caller that waits takes the steps of progress.h itself, with no hand-over. At all other times
 * the progress thread takes them, so a rank that computes stays alive and its background round
 * goes on.
 *
 * A failure is final. By the time a call returns one, the neighbours have been told and the
 * transport has stopped, so nothing writes to the user's memory any more. But where the job goes on
 * without a rank, the engine drops every collective and regroups with the others by itself. Calls
 * then return HS_RECONFIGURED until the caller has taken note.
 */
#pragma once

#include "base/log.h"
#include "runtime/engine/client.h"
#include "runtime/timeline/timeline.h"
#include "transport/bootstrap/connect.h"

/* It never reaches the program. */
#define HS_RECONFIGURED ((hearsay_status)-101)

typedef struct {
    hs_network *network; /* whose transport the engine takes over */
    const hs_launch *launch;
    const hs_logger *logger;
    double peer_timeout, stall_timeout;

    /* Two more ways to wish for a stop: a flag, or NULL; and a time on the transport's clock. */
    const atomic_bool *signalled;
    double stop_at;

    bool has_no_thread; /* by hs_engine_progress_for, in place of a thread */
    hs_timeline *timeline;
    hs_engine_client *client;
} hs_engine_settings;

typedef struct hs_engine hs_engine;

/* Call hs_engine_close whatever the result. What the settings point to must outlive the engine. */
hearsay_status hs_engine_open(hs_engine **, const hs_engine_settings *);
void hs_engine_close(hs_engine *);

/* Does the progress thread's work for that long. */
void hs_engine_progress_for(hs_engine *, double seconds);

/* ---- Failure ---- */

/* The failure, if there is one. It takes no lock and makes no system call. */
hearsay_status hs_engine_status(const hs_engine *);

/* Makes this thread's error the failure, unless there is one, and returns the failure. The others
 * may go on if it is this rank's own: a system error or poison. */
hearsay_status hs_engine_fail(hs_engine *, hearsay_status);

/* The same for a fault of that rank's, without which the others may go on. */
hearsay_status hs_engine_fail_rank(hs_engine *, int rank);

/* Whether to go on after a loss from now on, if the network has a line. At first it does not. */
void hs_engine_tolerate_faults(hs_engine *, bool);

/* From now on this rank does not go on, and a wait that lasts until `seconds` from now fails with
 * `cause`. */
void hs_engine_set_deadline(hs_engine *, double seconds, const char *cause);

/* Takes note of the latest epoch. The roster is a copy, as by hs_rank_map_copy. */
hearsay_status hs_engine_enter_epoch(hs_engine *, hs_rank_map *, uint64_t *name);

/* Tells it that every rank has been heard from in that epoch. */
void hs_engine_all_entered_epoch(hs_engine *);

/* ---- Collectives ---- */

/* Allocates now what a collective on this idle lane will need. */
hearsay_status hs_engine_reserve(hs_engine *, hs_stream_id, const hs_collective *);

/* Starts a collective on an idle lane. Its callbacks run on either thread, one at a time. */
hearsay_status hs_engine_start(hs_engine *, hs_stream_id, const hs_collective *);

/* Waits until the lane is idle. */
hearsay_status hs_engine_wait(hs_engine *, hs_stream_id);

/* Both. */
hearsay_status hs_engine_run(hs_engine *, hs_stream_id, const hs_collective *);

/* Waits, at `here`, until the meeting lane is idle or another rank has begun a later round before
 * that meeting. `ahead` is then that rank's position, or else `here`. */
hearsay_status hs_engine_await_barrier(hs_engine *, hs_peer_position here, hs_peer_position *ahead);

/* Tells the ranks that attend a meeting, if any do, that this one begins a round. */
void hs_engine_announce(hs_engine *, hs_peer_position here);

/* From now on the lane's collectives are among these ranks. It lasts until a loss. */
void hs_engine_set_group(hs_engine *, hs_stream_id, hs_group);

/* ---- The client's requests: see client.h ---- */

/* Wakes the progress thread for new work of the client's, unless it will wake soon anyway. It takes
 * no lock. A caller that is about to wait for that work need not call it. */
void hs_engine_wake(hs_engine *);

hearsay_status hs_engine_await_request(hs_engine *, hs_request_state *);

/* Takes one step for it, unless the thread is at work. */
hearsay_status hs_engine_poll_request(hs_engine *, hs_request_state *);

/* ---- Swaps: see swaps.h ---- */

/* From now on the engine swaps with any rank that asks, on the round's lane, by this exchange. A
 * loss closes them. */
hearsay_status hs_engine_open_swaps(hs_engine *, const hs_collective *);

/* Takes on no more, and waits for those that it is bound to. */
hearsay_status hs_engine_close_swaps(hs_engine *);

/* Waits until this rank's ask has been answered, and no swap is under way. */
hearsay_status hs_engine_await_swap(hs_engine *);

/* These three take no lock. A hold fails while a swap is under way. On its release the engine asks
 * that place for one, unless it is -1. */
bool hs_engine_has_swapped(const hs_engine *);
bool hs_engine_hold_swaps(hs_engine *);
void hs_engine_release_swaps(hs_engine *, int dense_rank);

/* ---- Stopping together ----
 * Once any rank wishes it, each engine offers the step after its caller's, and all take the latest.
 * Callers have no part in that, since one may be waiting in a round for another that has stopped.
 */

/* Safe in a signal handler, and on any thread. */
void hs_engine_request_stop(hs_engine *);

/* The caller is about to complete this step. Returns whether it must then ask for the stop's step.
 * It takes no lock and makes no system call. */
bool hs_engine_publish_step(hs_engine *, int64_t step);

/* `seconds` is for how long this rank has known of the stop. */
hearsay_status hs_engine_await_stop(hs_engine *, int64_t *step, double *seconds);

/* ---- Costs ---- */

/* Totals since the start. `transfer` is the time for which collectives other than meetings ran,
 * and `waiting` the time for which the caller was blocked. Neither includes `mixing`. */
typedef struct {
    uint64_t bytes_sent, bytes_received, entries_selected;
    hs_bytes_copied gpu;
    double compression, transfer, waiting, mixing;
} hs_counters;

/* As of the latest call above. The engine leaves the entries, `gpu` and `compression` at 0. */
hs_counters hs_engine_counters(const hs_engine *);
