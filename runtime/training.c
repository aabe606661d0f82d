/* The calls of the training loop, from hearsay_start to hearsay_finish. */
#include "base/thread.h"
#include "runtime/session.h"

#include <fenv.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

/* ---- What every call that communicates shares ---- */

/* Adds to the job's failure where this rank was. */
static hearsay_status locate(const hearsay_session *h, hearsay_status status)
{
    if (status == HEARSAY_ERROR_PEER && h->phase != HS_ADDING)
        hs_set_error("%s; this rank had done %" PRId64 " steps and was at round %" PRId64,
                     hearsay_last_error(), h->tick / 2, h->metrics.rounds + 1);
    return status;
}

hearsay_status hs_communicate(hearsay_session *h, hearsay_status (*work)(hearsay_session *, void *),
                              void *detail)
{
    if (h->process != getpid())
        return hs_fail(HEARSAY_ERROR_USAGE, "a forked child cannot use its parent's session");
    fenv_t host;
    fegetenv(&host);
    fesetenv(FE_DFL_ENV);
    hearsay_status status = hs_engine_status(h->engine);
    if (status == HEARSAY_OK)
        status = work(h, detail);
    if (status < 0) {
        hs_engine_fail(h->engine, status);
        hs_store_wait(&h->model.store); /* so that nothing writes to the tensors any more */
        status = hs_engine_status(h->engine);
    }
    fesetenv(&host);
    return locate(h, status);
}

/* ---- Starting ---- */

static hearsay_status open_output(hearsay_session *h)
{
    bool wanted = h->config.settings[HS_OUTPUT].text != NULL;
    int number = 0;
    if (wanted && h->launch.rank == 0)
        HS_TRY(hs_claim_output(&h->config, &h->logger, &number));
    HS_TRY(hs_meet(h, HS_TO_START, 1, &(double){number}, 1));
    if (!wanted)
        return HEARSAY_OK;
    return hs_metrics_open(&h->metrics, &h->config, &h->network, &h->logger,
                           (int)h->meeting.values[0], h->model.parameters.count,
                           hs_rounds_costs(&h->rounds));
}

/* Ranks that may run on the same cores share them out. */
static int threads_for(const hearsay_session *h)
{
    const hs_setting *wanted = &h->config.settings[HS_THREADS];
    int cores = hs_own_cores().count, share = cores / h->network.core_sharers;
    return wanted->entry ? (int)fmin(wanted->number, cores) : share > 1 ? share : 1;
}

static hearsay_status start(hearsay_session *h, void *unused)
{
    HS_TRY(hs_model_lay_out(&h->model, threads_for(h), h->config.plan.gradient_steps > 0));
    HS_TRY(hs_rounds_open(&h->rounds, &h->config, h->engine, &h->model, h->launch.rank));
    HS_TRY(hs_agree(h));
    HS_TRY(hs_rounds_start(&h->rounds));
    HS_TRY(open_output(h));
    h->next_round = hs_next_round(&h->rounds, 0);
    h->phase = HS_TRAINING;
    return HEARSAY_OK;
}

hearsay_status hearsay_start(hearsay_session *h)
{
    HS_TRY(hs_check_call(h, __func__, HS_ADDING));
    if (h->model.count == 0)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s was called before hearsay_add_tensor", __func__);
    bool gradients = false, parameters = false;
    for (const hearsay_tensor *t = h->model.tensors; t < h->model.tensors + h->model.count; t++) {
        gradients |= t->grad != NULL;
        parameters |= t->kind == HEARSAY_PARAMETER && t->count > 0;
    }
    if (h->config.plan.gradient_steps > 0 && parameters && !gradients)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "%s averages gradients here, but no tensor has one: set `grad`",
                       h->config.settings[HS_NAME].text);
    return hs_communicate(h, start, NULL);
}

/* ---- Steps ---- */

hearsay_status hs_play_round(hearsay_session *h, bool finished)
{
    int64_t tick = h->next_round;
    if (!finished)
        hs_engine_reach(h->engine, (hs_position){h->meetings, tick, h->launch.rank});
    HS_TRY(hs_run_round(&h->rounds, tick, h->lr, finished));
    h->served = tick;
    h->next_round = hs_next_round(&h->rounds, tick);
    if (!hs_only_lands(&h->rounds, tick))
        hs_record_round(&h->metrics, (tick + 1) / 2, hs_rounds_costs(&h->rounds));
    return HEARSAY_OK;
}

static hearsay_status play_own_round(hearsay_session *h, void *unused)
{
    return hs_play_round(h, false);
}

static hearsay_status advance_to(hearsay_session *h, int64_t tick)
{
    HS_TRY(tick == h->next_round ? hs_communicate(h, play_own_round, NULL)
                                 : locate(h, hs_engine_status(h->engine)));
    h->tick = tick;
    return HEARSAY_OK;
}

