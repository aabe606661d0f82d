/* Ordering gives matched collectives an order that all their members share, so that each rank can
 * run them one at a time, whatever their groups. Only the members take part.
 *
 * This is Skeen's algorithm. Each member proposes a stamp from a clock of its own, and the greatest
 * proposal is the collective's stamp. A rank runs collectives in the order of their stamps. It can
 * tell that a stamp is the next one when all its undecided collectives have greater proposals of
 * its own, because its clock has passed every stamp that it knows. Proposals are made only once a
 * collective is matched, so a decision never waits for a program.
 *
 * A proposal also names the collective that the member matched next, if the two can be fused. They
 * are fused if all members name the same one. A batch has the stamp of its last collective.
 *
 * The state lasts for one epoch. */
#pragma once

#include "runtime/collectives/request.h"

/* All-reduces of up to HS_SMALL_BYTES are fused into batches of up to HS_FUSED_BYTES. */
enum { HS_SMALL_BYTES = 64 << 10, HS_FUSED_BYTES = 1 << 20 };

typedef struct {
    hs_control_stream *control_stream;
    uint64_t clock;
    TAILQ_HEAD(hs_request_list, hearsay_request)
    undecided;                      /* in the order of this rank's proposals */
    struct hs_request_list decided; /* the last request of each batch, in the order of the stamps */
    hearsay_request *held; /* its proposal waits, in case the next match can be fused with it */
} hs_ordering;

/* The ordering must not move afterwards. */
void hs_ordering_open(hs_ordering *, hs_control_stream *);

/* Takes a request that has just been matched. */
hearsay_status hs_ordering_add(hs_ordering *, hearsay_request *);

/* Sends the proposal that is held. Call it when no more matches are at hand. */
hearsay_status hs_ordering_flush(hs_ordering *);

/* Whether the neighbour may send a proposal for this request now, which may be before the match. */
bool hs_ordering_expects(const hearsay_request *, int neighbour);
hearsay_status hs_ordering_read(hs_ordering *, hearsay_request *, int neighbour,
                                const hs_protocol_proposal *);

/* Removes the next batch and returns its first request, or NULL if that is not known yet. The
 * batch is linked by `next` for as long as `is_fused` is set. */
hearsay_request *hs_ordering_next(hs_ordering *);
