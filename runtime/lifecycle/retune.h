/* checkpoint.retune: the steps of resuming that differ when the settings have changed. The model
 * and the program's state are loaded by then. All ranks make the same calls. */
#pragma once

#include "runtime/checkpoint/settings.h"
#include "runtime/lifecycle/session.h"

/* Loads the vectors that still have a meaning, and says which are dropped. If the algorithm's state
 * cannot be kept, this loads none and sets `changes->algorithm`. */
hearsay_status hs_retune_load_vectors(hearsay_session *, const hs_shard *, hs_changes *);

/* After hs_rounds_load, with the same algorithm and ranks: fits the round that was in flight to the
 * new schedule, and the algorithm's state to the new graph. */
hearsay_status hs_retune_rounds(hearsay_session *, const hs_shard *, const hs_changes *);

/* Says that the checkpoint's round in flight, if it has one, is dropped. */
void hs_retune_warn_of_dropped_round(const hearsay_session *, const hs_shard *);
