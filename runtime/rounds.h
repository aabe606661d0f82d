/* What happens to the user's tensors at which step: rounds, their overlap, and plain means.
 *
 * The loop's calls are numbered in ticks. Step s, counted from 1, has its hearsay_after_backward at
 * tick 2s − 1 and its hearsay_after_update at tick 2s.
 */
#pragma once

#include "runtime/rule.h"

/* Starts zeroed, and must not move once it is open. */
typedef struct {
    const hs_config *config;
    hs_engine *engine;
    hs_model *model;

    hs_rule rule;
    hs_wire gradients;

    float *snapshot;                        /* of x when the overlapped round began */
    bool in_flight;                         /* that round has yet to land */
    float *own_parameters, *own_statistics; /* during an evaluation */
    double mixing_seconds;
} hs_rounds;

/* Allocates all that the rounds will need. The model is laid out already. */
hearsay_status hs_rounds_open(hs_rounds *, const hs_config *, hs_engine *, hs_model *, int rank);
/* Close the engine first. */
void hs_rounds_close(hs_rounds *);

/* Gives every rank the model of rank 0, and starts the state from it. */
hearsay_status hs_rounds_start(hs_rounds *);

/* The first tick after `tick` at which a round begins or lands, or INT64_MAX. */
int64_t hs_next_round(const hs_rounds *, int64_t tick);

/* Whether at such a tick an overlapped round lands, and none begins. */
bool hs_only_lands(const hs_rounds *, int64_t tick);

/* A rank that is `finished` has taken its last step, and serves the others. */
hearsay_status hs_run_round(hs_rounds *, int64_t tick, double lr, bool finished);

/* Applies the round in flight, then replaces the model by the ranks' mean. A rank that is `behind`
 * has taken fewer steps than another. */
hearsay_status hs_take_mean_model(hs_rounds *, bool behind);

hearsay_status hs_save_own_model(hs_rounds *);
hearsay_status hs_restore_own_model(hs_rounds *);

hs_costs hs_rounds_costs(const hs_rounds *);
