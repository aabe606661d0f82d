/* The interface of a payload: the form in which a round's data travels. Private to this folder.
 *
 * A payload encodes the vector, runs the collectives and decodes the result, and calls the
 * algorithm's `send` and `merge` on the way. The kind of round decides when it does so.
 */
#pragma once

#include "runtime/rounds/rounds.h"

typedef struct hs_payload_interface {
    /* Allocates its buffers. A lack of memory shows in the arena's status. */
    hearsay_status (*open)(hs_rounds *);
    /* Reserves the engine's buffers for any round of the selected fragment. May be NULL. */
    hearsay_status (*reserve)(hs_rounds *);
    /* Encodes and transfers the selected round. If `nonblocking`, it returns once the transfer has
     * started; gradients always block. It sets `is_unmerged` if `merge` has work to do. */
    hearsay_status (*send)(hs_rounds *, bool nonblocking);
    /* Decodes what the transfer brought. NULL if that is done within the transfer. */
    hearsay_status (*merge)(hs_rounds *);
    /* Makes its state alike on all ranks after a loss. May be NULL. */
    hearsay_status (*repair)(hs_rounds *, int source);
    /* Undoes what `send` did to the error feedback, for a round that will not be merged. The model
     * still has that round's progress, which would otherwise count twice. May be NULL. */
    hearsay_status (*take_back)(hs_rounds *);
} hs_payload_interface;

/* Of the model or the algorithm's state; then of the gradients. */
extern const hs_payload_interface hs_payload_dense, hs_payload_edges, hs_payload_messages;
extern const hs_payload_interface hs_payload_gathered;
extern const hs_payload_interface hs_payload_dense_gradients, hs_payload_gradient_messages,
    hs_payload_factors;

/* The collectives of the two dense payloads, for those who start them in their own way. */
hs_collective hs_payload_dense_collective(hs_rounds *);
hs_collective hs_payload_dense_gradients_collective(hs_rounds *);

/* What the two payloads of messages share. */
hearsay_status hs_payload_messages_open(hs_rounds *);
hearsay_status hs_payload_messages_connect(hs_rounds *);

/* ---- payload.c: what all payloads, and the kinds of round, share ---- */

/* Selects the round at hand, for the algorithm and for the compressor. */
void hs_payload_select(hs_rounds *, hs_schedule_entry, double lr);

/* Sends the selected round, waits for it and merges it. */
hearsay_status hs_payload_run(hs_rounds *);

/* Merges the round whose transfer is through, unless that is done, and reports any misuse by the
 * algorithm. */
hearsay_status hs_payload_merge(hs_rounds *);

/* Gives up the round that was sent and is not merged, if there is one. No transfer may be running.
 */
hearsay_status hs_payload_drop(hs_rounds *);

/* Runs or starts a collective on the round's stream, after the scalars if those travel. */
hearsay_status hs_payload_transfer(hs_rounds *, hs_collective, bool nonblocking);

/* The hint for an uncompressed mean that stands beside the payload's rounds, or in for one. Where
 * the rounds need no buffers for all the other ranks, such a mean adds none. */
hs_allreduce_hint hs_payload_hint(const hs_rounds *);

/* Completes the links for the graph as it is now, and reserves what the payload needs. */
hearsay_status hs_payload_connect(hs_rounds *);

/* Reserves a stream for this collective, with as many neighbours as any round may have. */
hearsay_status hs_payload_reserve(hs_rounds *, hs_stream_id, hs_collective);

/* Has checkpoints hold this vector. The format fixes the order of these calls. */
void hs_payload_keep(hs_rounds *, const char *name, float *data, size_t count);

/* Gives a vector error feedback if the experiment has any: a residual, saved under `name`, and the
 * base that the algorithm declared. */
void hs_payload_add_feedback(hs_rounds *, hs_dense *, const char *name, hearsay_base);

/* These bracket the caller's own work on a round. They show it on the timeline, and add its time to
 * `*seconds`. They do not nest. */
void hs_payload_begin_span(hs_rounds *, const char *name);
void hs_payload_end_span(hs_rounds *, double *seconds);
