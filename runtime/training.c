/* The calls of the training loop, from hearsay_start on. Its end is in ending.c. */
#include "base/thread.h"
#include "runtime/dump.h"
#include "runtime/rounds/overlap.h"
#include "runtime/session.h"

#include <fenv.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

/* ---- What every call that communicates shares ---- */

hearsay_status hs_locate(const hearsay_session *h, hearsay_status status)
{
    if (status == HEARSAY_ERROR_PEER && h->phase != HS_ADDING)
        hs_set_error("%s; this rank had done %" PRId64 " steps and was at round %" PRId64,
                     hearsay_last_error(), h->tick / 2, h->metrics.rounds + 1);
    return status;
}

hearsay_status hs_communicate(hearsay_session *h, hearsay_status (*work)(hearsay_session *, void *),
                              void *detail)
{
    HS_TRY(hs_check_process(h));
    fenv_t host;
    fegetenv(&host);
    fesetenv(FE_DFL_ENV);
    hearsay_status status = hs_engine_status(h->engine);
    if (status == HEARSAY_OK)
        status = work(h, detail);
    while (status == HS_REGROUPED) {
        status = hs_recover(h);
        if (status == HEARSAY_OK)
            status = work(h, detail);
    }
    if (status < 0) {
        hs_engine_fail(h->engine, status);
        if (h->duty == HS_TO_EVALUATE)
            hs_restore_own_model(&h->rounds);
        hs_store_wait(&h->model.store); /* so that nothing writes to the tensors any more */
        status = hs_engine_status(h->engine);
    }
    fesetenv(&host);
    return hs_locate(h, status);
}

/* ---- Starting ---- */

