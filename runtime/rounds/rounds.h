/* What happens to the user's tensors at which step: rounds, their overlap, and plain means.
 *
 * The loop's calls are numbered in ticks. Step s, counted from 1, has its hearsay_after_backward at
 * tick 2s − 1 and its hearsay_after_update at tick 2s.
 */
#pragma once

#include "runtime/rounds/algorithm_state.h"
#include "runtime/rounds/gradient_overlap.h"
#include "runtime/rounds/replica.h"

/* Starts zeroed, and must not move once it is open. */
typedef struct {
    const hs_config *config;
    hs_engine *engine;
    hs_model *model;

    const hs_rank_map *everyone;
    hs_replica replica;             /* if it has several ranks */
    const hs_flat_buffer *x, *grad; /* that this rank carries: the model's, or its slices of them */
    hs_backward backward;

    hs_rule rule;
    hs_wire parameters, statistics, gradients; /* for plain means */

    float *snapshot;                        /* of x when the overlapped round began */
    hs_range flying;                        /* its fragment */
    bool in_flight;                         /* that round has yet to land */
    bool unlaunched;                        /* see hs_launch_round */
    int64_t next_ask;                       /* the step after which this rank asks for a swap */
    bool has_landed;                        /* swaps, since the last ask */
    int64_t mending_tick;                   /* see hs_rounds_repair; or 0 */
    float *own_parameters, *own_statistics; /* during an evaluation */
} hs_rounds;

/* Allocates the vectors that the rounds will need. The model is laid out already. */
hearsay_status hs_rounds_open(hs_rounds *, const hs_config *, hs_engine *, hs_model *,
                              const hs_rank_map *);
/* Close the engine first. */
void hs_rounds_close(hs_rounds *);

/* When the ranks have agreed, and again after a loss: completes the graph, and allocates what
 * depends on it. */
hearsay_status hs_rounds_connect(hs_rounds *, hs_graph *);

/* When the state is in place: takes up the round of the checkpoint at that step, if any, and makes
 * swaps ready. This rank has done `steps_done`. */
hearsay_status hs_rounds_take_up(hs_rounds *, int64_t step, int64_t steps_done, double lr);

/* Gives every rank the model of the first. */
hearsay_status hs_share_model(hs_rounds *);

/* After a change of members, of the plan and of the graph: drops the round in flight, and repairs
 * the state. No rank is beyond `tick`. Models that ought to be equal are averaged at the next step
 * after that. */
hearsay_status hs_rounds_repair(hs_rounds *, hs_graph *, int64_t half_step);

/* The first tick after `tick` at which a round begins or lands, or INT64_MAX. Swaps have no
 * ticks, but all ranks land them together for a save. */
int64_t hs_next_round(const hs_rounds *, int64_t half_step);

/* Whether at such a tick an overlapped round lands, and none begins. */
bool hs_only_lands(const hs_rounds *, int64_t half_step);

/* On what this rank carries; see step.h. A rank that is `finished` has taken its last step, and
 * serves the others. */
hearsay_status hs_run_round(hs_rounds *, int64_t half_step, double lr, bool finished);

/* The mean of the gradients that a round takes, unless they are compressed. */
hs_collective hs_gradient_mean(hs_rounds *);

/* A round that is to go on behind training is only made ready by that, and this sets it going. A
 * checkpoint in between holds the transfer, and need not wait for it. */
hearsay_status hs_launch_round(hs_rounds *);

/* For measuring: waits until the round that this rank has set going is through. */
hearsay_status hs_await_round(hs_rounds *);

/* With no round on the model, a rank that takes no more steps falls behind the others for good. */
bool hs_goes_stale(const hs_rounds *);

/* Applies the round in flight, then replaces the model by the ranks' mean. A rank that is `behind`
 * has taken fewer steps than another. */
hearsay_status hs_take_mean_model(hs_rounds *, bool behind);

hearsay_status hs_save_own_model(hs_rounds *);
/* It does nothing if none is saved. */
hearsay_status hs_restore_own_model(hs_rounds *);

hs_counters hs_rounds_counters(const hs_rounds *);