hearsay_status hearsay_after_backward(hearsay_session *h)
{
    HS_TRY(hs_check_call(h, __func__, HS_TRAINING));
    if (h->tick % 2 == 1)
        return hs_fail(
            HEARSAY_ERROR_USAGE,
            "%s was called twice in one step. Call it after the last micro-batch only, and "
            "call hearsay_after_update even in a step whose update you skip",
            __func__);
    return advance_to(h, h->tick + 1);
}

hearsay_status hearsay_after_update(hearsay_session *h, double lr)
{
    HS_TRY(hs_check_call(h, __func__, HS_TRAINING));
    if (!isfinite(lr) || lr < 0)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: lr is %g, but it must be finite and at least 0",
                       __func__, lr);
    int64_t tick = (h->tick | 1) + 1;
    if (h->next_round < tick) {
        HS_TRY(locate(h, hs_engine_status(h->engine)));
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "%s was called without hearsay_after_backward, where %s averages gradients",
                       __func__, h->config.settings[HS_NAME].text);
    }
    h->lr = lr;
    return advance_to(h, tick);
}

/* ---- Looking at the run ---- */

static bool is_behind(const hearsay_session *h)
{
    return h->tick / 2 < h->meeting.latest.tick / 2;
}

static hearsay_status put_mean_in_place(hearsay_session *h)
{
    HS_TRY(hs_save_own_model(&h->rounds));
    hearsay_status status = hs_take_mean_model(&h->rounds, is_behind(h));
    if (status < 0)
        hs_restore_own_model(&h->rounds);
    return status;
}

static hearsay_status begin_evaluation(hearsay_session *h, void *unused)
{
    HS_TRY(hs_meet(h, HS_TO_EVALUATE, 0, NULL, 0));
    HS_TRY(put_mean_in_place(h));
    h->phase = HS_EVALUATING;
    return HEARSAY_OK;
}

hearsay_status hearsay_begin_evaluation(hearsay_session *h)
{
    HS_TRY(hs_check_call(h, __func__, HS_TRAINING));
    return hs_communicate(h, begin_evaluation, NULL);
}

/* The rank gets its own model back even if the job has failed meanwhile. */
hearsay_status hearsay_end_evaluation(hearsay_session *h)
{
    HS_TRY(hs_check_call(h, __func__, HS_EVALUATING));
    hearsay_status status = hs_restore_own_model(&h->rounds);
    h->phase = HS_TRAINING;
    return locate(h, status < 0 ? hs_engine_fail(h->engine, status) : hs_engine_status(h->engine));
}

typedef struct {
    double *values;
    size_t count;
} scalars;

static hearsay_status average(hearsay_session *h, void *detail)
{
    const scalars *s = detail;
    size_t done = 0;
    do {
        size_t room = hs_min(s->count - done, HS_MEETING_VALUES);
        HS_TRY(hs_meet(h, HS_TO_AVERAGE, s->count, room ? s->values + done : NULL, room));
        for (size_t i = 0; i < room; i++)
            s->values[done++] = h->meeting.values[i] / (double)h->meeting.callers;
    } while (done < s->count);
    return HEARSAY_OK;
}

hearsay_status hearsay_average(hearsay_session *h, double *values, size_t count)
{
    HS_TRY(hs_check_call(h, __func__, HS_ANY_PHASE));
    if (count > 0 && !values)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: the values are NULL", __func__);
    return hs_communicate(h, average, &(scalars){values, count});
}

/* ---- Finishing ---- */

static hearsay_status finish(hearsay_session *h, void *unused)
{
    do {
        HS_TRY(hs_meet(h, HS_TO_FINISH, 0, NULL, 0));
        if (h->meeting.first.errand == HS_TO_EVALUATE) {
            HS_TRY(put_mean_in_place(h));
            HS_TRY(hs_restore_own_model(&h->rounds));
        }
    } while (h->meeting.callers > 0);
    HS_TRY(hs_take_mean_model(&h->rounds, is_behind(h)));
    HS_TRY(hs_store_wait(&h->model.store));
    h->phase = HS_FINISHED;
    /* A rank may exit as soon as this returns, so none may still depend on it. */
    HS_TRY(hs_meet(h, HS_TO_CONFIRM, 0, NULL, 0));
    hs_record_finish(&h->metrics, h->tick / 2, hs_rounds_costs(&h->rounds));
    return HEARSAY_OK;
}

hearsay_status hearsay_finish(hearsay_session *h)
{
    HS_TRY(hs_check_call(h, __func__, HS_TRAINING));
    return hs_communicate(h, finish, NULL);
}
