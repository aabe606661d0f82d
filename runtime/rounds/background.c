/* A background round sends the algorithm's state behind the next period of training.
 *
 * Only the algorithm's `send` touches the model, and it runs on the caller's thread. The transfer
 * and the `merge` touch only the state, and the next round waits for them. So timing cannot change
 * a result.
 */
#include "runtime/rounds/round_kind.h"

static hearsay_status run(hs_rounds *r)
{
    HS_TRY(hs_rounds_complete(r));
    HS_TRY(hs_rounds_begin_scheduled(r));
    hs_rounds_flatten(r, r->x);
    hs_payload_begin_span(r, "send");
    hs_algorithm_send(&r->algorithm, r->algorithm.sent.fragment);
    hs_payload_end_span(r, &r->mixing_seconds);
    r->is_unsent = true;
    return hs_rounds_unflatten(r, r->x);
}

const hs_round_interface hs_round_background = {
    .mixes_model = true, .next = hs_rounds_next_scheduled, .run = run};
