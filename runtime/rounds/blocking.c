/* A blocking round works on the model in place, and the program waits for it. */
#include "runtime/rounds/round_kind.h"

static hearsay_status run(hs_rounds *r)
{
    HS_TRY(hs_rounds_begin_scheduled(r));
    hs_rounds_flatten(r, r->x);
    HS_TRY(hs_payload_run(r));
    return hs_rounds_unflatten(r, r->x);
}

const hs_round_interface hs_round_blocking = {
    .mixes_model = true, .next = hs_rounds_next_scheduled, .run = run};
