/* An algorithm at work: it holds the declared state, and hands ranges of a round to the callbacks.
 */
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/rounds/compressed_messages.h"
#include "runtime/rounds/powersgd.h"
#include "runtime/rounds/round_ops.h"

/* Starts zeroed, and must not move once it is open. */
typedef struct {
    const hs_config *config;
    hs_engine *engine;
    hs_arena *arena;
    const hs_flat_buffer *vector; /* the parameters; or the gradients, if they are compressed */
    const hs_rank_map *rank_map;

    /* Of the whole model. Its mass is that before the round at hand, whose fragment is the wire's
     * part. */
    hearsay_round whole;
    double mass; /* after that round */
    hs_wire wire;
    hs_links links;
    hs_factors factors; /* under `lowrank`, in place of messages */
    hs_messages messages;
    bool unmerged;          /* the messages of the latest round */
    hs_collective weighing; /* the round's, while the mass goes first */
    const char *misuse;     /* of an operation, by the algorithm */

    double compression_seconds, mixing_seconds;
} hs_rule;

/* `x` is what its rounds work on: that vector, or a copy of it. The store tells of a want
 * of memory. */
hearsay_status hs_rule_open(hs_rule *, const hs_config *, hs_engine *, const hs_flat_buffer *,
                            float *x, const hs_rank_map *);
void hs_rule_close(hs_rule *);

/* Starts the state from the model that all ranks hold. */
void hs_rule_start(hs_rule *, const float *model);

/* Makes room for rounds on the graph as it now is, and drops the round under way. */
hearsay_status hs_rule_connect(hs_rule *);

/* Gives all ranks the first one's shared state, and has the algorithm repair the rest. */
hearsay_status hs_rule_repair(hs_rule *);

/* Chooses the round at hand: its fragment, and its part of the graph. */
void hs_rule_aim(hs_rule *, hs_schedule_entry, double lr);

/* What that round sends. */
hs_collective hs_rule_collective(hs_rule *);

/* Makes an exchange one with this rank's neighbours in that round. */
hs_collective hs_with_neighbours(const hs_rule *, hs_collective);

/* Reserves the lane for a collective of any round. */
hearsay_status hs_reserve_for_any_round(const hs_rule *, hs_stream_id, hs_collective);

/* The algorithm's `send` by itself: on the gradients, or before a background round is run. */
void hs_rule_send(hs_rule *);

/* Runs a round to its end, or begins one that goes on behind training. Unless the plan is a
 * background one, that leaves x to the round until it has been completed. */
hearsay_status hs_rule_run(hs_rule *, bool behind);

/* Waits for the round that was begun, if it is not complete already. */
hearsay_status hs_rule_complete(hs_rule *);

/* Fails if the algorithm has called an operation wrongly. No round is running. */
hearsay_status hs_rule_status(const hs_rule *);
