/* Several ranks that act as one replica.
 *
 * They average their gradients at every step. The algorithm runs between counterparts: the ranks
 * that have the same slice of each replica. Members then gather each other's slices.
 */
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/rounds/dense_vector.h"
#include "runtime/rounds/replica_slices.h"

/* A vector, as it is cut among the members. */
typedef struct {
    hs_flat_buffer own;
    hs_wire whole;
    hs_buffer *slices;           /* each member's */
    hs_buffer *summed;           /* what comes in for a sum of this rank's */
    hs_buffer *given, *gathered; /* what goes out and comes in, to make it whole */
    size_t longest;
} hs_sliced;

/* What members tell each other first. Each field is the greatest of theirs. */
typedef struct {
    int32_t stepper, finisher; /* a rank, or -1 */
    int32_t needs_whole;       /* mean of the gradients, by an all-reduce */
} hs_intent;

/* Starts zeroed, and must not move once it is open. */
typedef struct {
    hs_engine *engine;
    int *members;
    hs_group group;
    hs_rank_map counterparts;
    hs_sliced parameters, gradients;
    hs_intent intent;
    hs_collective mean; /* of the gradients, which follows the intent */
} hs_replica;

hearsay_status hs_replica_open(hs_replica *, const hs_config *, hs_engine *, const hs_model *,
                               const hs_rank_map *);
void hs_replica_close(hs_replica *);

/* Confines the rounds' lanes to the counterparts, and allocates what the members' lane needs. */
hearsay_status hs_replica_connect(hs_replica *);

/* The all-reduce of the members' gradients. */
hs_collective hs_replica_mean(hs_replica *);

/* Begins that. If no member `needs_whole`, each gets the mean of its own slice alone. */
hearsay_status hs_replica_begin_mean(hs_replica *, hs_collective mean, bool needs_whole);

/* These two fail if one member steps while another finishes. */
hearsay_status hs_replica_await_mean(hs_replica *, int64_t steps_done);
hearsay_status hs_replica_finish(hs_replica *, int64_t steps_done);

/* Gives every member the others' slices. */
hearsay_status hs_replica_gather(hs_replica *, hs_sliced *);
