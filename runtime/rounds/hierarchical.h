/* What a step does around its rounds: gradients that set out early, and a replica's own work. */
#pragma once

#include "runtime/rounds/rounds.h"

/* The first tick after `tick` at which a replica's members exchange anything whatever the
 * algorithm, or INT64_MAX. */
int64_t hs_next_replica_tick(const hs_config *, int64_t half_step);

/* Starts the mean of that step's gradients, if it can go member by member, for hs_backward_mark to
 * let through. `has_round` tells whether the algorithm averages them. */
hearsay_status hs_send_gradients_early(hs_rounds *, int64_t step, bool has_round);

/* All that this rank has to do at a tick: the replica's part, and the round if it `has_round`. */
hearsay_status hs_play_tick(hs_rounds *, int64_t half_step, double lr, bool has_round,
                            bool finished);

/* hs_take_mean_model, on the whole model. */
hearsay_status hs_take_whole_mean(hs_rounds *, bool behind);
