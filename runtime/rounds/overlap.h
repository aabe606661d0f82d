/* A round that works on a copy of x while training goes on, and later lands on x:
 *
 *     x ← x + (result − snapshot),   or if it blends,   x ← λx + (1 − λ)·result
 *
 * Swaps are one such round that never ends. It lands and departs again up to twice a period.
 */
#pragma once

#include "runtime/rounds/rounds.h"

/* Whether the experiment's rounds work on a copy. */
bool hs_copies_model(const hs_config *);

/* Lands the round in flight, or takes the copy for the one at hand, or does both. */
hearsay_status hs_overlap(hs_rounds *, bool lands, bool departs);

/* Whether hs_take_part_in_swaps has work after that step. It takes no lock. */
bool hs_swaps_need_caller(hs_rounds *, int64_t step);

/* Lands what swaps have brought, and once a period asks a neighbour for one, in which case it sets
 * `has_asked`. It never waits: while a swap is under way it does nothing. */
hearsay_status hs_take_part_in_swaps(hs_rounds *, int64_t step, double lr, bool *has_asked);

/* Ends this rank's swaps and lands them, until hs_launch_round. It does nothing for other rules.
 */
hearsay_status hs_settle_swaps(hs_rounds *);

/* The same with all ranks at once, so that each swap is before that moment at both of its ends, or
 * after it at both. Those that come early go on serving meanwhile. */
hearsay_status hs_settle_swaps_together(hs_rounds *);
