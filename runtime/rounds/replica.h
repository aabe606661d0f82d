/* Several consecutive ranks that act as one replica of the model.
 *
 * They average their gradients at every step. Each carries one slice of the model through the
 * rounds, with the ranks that have the same slice in the other replicas. Afterwards the ranks of a
 * replica gather each other's slices. hierarchical.c puts these steps in order.
 */
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/rounds/dense_vector.h"
#include "runtime/rounds/replica_slices.h"

/* A flat buffer, as it is sliced among the replica's ranks. Each array has an entry for each rank.
 */
typedef struct {
    hs_flat_buffer own;
    hs_dense whole;
    hs_buffer *slices;          /* each rank's slice */
    hs_buffer *summed;          /* what a reduce-scatter receives */
    hs_buffer *sent, *gathered; /* what an all-gather sends and receives */
    size_t longest;
} hs_sliced;

/* What the ranks tell each other before each mean of the gradients, reduced by the maximum. It
 * finds a rank that finishes while another steps, and chooses the collective. */
typedef struct {
    int32_t stepping_rank, finishing_rank; /* a rank, or -1 */
    int32_t
        needs_whole; /* some rank needs an all-reduce, where a reduce-scatter would otherwise do */
} hs_replica_intent;

/* Starts zeroed, and must not move once it is open. */
typedef struct {
    hs_engine *engine;
    int *members;
    hs_group group;
    hs_rank_map across; /* the ranks with this slice, one in each replica */
    hs_sliced parameters, gradients;
    hs_replica_intent intent;
    hs_collective mean; /* of the gradients, which follows the intent */
} hs_replica;

hearsay_status hs_replica_open(hs_replica *, const hs_config *, hs_engine *, const hs_model *,
                               const hs_rank_map *);
void hs_replica_close(hs_replica *);

/* Limits the rounds' streams to the ranks with this slice, and reserves the replica's own stream.
 */
hearsay_status hs_replica_connect(hs_replica *);

/* The all-reduce of the gradients within the replica. */
hs_collective hs_replica_mean(hs_replica *);

/* Begins that mean. If no rank `needs_whole`, each gets the mean of its own slice alone. */
hearsay_status hs_replica_begin_mean(hs_replica *, hs_collective mean, bool needs_whole);

/* These two fail if one rank steps while another finishes. */
hearsay_status hs_replica_await_mean(hs_replica *, int64_t steps_done);
hearsay_status hs_replica_finish(hs_replica *, int64_t steps_done);

/* Gives every rank of the replica the others' slices. */
hearsay_status hs_replica_gather(hs_replica *, hs_sliced *);
