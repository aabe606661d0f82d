/* The interface of a kind of round, and what the kinds share. Private to this folder.
 *
 * A kind decides when rounds run and on which memory. It leaves what travels to the payload. To add
 * one, write a file with its table, and list it in hs_round_kind and in rounds.c.
 */
#pragma once

#include "runtime/rounds/payload.h"

/* A NULL entry means that the kind has nothing to do there, unless its comment says otherwise. */
typedef struct hs_round_interface {
    bool mixes_model;   /* if not, a rank that takes no more steps falls behind for good */
    bool works_on_copy; /* of x, to which the result is applied later */

    /* Allocates the kind's own vectors. */
    void (*open)(hs_rounds *);

    /* The first half-step after this one at which `run` has work, or INT64_MAX. */
    int64_t (*next)(const hs_rounds *, int64_t half_step);
    /* Whether that work only applies an earlier round. */
    bool (*only_applies)(const hs_rounds *, int64_t half_step);

    /* The work of the even half-step in `call`. It sets `is_unsent` to leave a round for `launch`.
     * The odd half-steps, which average gradients, are handled by gradients.c for every kind. */
    hearsay_status (*run)(hs_rounds *);
    /* Starts the transfer behind training. NULL is for one collective on the round's stream. */
    hearsay_status (*launch)(hs_rounds *);
    /* As hs_rounds_wait. NULL waits for the round's stream. */
    hearsay_status (*wait)(hs_rounds *, bool is_final);

    /* After a loss has dropped the round in flight. No rank is beyond `half_step`. */
    void (*repair)(hs_rounds *, int64_t half_step);

    /* For a round that never ends. See the functions of the same names in rounds.h. */
    hearsay_status (*settle)(hs_rounds *);
    bool (*needs_poll)(const hs_rounds *, int64_t step);
    hearsay_status (*poll)(hs_rounds *, int64_t step, double lr, bool *has_begun);
} hs_round_interface;

extern const hs_round_interface hs_round_gradients, hs_round_blocking, hs_round_background,
    hs_round_overlapped, hs_round_async;

/* ---- rounds.c ---- */

/* The round of `call`, on the buffers that this rank carries. */
hearsay_status hs_rounds_run_own(hs_rounds *);

/* The `next` of a kind that follows the experiment's schedule. */
int64_t hs_rounds_next_scheduled(const hs_rounds *, int64_t half_step);

/* Selects the round that the schedule begins at `call`. The statistics are averaged once a period,
 * with its last fragment. */
hearsay_status hs_rounds_begin_scheduled(hs_rounds *);

/* Flattening and unflattening, counted as time spent mixing. */
void hs_rounds_flatten(hs_rounds *, const hs_flat_buffer *);
hearsay_status hs_rounds_unflatten(hs_rounds *, const hs_flat_buffer *);

/* ---- repair.c ---- */

/* Gives all ranks the shared state of the replica `source`, and has the algorithm repair the rest.
 */
hearsay_status hs_repair_reset_state(hs_rounds *, int source);

/* ---- gradients.c ---- */

hearsay_status hs_gradients_average(hs_rounds *);

/* Lets the rest of an early mean go, and waits for it. */
hearsay_status hs_gradients_complete_early(hs_rounds *);

/* ---- loss_scale.c. Without a loss scale, these add nothing ---- */

/* hs_payload_run, for the gradients. */
hearsay_status hs_loss_scale_run_payload(hs_rounds *);

/* hs_dense_encode and hs_dense_decode, for the gradients. */
void hs_loss_scale_encode(const hs_rounds *, hs_range);
void hs_loss_scale_decode(const hs_rounds *, hs_range);

/* Follows a mean of the gradients. If that has overflowed anywhere, it undoes the mean's changes to
 * Hearsay's state, and makes every rank's gradients NaN. */
hearsay_status hs_loss_scale_conclude(hs_rounds *);

/* ---- weighted_mean.c. Unless the experiment is weighted, these add nothing ---- */

/* Call it once the payload is open. A lack of memory shows in the arena's status. */
void hs_weights_open(hs_rounds *);

/* These agree with the other ranks on this rank's multiplier, and wait for it. */
hearsay_status hs_weights_find_for_round(hs_rounds *, int64_t fragment);
hearsay_status hs_weights_find_for_gradients(hs_rounds *);

/* Returns a collective that finds the gradients' multiplier, and goes on to their mean. */
hs_collective hs_weights_find_before(hs_rounds *, hs_collective mean);

/* hs_loss_scale_run_payload, on gradients that are weighted first unless the payload does that. */
hearsay_status hs_weights_run_on_gradients(hs_rounds *);

/* A round that is complete has used up its sum of weights. One that broke leaves the sum for its
 * repetition or for the next round, like the progress that the sum stands for. */
void hs_weights_end_half_step(hs_weights *, bool is_complete);

/* ---- overlapped.c, for each kind that works on a copy ---- */

void hs_overlapped_open(hs_rounds *);

/* Applies the copy's round to x, or copies x for the round at hand, or does both in one pass. */
hearsay_status hs_overlapped_exchange_copy(hs_rounds *, bool applies, bool copies);

/* ---- model_sync.c: collectives on the program's tensors, with no algorithm or compression ----
 * A rank that is `absent` takes the mean and adds nothing to it.
 */

hearsay_status hs_sync_reserve(hs_rounds *);
hearsay_status hs_sync_broadcast_model(hs_rounds *);
hearsay_status hs_sync_average_parameters(hs_rounds *, bool absent);

/* Over all ranks; or if not `among_all`, over those that the algorithm mixes with. */
hearsay_status hs_sync_average_statistics(hs_rounds *, bool among_all, bool absent);

/* ---- hierarchical.c ---- */

/* hs_rounds_run, for a replica of several ranks. */
hearsay_status hs_hierarchical_run(hs_rounds *);

/* Whether the even half-step of `call` changes each rank's slice of the parameters by itself. */
bool hs_hierarchical_mixes_slices(const hs_rounds *);

/* Gives every rank of the replica the others' slices of the parameters, and unflattens them. */
hearsay_status hs_hierarchical_gather_model(hs_rounds *);

/* Ends a gather of the model, and returns its status. It unflattens even if a loss has broken the
 * gather, since the algorithm's state has had this rank's round and so its slice must have it too.
 */
hearsay_status hs_hierarchical_unflatten_model(hs_rounds *, hearsay_status gathered);

/* ---- external.c ---- */

/* hs_rounds_run, for a replica whose gradients the program averages. */
hearsay_status hs_external_run(hs_rounds *);

/* Whether the next round compares the replica's ranks, for which it reads their data unmixed. */
bool hs_external_samples_next(const hs_rounds *);
