/* What lies behind a hearsay_session. */
#pragma once

#include "runtime/checkpoint/writer.h"
#include "runtime/collectives/results.h"
#include "runtime/lifecycle/barrier.h"
#include "runtime/rounds/rounds.h"
#include "runtime/telemetry/consensus_probe.h"
#include "runtime/telemetry/metrics.h"

#include <sys/types.h>

/* Bits, so that a call can list the phases in which it is allowed. */
typedef enum {
    HS_ADDING = 1,
    HS_TRAINING = 2,
    HS_EVALUATING = 4,
    HS_FINISHED = 8,
    HS_STOPPED = 16,
    HS_ANY_PHASE = 31
} hs_phase;

struct hearsay_session {
    hs_phase phase;
    int64_t half_step;  /* of the program's latest call; see rounds.h */
    int64_t served;     /* the tick up to which events are over, which may be beyond `tick` */
    int64_t next_event; /* the first tick after that with a round or a save */
    double lr;          /* of the latest step */
    int64_t ready_at;   /* the latest step in which a gradient was said to be ready */

    bool is_sliced; /* the program has asked for `slice`, so its parameters are complete */
    bool has_warned_of_slices;
    hs_range slice; /* of the parameters */

    int64_t barriers;       /* that are over */
    hs_barrier barrier;     /* the last of them */
    hs_barrier attending;   /* the one under way */
    bool has_met_already;   /* that one was cut short here, but ended on another rank */
    hs_barrier_reason duty; /* see ending.c */
    bool duty_is_done;
    int64_t stop_delay;           /* steps beyond the agreed one */
    bool trains_with_collectives; /* named ones, so others may wait for it in any step */

    hs_rank_map rank_map;
    uint64_t epoch; /* its name */
    int run_number; /* under run.output, or 0 */
    bool is_simulated, catches_signals;

    pid_t process;
    bool *is_unforked; /* NULL, or a page that a child sees zeroed, which spares a system call */
    hs_logger logger;
    hs_launch launch;
    hs_config config;
    hs_ini unset; /* keys that the program asked for in vain */
    hs_network network;
    hs_engine *engine;
    hs_model model;
    hs_rounds rounds;
    hs_writer writer;
    hs_metrics metrics;
    hs_timeline *timeline; /* or NULL */
    hs_consensus_probe sample;
    hs_results results;
};

/* As hearsay_open_with. Unless it is NULL, the session runs over that simulated network, which
 * stays the caller's but for its transport. It then has no thread, so the caller tends its engine.
 */
hearsay_status hs_session_open_over(hearsay_session **, const char *path, int count,
                                    char *const *overrides, const hs_network *);

/* Fails unless there is a session and it is in one of `phases`. `call` is for the message. */
hearsay_status hs_session_check_call(const hearsay_session *, const char *call, int phases);

/* Fails in a forked child. */
hearsay_status hs_session_check_process(const hearsay_session *);

/* Between any two of the host's and a GPU's memory, after the program's stream. It is complete when
 * it returns. */
hearsay_status hs_session_copy(hearsay_session *, void *to, const void *from, size_t bytes);

/* Runs `work` with the default rounding and with subnormals, which a host built with -Ofast turns
 * off. Any failure in it is final. If the ranks regroup, it recovers and runs `work` again. */
hearsay_status hs_session_with_recovery(hearsay_session *,
                                        hearsay_status (*work)(hearsay_session *, void *),
                                        void *detail);

/* Ends what the timeline shows of a call, writes it, and shows the program at work again. */
void hs_session_trace_return(hearsay_session *);

/* Adds to a peer's failure where this rank was. */
hearsay_status hs_session_annotate_error(const hearsay_session *, hearsay_status);

/* The first tick after that one at which training ranks depend on each other. */
int64_t hs_next_exchange(const hearsay_session *, int64_t half_step);

/* Fails between hearsay_gradient_ready and hearsay_after_backward. */
hearsay_status hs_check_backward_is_over(const hearsay_session *, const char *call);

/* Sets `next_event`. */
void hs_position_find_next_event(hearsay_session *);

/* A rank that has taken its last step plays its part in the events up to that tick, which the
 * others reached after that many meetings. */
hearsay_status hs_serve_until(hearsay_session *, int64_t half_step, int64_t barriers);

/* After HS_RECONFIGURED. It may return that again. */
hearsay_status hs_recovery_run(hearsay_session *);

/* Work for the end of a step, once hs_engine_publish_step has told of a stop. */
hearsay_status hs_stop_if_due(hearsay_session *, void *unused);

/* A meeting at the start, which replaces each number by its sum over the ranks: from -1 to 2^53. */
hearsay_status hs_barrier_sum(hearsay_session *, int64_t *numbers, size_t count);

/* Checks that the ranks have the same settings and tensors. */
hearsay_status hs_consistency_check(hearsay_session *);
