/* Where all ranks act as one: evaluating the mean model, stopping and finishing.
 *
 * Each is a meeting, a duty, and a meeting to confirm it. If a rank is lost on the way, either some
 * rank has seen the confirmation, and so all have done the duty, or all are still here to do it
 * again. Every function here can be entered again after that.
 */
#include "runtime/lifecycle/preemption.h"
#include "runtime/lifecycle/session.h"
#include "runtime/rounds/hierarchical.h"
#include "runtime/rounds/overlap.h"

#include <inttypes.h>

static hearsay_status take_mean(hearsay_session *h)
{
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK, "mean model");
    HS_TRY(hs_take_whole_mean(&h->rounds, h->half_step / 2 < h->barrier.latest.half_step / 2));
    hs_timeline_end(h->timeline, HS_PROGRAM_TRACK);
    return HEARSAY_OK;
}

static hearsay_status put_mean_in_place(hearsay_session *h)
{
    HS_TRY(hs_restore_own_model(&h->rounds));
    HS_TRY(hs_save_own_model(&h->rounds));
    HS_TRY(take_mean(h));
    return hs_launch_round(&h->rounds);
}

static hearsay_status save_to_stop(hearsay_session *h)
{
    HS_TRY(hs_settle_swaps(&h->rounds));
    HS_TRY(hs_begin_save(h, (hs_occasion){h->barrier.latest.half_step / 2, h->barriers, "stop"},
                         h->half_step / 2));
    HS_TRY(hs_rule_complete(&h->rounds.rule));
    return hs_writer_wait(&h->writer);
}

/* The last checkpoint is from before the mean, so a run that resumes from it ends with the same
 * bits, or trains on as if it had never ended. No rank can tell whether a periodic save of this
 * step has been committed, so this one is made regardless. */
static hearsay_status take_final_mean(hearsay_session *h)
{
    int64_t step = h->barrier.latest.half_step / 2;
    HS_TRY(hs_settle_swaps(&h->rounds));
    if (step > 0 && step > h->writer.resumed_from)
        HS_TRY(hs_begin_save(h, (hs_occasion){step, h->barriers, "finish"}, h->half_step / 2));
    HS_TRY(take_mean(h));
    hs_writer_wait(&h->writer);
    return hs_arena_wait(&h->model.arena);
}

static hearsay_status do_duty(hearsay_session *h)
{
    if (!h->duty_is_done)
        HS_TRY(h->duty == HS_TO_EVALUATE ? put_mean_in_place(h)
               : h->duty == HS_TO_STOP   ? save_to_stop(h)
                                         : take_final_mean(h));
    h->duty_is_done = true;
    /* A rank may exit as soon as this returns, so none may still depend on it. */
    HS_TRY(hs_barrier_enter(h, HS_TO_CONFIRM, 0, NULL, 0));
    h->duty = HS_NO_REASON;
    h->duty_is_done = false;
    return HEARSAY_OK;
}

/* ---- Evaluating ---- */

static hearsay_status begin_evaluation(hearsay_session *h, void *unused)
{
    if (h->duty == HS_NO_REASON)
        HS_TRY(hs_barrier_enter(h, HS_TO_EVALUATE, 0, NULL, 0));
    h->duty = HS_TO_EVALUATE;
    HS_TRY(do_duty(h));
    h->phase = HS_EVALUATING;
    return HEARSAY_OK;
}

hearsay_status hearsay_begin_evaluation(hearsay_session *h)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_TRAINING));
    HS_TRY(hs_check_backward_is_over(h, __func__));
    return hs_session_with_recovery(h, begin_evaluation, NULL);
}

/* The rank gets its own model back even if the job has failed meanwhile. */
hearsay_status hearsay_end_evaluation(hearsay_session *h)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_EVALUATING));
    hearsay_status status = hs_restore_own_model(&h->rounds);
    h->phase = HS_TRAINING;
    hs_session_trace_return(h);
    status = status < 0 ? hs_engine_fail(h->engine, status) : hs_engine_status(h->engine);
    return status == HS_RECONFIGURED ? HEARSAY_OK : hs_session_annotate_error(h, status);
}

