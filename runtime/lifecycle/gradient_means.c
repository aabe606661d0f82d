/* What the ranks must agree on around a mean of the gradients: the loss scale, and a repetition of
 * the mean. Both go through the barrier, which costs nothing in other steps, finds a rank that does
 * otherwise at once, and brings in the ranks that have finished. Where only the ranks of a replica
 * average, their intents (runtime/rounds/replica.h) do the same. */
#include "runtime/lifecycle/session.h"

#include <inttypes.h>
#include <string.h>

hearsay_status hs_agree_on_loss_scale(hearsay_session *h, void *unused)
{
    uint64_t bits;
    memcpy(&bits, &h->loss_scale, sizeof bits);
    HS_TRY(hs_barrier_enter_with(h, HS_TO_SCALE, bits, NULL, 0));
    h->agreed_loss_scale = h->loss_scale;
    return HEARSAY_OK;
}

static hearsay_status repeat(hearsay_session *h, int64_t half_step, bool has_round, bool finished)
{
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK, has_round ? "round" : "replica");
    hs_round_call call = {half_step, h->position.lr, has_round, finished, .is_repeated = true};
    HS_TRY(hs_rounds_run(&h->rounds, call));
    hs_timeline_end(h->timeline, HS_PROGRAM_TRACK);
    return HEARSAY_OK;
}

static hearsay_status contribute(hearsay_session *h)
{
    hs_barrier_call latest = h->barrier.last.latest;
    if (latest.half_step > h->position.called)
        return hs_fail(
            HEARSAY_ERROR_MISMATCH,
            "the ranks disagree: rank %d called hearsay_average_gradients in step %" PRId64
            ", but rank %d did not",
            h->launch.rank, latest.half_step / 2, latest.rank);
    return repeat(h, h->position.called, true, false);
}

static hearsay_status serve(hearsay_session *h)
{
    return repeat(h, h->barrier.last.first.half_step, true, true);
}

hearsay_status hs_repeat_gradient_mean(hearsay_session *h, void *unused)
{
    if (!hs_rounds_average_all_at(&h->rounds, h->position.called))
        return repeat(h, h->position.called, false, false);
    if (h->barrier.action == HS_NO_REASON)
        HS_TRY(hs_barrier_enter(h, HS_TO_REPEAT));
    h->barrier.action = HS_TO_REPEAT;
    return hs_barrier_do_action(h, contribute);
}

hearsay_status hs_serve_gradient_mean(hearsay_session *h)
{
    return hs_barrier_do_action(h, serve);
}
