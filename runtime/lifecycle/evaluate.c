/* Evaluation: all ranks hold the mean model for a while, and then go on from their own models. */
#include "runtime/lifecycle/session.h"

hearsay_status hs_evaluate_take_mean(hearsay_session *h)
{
    bool is_behind = hs_session_steps_done(h) < h->barrier.last.latest.half_step / 2;
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK, "mean model");
    HS_TRY(hs_rounds_take_mean_model(&h->rounds, is_behind));
    hs_timeline_end(h->timeline, HS_PROGRAM_TRACK);
    return HEARSAY_OK;
}

/* The first call undoes an attempt that a loss cut short. */
static hearsay_status put_mean_in_place(hearsay_session *h)
{
    HS_TRY(hs_rounds_restore_own_model(&h->rounds));
    HS_TRY(hs_rounds_save_own_model(&h->rounds));
    HS_TRY(hs_evaluate_take_mean(h));
    return hs_rounds_launch(&h->rounds);
}

hearsay_status hs_evaluate(hearsay_session *h, void *unused)
{
    if (h->barrier.action == HS_NO_REASON)
        HS_TRY(hs_barrier_enter(h, HS_TO_EVALUATE));
    h->barrier.action = HS_TO_EVALUATE;
    return hs_barrier_do_action(h, put_mean_in_place);
}