/* ---- Stopping and finishing ---- */

/* From here on ranks leave as they like, which is no loss to go on from. */
static hearsay_status end(hearsay_session *h, hs_phase phase)
{
    hs_engine_tolerate_faults(h->engine, false);
    h->phase = phase;
    if (phase == HS_FINISHED)
        hs_metrics_finish(&h->metrics, h->half_step / 2, hs_rounds_counters(&h->rounds));
    const char *outcome = phase == HS_FINISHED  ? "finished"
                          : h->writer.directory ? "stopped"
                                                : "abandoned";
    if (h->rank_map.dense_rank < 2 && !h->is_simulated) /* in case one of them dies now */
        hs_preemption_write_outcome(outcome, h->launch.size - h->rank_map.count, &h->logger);
    if (h->rank_map.dense_rank == 0 && phase == HS_STOPPED)
        hs_log(&h->logger, HS_INFO, "stopped after step %" PRId64 ", %s",
               h->barrier.latest.half_step / 2,
               h->writer.directory ? "which is saved" : "with no checkpoint.directory to save in");
    return phase == HS_STOPPED ? HEARSAY_STOP : HEARSAY_OK;
}

/* Under swaps a straggler may be any number of steps behind. After this many seconds it stops where
 * it is, or a pre-emption would save nothing. */
static const double LONGEST_CHASE = 3;

hearsay_status hs_stop_if_due(hearsay_session *h, void *unused)
{
    if (h->duty == HS_NO_REASON) {
        int64_t step = 0;
        double seconds = 0;
        if (!h->has_met_already)
            HS_TRY(hs_engine_await_stop(h->engine, &step, &seconds));
        bool gives_up =
            hs_swaps(&h->config) && !h->trains_with_collectives && seconds > LONGEST_CHASE;
        if (h->half_step / 2 < step + h->stop_delay && !gives_up)
            return HEARSAY_OK;
        HS_TRY(hs_barrier_enter(h, HS_TO_STOP, 0, NULL, 0));
        if (h->barrier.callers > 0)
            return HEARSAY_OK;
    }
    h->duty = HS_TO_STOP;
    HS_TRY(do_duty(h));
    return end(h, HS_STOPPED);
}

void hearsay_request_stop(hearsay_session *h)
{
    if (h)
        hs_engine_request_stop(h->engine);
}

/* What the meeting asks of a rank that has come to finish. */
static hs_barrier_reason duty_after(const hs_barrier *m)
{
    if (m->callers == 0)
        return m->stoppers > 0 ? HS_TO_STOP : HS_TO_FINISH;
    return m->first.reason == HS_TO_EVALUATE ? HS_TO_EVALUATE : HS_NO_REASON;
}

static hearsay_status finish(hearsay_session *h, void *unused)
{
    if (h->config.replica_size > 1)
        HS_TRY(hs_replica_finish(&h->rounds.replica, h->half_step / 2));
    for (;;) {
        if (h->duty == HS_NO_REASON) {
            HS_TRY(hs_barrier_enter(h, HS_TO_FINISH, 0, NULL, 0));
            h->duty = duty_after(&h->barrier);
        }
        hs_barrier_reason duty = h->duty;
        if (!h->duty_is_done)
            HS_TRY(hs_serve_until(h, h->barrier.latest.half_step, h->barriers - 1));
        if (duty != HS_NO_REASON)
            HS_TRY(do_duty(h));
        if (duty == HS_TO_STOP || duty == HS_TO_FINISH)
            return end(h, duty == HS_TO_STOP ? HS_STOPPED : HS_FINISHED);
        HS_TRY(hs_restore_own_model(&h->rounds));
    }
}

hearsay_status hearsay_finish(hearsay_session *h)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_TRAINING | HS_STOPPED));
    if (h->phase == HS_STOPPED)
        return HEARSAY_STOP;
    HS_TRY(hs_check_backward_is_over(h, __func__));
    if (h->config.replica_size > 1 && h->half_step % 2 == 1)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "%s was called before hearsay_after_update, which the replica awaits",
                       __func__);
    return hs_session_with_recovery(h, finish, NULL);
}
