/* A running instance of an algorithm: the state that it declared, its neighbours in the round at
 * hand, and the calls of its `send`, `merge` and `repair` on ranges of the model.
 *
 * It does not communicate. A payload (payload.h) decides when the callbacks run and what travels.
 */
#pragma once

#include "runtime/config/config.h"
#include "runtime/rounds/dense_vector.h"
#include "runtime/rounds/round_ops.h"
#include "runtime/rounds/scalars.h"
#include "transport/membership/rank_map.h"

/* The live plan: the part of an experiment that follows the members of the run. It starts as the
 * configuration's, and is made anew after each loss. */
typedef struct {
    hearsay_plan declared;
    hs_graph graph;
} hs_plan;

/* A phase of a round after the first. */
typedef struct {
    struct hs_algorithm_state *algorithm;
    const hearsay_phase *declared;
    hs_dense sent;
    hs_collective collective;
} hs_later_phase;

/* Starts zeroed, and must not move once it is open. */
typedef struct hs_algorithm_state {
    const hs_config *config;
    const hs_rank_map *rank_map; /* the ranks that this one mixes with */
    hs_plan plan;

    /* The round at hand, over the whole vector. */
    hearsay_round whole;
    const hs_flat_buffer *scattered; /* if `whole` has no x, the buffer that is x */
    hs_links links;                  /* this rank's row and column of W in the round */
    bool is_pairwise; /* the round is with a single partner, which the engine finds */
    hs_scalars scalars;

    /* Each state's copies, one after another: one for each graph of the longest cycle under
     * HEARSAY_GRAPH_CYCLE, and otherwise one. `whole` has those of the round at hand. */
    float *states[HEARSAY_MAX_STATE];
    int copies;

    hs_dense sent; /* the vector that travels: x, or one of the states */
    hs_later_phase later[HEARSAY_MAX_PHASES - 1];

    /* Set by the payload: the vectors of the edges, one after another. */
    float *edges;
    int edge_count;

    /* Set by the payload if the algorithm's `send` makes the message. */
    const hs_compressor *compressor;
    void *message;
    hs_feedback_call fed; /* by the latest `send` of a gathered exchange */

    const char *misuse; /* how the algorithm called an operation wrongly, or NULL */
} hs_algorithm_state;

/* The rounds work on `x`, which is the flat buffer's data or a copy of it, or NULL for a scattered
 * buffer itself. A lack of memory shows in the arena's status. Call hs_algorithm_close whatever the
 * result. */
hearsay_status hs_algorithm_open(hs_algorithm_state *, const hs_config *, const hs_flat_buffer *,
                                 float *x, const hs_rank_map *);
void hs_algorithm_close(hs_algorithm_state *);

/* Makes the plan for the ranks that the rank map now has. */
hearsay_status hs_algorithm_replan(hs_algorithm_state *);

/* Starts the state from the model that all ranks hold. */
hearsay_status hs_algorithm_start(hs_algorithm_state *, const hs_flat_buffer *model);

/* Does that only for the state that starts as the model. */
hearsay_status hs_algorithm_restart(hs_algorithm_state *, const hs_flat_buffer *model);

/* Selects the round at hand: its fragment, and this rank's links. */
void hs_algorithm_select(hs_algorithm_state *, hs_schedule_entry, double lr);

/* Takes this rank's links, and the copy of the state, from the graph of that round. Whoever passes
 * another round than `whole.number` must come back to that one. */
void hs_algorithm_select_graph(hs_algorithm_state *, int64_t round);

/* A seed for the compressor and the choice of partners. It is this rank's own, unless the ranks
 * share a mask. */
uint64_t hs_algorithm_seed(const hs_algorithm_state *, int64_t counter);

/* Gives a neighbour exchange this rank's neighbours in the round at hand. */
hs_collective hs_algorithm_with_neighbours(const hs_algorithm_state *, hs_collective);

/* The callbacks. In a merge on a graph, `received` has each sender's data for the range. If x is
 * scattered, they go between a flatten and an unflatten of its buffer. */
void hs_algorithm_send(hs_algorithm_state *, hs_range);
void hs_algorithm_merge(hs_algorithm_state *, hs_range, void *const *received);
void hs_algorithm_merge_gathered(hs_algorithm_state *, const hs_span *, const hs_message_set *);
void hs_algorithm_repair(hs_algorithm_state *);
void hs_algorithm_send_later(hs_later_phase *, hs_range);
void hs_algorithm_merge_later(hs_later_phase *, hs_range, void *const *received);
void hs_algorithm_after_backward(hs_algorithm_state *, hs_piece x, float *grad, double loss_scale);

/* Undoes the compress_with_feedback of the latest `send`, if it called that. */
hearsay_status hs_algorithm_take_back(hs_algorithm_state *);

/* The round at hand over all of x, which must not be scattered, for a payload that makes the calls
 * itself. */
hs_round_view hs_algorithm_view(hs_algorithm_state *);

/* Calls a callback, unless it is NULL, on all of x and outside any collective. */
void hs_algorithm_call_on_all(hs_algorithm_state *, void (*)(const hearsay_round *), bool writes_x);

/* The plan's `rebuild`, as the `merge` of a collective whose `self` is the state. */
void hs_algorithm_rebuild(void *state, size_t first, size_t count, void *const *received);

/* Fails if the algorithm has called an operation wrongly. No round may be running. */
hearsay_status hs_algorithm_status(const hs_algorithm_state *);
