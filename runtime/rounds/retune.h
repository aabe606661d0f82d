/* What the rounds do to take over the state of a run that had other settings. All ranks make the
 * same calls, after the saved vectors are loaded and before hs_rounds_start. */
#pragma once

#include "runtime/rounds/rounds.h"

/* Gives a compressed mean a reference that all ranks share, if it needs one of its own. Unless that
 * `is_loaded`, it becomes the lowest rank's model. */
hearsay_status hs_retune_share_base(hs_rounds *, bool is_loaded);

/* A tensor that has no low-rank factors travels whole, and its error feedback is never read. This
 * clears that, so that it cannot come back long afterwards, and returns whether there is such a
 * tensor. */
bool hs_retune_drop_unfactored_feedback(hs_rounds *);

/* An overlapped round that had been transferred and not yet applied. The vectors are on the device
 * of the rounds' x, and as long. */
typedef struct {
    const float *result;
    const float *snapshot; /* or NULL, if the round is applied as a blend */
    float blend;
    hs_range fragment;
} hs_saved_round;

/* Applies such a round to the model, as overlapped.c would have done later. */
hearsay_status hs_retune_apply_round(hs_rounds *, hs_saved_round);