static hearsay_status open_output(hearsay_session *h)
{
    bool wanted = h->config.settings[HS_OUTPUT].text != NULL;
    int number = h->launch.rank == 0 ? h->run_number : 0;
    if (wanted && h->launch.rank == 0)
        HS_TRY(hs_claim_output(&h->config, &h->logger, &number));
    int64_t shared = number;
    HS_TRY(hs_add_up(h, &shared, 1));
    h->run_number = (int)shared;
    if (!wanted)
        return HEARSAY_OK;
    hs_run run = {h->run_number, h->launch.rank, h->launch.size, h->model.parameters.count,
                  h->served / 2};
    return hs_metrics_open(&h->metrics, &h->config, &h->network, &h->logger, run,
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
    HS_TRY(hs_check_dump(&h->config, &h->model));
    HS_TRY(hs_model_lay_out(&h->model, threads_for(h), h->config.plan.gradient_steps > 0));
    HS_TRY(hs_rounds_open(&h->rounds, &h->config, h->engine, &h->model, &h->roster));
    HS_TRY(hs_saver_open(&h->saver, &h->rounds, &h->logger));
    HS_TRY(hs_agree(h));
    HS_TRY(hs_rounds_connect(&h->rounds, &h->config.graph));
    HS_TRY(hs_resume(h));
    if (h->saver.resumed_from < 0) {
        HS_TRY(hs_share_model(&h->rounds));
        hs_rule_start(&h->rounds.rule, h->model.parameters.flat);
    }
    HS_TRY(hs_rounds_take_up(&h->rounds, h->served / 2, h->tick / 2, h->lr));
    HS_TRY(hs_store_wait(&h->model.store));
    HS_TRY(open_output(h));
    HS_TRY(hs_launch_round(&h->rounds));
    hs_schedule(h);
    h->phase = HS_TRAINING;
    hs_engine_pass(h->engine, h->tick / 2);
    hs_engine_go_on(h->engine, true);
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

void hs_schedule(hearsay_session *h)
{
    int64_t every = h->config.every, round = hs_next_round(&h->rounds, h->served);
    int64_t save = every > 0 ? 2 * (h->served / 2 / every + 1) * every : INT64_MAX;
    h->next_event = save < round ? save : round;
}

static hearsay_status play_event(hearsay_session *h, bool finished, int64_t meetings)
{
    int64_t tick = h->next_event, every = h->config.every;
    bool has_round = tick == hs_next_round(&h->rounds, h->served);
    if (!finished)
        hs_engine_reach(h->engine, (hs_position){meetings, tick});
    if (has_round)
        HS_TRY(hs_run_round(&h->rounds, tick, h->lr, finished));
    h->served = tick;
    hs_schedule(h);
    if (has_round && !hs_only_lands(&h->rounds, tick))
        hs_record_round(&h->metrics, (tick + 1) / 2, hs_rounds_costs(&h->rounds));
    if (every > 0 && tick % (2 * every) == 0)
        HS_TRY(hs_begin_save(h, (hs_occasion){tick / 2, meetings, "periodic"},
                             (finished ? h->tick : tick) / 2));
    return hs_launch_round(&h->rounds);
}

hearsay_status hs_serve_until(hearsay_session *h, int64_t tick, int64_t meetings)
{
    while (h->next_event <= tick)
        HS_TRY(play_event(h, true, meetings));
    return HEARSAY_OK;
}

/* A recovery may have moved the event on. */
static hearsay_status play_if_due(hearsay_session *h, void *tick)
{
    return *(int64_t *)tick == h->next_event ? play_event(h, false, h->meetings) : HEARSAY_OK;
}

static hearsay_status take_part_in_swaps(hearsay_session *h, void *tick)
{
    int64_t step = *(int64_t *)tick / 2;
    bool has_asked;
    HS_TRY(hs_take_part_in_swaps(&h->rounds, step, h->lr, &has_asked));
    if (has_asked)
        hs_record_round(&h->metrics, step, hs_rounds_costs(&h->rounds));
    return HEARSAY_OK;
}

static hearsay_status advance_to(hearsay_session *h, int64_t tick)
{
    if (tick == h->next_event || hs_engine_status(h->engine) < 0)
        HS_TRY(hs_communicate(h, play_if_due, &tick));
    h->tick = tick;
    return HEARSAY_OK;
}

static hearsay_status dump(hearsay_session *h, void *unused)
{
    return hs_dump_gradients(&h->config, &h->model,
                             hs_output_folder(&h->config, h->run_number).text, h->tick / 2 + 1,
                             &h->logger);
}

hearsay_status hearsay_after_backward(hearsay_session *h)
{
    HS_TRY(hs_check_call(h, __func__, HS_TRAINING | HS_STOPPED));
    if (h->phase == HS_STOPPED)
        return HEARSAY_STOP;
    if (h->tick % 2 == 1)
        return hs_fail(
            HEARSAY_ERROR_USAGE,
            "%s was called twice in one step. Call it after the last micro-batch only, and "
            "call hearsay_after_update even in a step whose update you skip",
            __func__);
    if (h->config.dump_every > 0 && h->tick / 2 % h->config.dump_every == 0)
        HS_TRY(hs_communicate(h, dump, NULL));
    return advance_to(h, h->tick + 1);
}

hearsay_status hearsay_after_update(hearsay_session *h, double lr)
{
    HS_TRY(hs_check_call(h, __func__, HS_TRAINING | HS_STOPPED));
    if (h->phase == HS_STOPPED)
        return HEARSAY_STOP;
    if (!isfinite(lr) || lr < 0)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: lr is %g, but it must be finite and at least 0",
                       __func__, lr);
    int64_t tick = (h->tick | 1) + 1;
    if (h->next_event < tick) {
        HS_TRY(hs_communicate(h, play_if_due, &h->tick)); /* the job's failure comes first */
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "%s was called without hearsay_after_backward, where %s averages gradients",
                       __func__, h->config.settings[HS_NAME].text);
    }
    h->lr = lr;
    bool is_stopping = hs_engine_pass(h->engine, tick / 2);
    if (hs_swaps(&h->config) && hs_swaps_need_caller(&h->rounds, tick / 2))
        HS_TRY(hs_communicate(h, take_part_in_swaps, &tick));
    HS_TRY(advance_to(h, tick));
    return is_stopping ? hs_communicate(h, hs_stop_if_due, NULL) : HEARSAY_OK;
}

/* ---- Scalars ---- */

typedef struct {
    double *values;
    size_t count, done;
} scalars;

static hearsay_status average(hearsay_session *h, void *detail)
{
    scalars *s = detail;
    do {
        size_t room = hs_min(s->count - s->done, HS_MEETING_VALUES);
        HS_TRY(hs_meet(h, HS_TO_AVERAGE, s->count, room ? s->values + s->done : NULL, room));
        for (size_t i = 0; i < room; i++)
            s->values[s->done++] = h->meeting.values[i] / (double)h->meeting.callers;
    } while (s->done < s->count);
    return HEARSAY_OK;
}

hearsay_status hearsay_average(hearsay_session *h, double *values, size_t count)
{
    HS_TRY(hs_check_call(h, __func__, HS_ANY_PHASE));
    if (count > 0 && !values)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: the values are NULL", __func__);
    return hs_communicate(h, average, &(scalars){values, count});
}
