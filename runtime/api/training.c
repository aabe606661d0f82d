/* The calls of the training loop, from hearsay_start on. Its end is in ending.c. */
#include "base/thread.h"
#include "runtime/lifecycle/session.h"
#include "runtime/rounds/hierarchical.h"
#include "runtime/rounds/overlap.h"
#include "runtime/telemetry/gradient_dump.h"

#include <fenv.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

/* ---- What every call that communicates shares ---- */

hearsay_status hs_session_annotate_error(const hearsay_session *h, hearsay_status status)
{
    if (status == HEARSAY_ERROR_PEER && h->phase != HS_ADDING)
        hs_set_error("%s; this rank had done %" PRId64 " steps and was at round %" PRId64,
                     hearsay_last_error(), h->half_step / 2, h->metrics.rounds + 1);
    return status;
}

void hs_session_trace_return(hearsay_session *h)
{
    if (!h->timeline)
        return;
    hs_timeline_end_all(h->timeline, HS_PROGRAM_TRACK);
    hs_timeline_write(h->timeline);
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK,
                      h->phase == HS_EVALUATING ? "evaluate" : "compute");
}

static hearsay_status recover(hearsay_session *h)
{
    hs_timeline_end_all(h->timeline, HS_PROGRAM_TRACK); /* of the work that broke */
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK, "recover");
    hearsay_status status = hs_recovery_run(h);
    hs_timeline_end_all(h->timeline, HS_PROGRAM_TRACK);
    return status;
}

hearsay_status hs_session_with_recovery(hearsay_session *h,
                                        hearsay_status (*work)(hearsay_session *, void *),
                                        void *detail)
{
    HS_TRY(hs_session_check_process(h));
    hs_timeline_end_all(h->timeline, HS_PROGRAM_TRACK);
    hs_timeline_label(h->timeline, h->half_step / 2, h->metrics.rounds);
    fenv_t host;
    fegetenv(&host);
    fesetenv(FE_DFL_ENV);
    hearsay_status status = hs_engine_status(h->engine);
    if (status == HEARSAY_OK)
        status = work(h, detail);
    while (status == HS_RECONFIGURED) {
        status = recover(h);
        if (status == HEARSAY_OK)
            status = work(h, detail);
    }
    if (status < 0) {
        hs_engine_fail(h->engine, status);
        if (h->duty == HS_TO_EVALUATE)
            hs_restore_own_model(&h->rounds);
        hs_arena_wait(&h->model.arena); /* so that nothing writes to the tensors any more */
        status = hs_engine_status(h->engine);
    }
    hs_session_trace_return(h);
    fesetenv(&host);
    return hs_session_annotate_error(h, status);
}

/* For hs_session_with_recovery to report the job's failure. */
static hearsay_status do_nothing(hearsay_session *h, void *unused)
{
    return HEARSAY_OK;
}

/* ---- Starting ---- */

static hearsay_status open_output(hearsay_session *h)
{
    bool wanted = h->config.settings[HS_OUTPUT].text != NULL;
    int number = h->launch.rank == 0 ? h->run_number : 0;
    if (wanted && h->launch.rank == 0)
        HS_TRY(hs_output_claim(&h->config, &h->logger, &number));
    int64_t shared = number;
    HS_TRY(hs_barrier_sum(h, &shared, 1));
    h->run_number = (int)shared;
    if (!wanted)
        return HEARSAY_OK;
    if (h->launch.size > 1)
        HS_TRY(hs_consensus_probe_open(&h->sample, &h->config, &h->model, h->half_step / 2));
    hs_run run = {h->run_number, h->launch.rank, h->launch.size, h->model.parameters.count,
                  h->served / 2};
    HS_TRY(hs_metrics_open(&h->metrics, &h->config, &h->network, &h->logger, run,
                           hs_rounds_counters(&h->rounds)));
    hs_timeline_label(h->timeline, h->half_step / 2, h->metrics.rounds);
    return hs_output_attach_timeline(h->timeline, &h->config, &h->network, run);
}

/* Ranks that may run on the same cores share them out. */
static int threads_for(const hearsay_session *h)
{
    const hs_setting *wanted = &h->config.settings[HS_THREADS];
    int cores = hs_own_cores().count, share = cores / h->network.core_sharers;
    return wanted->entry ? (int)fmin(wanted->number, cores) : share > 1 ? share : 1;
}

/* NULL, or what averages gradients. */
static const char *averager(const hs_config *c)
{
    if (c->replica_size > 1)
        return "a replica of several ranks";
    return c->plan.gradient_steps > 0 ? c->settings[HS_NAME].text : NULL;
}

static hearsay_status start(hearsay_session *h, void *unused)
{
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK, "start");
    HS_TRY(hs_gradient_dump_check(&h->config, &h->model));
    HS_TRY(hs_model_lay_out(&h->model, threads_for(h), averager(&h->config) != NULL));
    HS_TRY(hs_rounds_open(&h->rounds, &h->config, h->engine, &h->model, &h->rank_map));
    HS_TRY(hs_writer_open(&h->writer, &h->rounds, &h->logger));
    HS_TRY(hs_consistency_check(h));
    HS_TRY(hs_rounds_connect(&h->rounds, &h->config.graph));
    HS_TRY(hs_resume(h));
    if (h->writer.resumed_from < 0) {
        HS_TRY(hs_share_model(&h->rounds));
        hs_rule_start(&h->rounds.rule, h->rounds.x->flat);
    }
    HS_TRY(hs_rounds_take_up(&h->rounds, h->served / 2, h->half_step / 2, h->lr));
    HS_TRY(hs_arena_wait(&h->model.arena));
    HS_TRY(open_output(h));
    HS_TRY(hs_launch_round(&h->rounds));
    hs_position_find_next_event(h);
    h->phase = HS_TRAINING;
    hs_engine_publish_step(h->engine, h->half_step / 2);
    hs_engine_tolerate_faults(h->engine, true);
    return HEARSAY_OK;
}

hearsay_status hearsay_start(hearsay_session *h)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_ADDING));
    if (h->model.count == 0)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s was called before hearsay_add_tensor", __func__);
    bool gradients = false, parameters = false;
    for (const hearsay_tensor *t = h->model.tensors; t < h->model.tensors + h->model.count; t++) {
        gradients |= t->grad != NULL;
        parameters |= t->kind == HEARSAY_PARAMETER && t->count > 0;
    }
    if (averager(&h->config) && parameters && !gradients)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "%s averages gradients here, but no tensor has one: set `grad`",
                       averager(&h->config));
    return hs_session_with_recovery(h, start, NULL);
}

/* ---- Steps ---- */

int64_t hs_next_exchange(const hearsay_session *h, int64_t half_step)
{
    int64_t round = hs_next_round(&h->rounds, half_step),
            own = hs_next_replica_tick(&h->config, half_step);
    return own < round ? own : round;
}

void hs_position_find_next_event(hearsay_session *h)
{
    int64_t every = h->config.every, round = hs_next_round(&h->rounds, h->served);
    int64_t save = every > 0 ? 2 * (h->served / 2 / every + 1) * every : INT64_MAX;
    h->next_event = save < round ? save : round;
}

/* A tick with no round to begin may land one, or have a replica's work. */
static hearsay_status play_tick(hearsay_session *h, int64_t half_step, bool has_round,
                                bool finished)
{
    bool begins = has_round && !hs_only_lands(&h->rounds, half_step);
    bool is_idle = !has_round && h->config.replica_size == 1;
    hs_timeline_label(h->timeline, (half_step + 1) / 2, h->metrics.rounds + begins);
    hs_timeline *shown = is_idle ? NULL : h->timeline;
    hs_timeline_begin(shown, HS_PROGRAM_TRACK, begins ? "round" : has_round ? "land" : "replica");
    HS_TRY(hs_play_tick(&h->rounds, half_step, h->lr, has_round, finished));
    hs_timeline_end(shown, HS_PROGRAM_TRACK);
    if (begins)
        hs_metrics_round(&h->metrics, (half_step + 1) / 2, hs_rounds_counters(&h->rounds));
    return HEARSAY_OK;
}

static hearsay_status play_event(hearsay_session *h, bool finished, int64_t barriers)
{
    int64_t half_step = h->next_event, every = h->config.every;
    bool has_round = half_step == hs_next_round(&h->rounds, h->served);
    if (!finished)
        hs_engine_announce(h->engine, (hs_peer_position){barriers, half_step});
    HS_TRY(play_tick(h, half_step, has_round, finished));
    h->served = half_step;
    hs_position_find_next_event(h);
    if (every > 0 && half_step % (2 * every) == 0)
        HS_TRY(hs_begin_save(h, (hs_occasion){half_step / 2, barriers, "periodic"},
                             (finished ? h->half_step : half_step) / 2));
    return hs_launch_round(&h->rounds);
}

hearsay_status hs_serve_until(hearsay_session *h, int64_t half_step, int64_t barriers)
{
    while (h->next_event <= half_step) {
        HS_TRY(play_event(h, true, barriers));
        hs_timeline_write(h->timeline);
    }
    return HEARSAY_OK;
}

static bool is_replica_tick(const hearsay_session *h, int64_t half_step)
{
    return hs_next_replica_tick(&h->config, half_step - 1) == half_step;
}

/* A recovery may have moved the event on. */
static hearsay_status play_if_due(hearsay_session *h, void *detail)
{
    int64_t half_step = *(int64_t *)detail;
    if (half_step == h->next_event)
        return play_event(h, false, h->barriers);
    if (!is_replica_tick(h, half_step))
        return HEARSAY_OK;
    hs_engine_announce(h->engine, (hs_peer_position){h->barriers, half_step});
    h->served = half_step > h->served ? half_step : h->served;
    return play_tick(h, half_step, false, false);
}

static hearsay_status take_part_in_swaps(hearsay_session *h, void *half_step)
{
    int64_t step = *(int64_t *)half_step / 2;
    bool has_asked;
    hs_timeline_label(h->timeline, step, h->metrics.rounds + (step >= h->rounds.next_ask));
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK, "land");
    HS_TRY(hs_take_part_in_swaps(&h->rounds, step, h->lr, &has_asked));
    if (has_asked)
        hs_metrics_round(&h->metrics, step, hs_rounds_counters(&h->rounds));
    return HEARSAY_OK;
}

static hearsay_status advance_to(hearsay_session *h, int64_t half_step)
{
    if (half_step == h->next_event || is_replica_tick(h, half_step) ||
        hs_engine_status(h->engine) < 0)
        HS_TRY(hs_session_with_recovery(h, play_if_due, &half_step));
    h->half_step = half_step;
    return HEARSAY_OK;
}

static hearsay_status dump(hearsay_session *h, void *unused)
{
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK, "dump");
    return hs_gradient_dump_write(&h->config, &h->model,
                                  hs_output_folder(&h->config, h->run_number).text,
                                  h->half_step / 2 + 1, &h->logger);
}

static bool dumps_this_step(const hearsay_session *h)
{
    return h->config.dump_every > 0 && h->half_step / 2 % h->config.dump_every == 0;
}

hearsay_status hs_check_backward_is_over(const hearsay_session *h, const char *call)
{
    if (h->half_step >= 2 * h->ready_at - 1)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_USAGE,
                   "%s was called between hearsay_gradient_ready and hearsay_after_backward", call);
}

/* It never waits, so a loss is left for hearsay_after_backward, which begins the mean again. */
static hearsay_status let_go(hearsay_session *h, size_t member, int64_t step)
{
    hearsay_status status = hs_engine_status(h->engine);
    if (status == HEARSAY_OK && h->ready_at < step && !dumps_this_step(h)) {
        bool has_round = h->next_event == h->half_step + 1;
        hs_timeline_label(h->timeline, step, h->metrics.rounds + has_round);
        status = hs_send_gradients_early(&h->rounds, step, has_round);
    }
    h->ready_at = step;
    if (status == HEARSAY_OK && h->rounds.backward.step == step)
        status = hs_backward_mark(&h->rounds.backward, member);
    if (status == HEARSAY_OK || status == HS_RECONFIGURED)
        return HEARSAY_OK;
    hs_engine_fail(h->engine, status);
    return hs_session_with_recovery(h, do_nothing, NULL);
}

hearsay_status hearsay_gradient_ready(hearsay_session *h, const char *name)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_TRAINING | HS_STOPPED));
    hs_model_entry *record;
    HS_TRY(hs_model_find(&h->model, __func__, name, &record));
    const hearsay_tensor *t = &h->model.tensors[record->tensor];
    int64_t step = h->half_step / 2 + 1;
    if (h->phase == HS_STOPPED)
        return HEARSAY_STOP;
    if (h->half_step % 2 == 1)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "%s was called between hearsay_after_backward and hearsay_after_update",
                       __func__);
    if (!t->grad || t->count == 0)
        return HEARSAY_OK;
    if (record->ready_at == step)
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "%s was called twice in one step for '%s'. Call it in the last micro-batch "
                       "only, after the tensor's last use",
                       __func__, name);
    if (h->ready_at < step)
        HS_TRY(hs_session_check_process(h));
    record->ready_at = step;
    return let_go(h, record->gradient, step);
}

hearsay_status hearsay_after_backward(hearsay_session *h)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_TRAINING | HS_STOPPED));
    if (h->phase == HS_STOPPED)
        return HEARSAY_STOP;
    if (h->half_step % 2 == 1)
        return hs_fail(
            HEARSAY_ERROR_USAGE,
            "%s was called twice in one step. Call it after the last micro-batch only, and "
            "call hearsay_after_update even in a step whose update you skip",
            __func__);
    if (dumps_this_step(h))
        HS_TRY(hs_session_with_recovery(h, dump, NULL));
    return advance_to(h, h->half_step + 1);
}

static void warn_of_slices(hearsay_session *h)
{
    h->has_warned_of_slices = true;
    if (h->launch.rank == 0)
        hs_log(&h->logger, HS_WARNING,
               "topology.sharded is set, but the program has not called hearsay_slice. So it saves "
               "no memory, and reads gradients that are not the mean");
}

static hearsay_status record_sample(hearsay_session *h, void *unused)
{
    float values[HS_CONSENSUS_PROBE_ENTRIES];
    int64_t step = h->sample.due;
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK, "sample");
    HS_TRY(hs_consensus_probe_take(&h->sample, &h->config, values));
    hs_metrics_sample(&h->metrics, step, values, HS_CONSENSUS_PROBE_ENTRIES);
    return HEARSAY_OK;
}

hearsay_status hearsay_after_update(hearsay_session *h, double lr)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_TRAINING | HS_STOPPED));
    if (h->phase == HS_STOPPED)
        return HEARSAY_STOP;
    if (!isfinite(lr) || lr < 0)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: lr is %g, but it must be finite and at least 0",
                       __func__, lr);
    int64_t half_step = (h->half_step | 1) + 1;
    HS_TRY(hs_check_backward_is_over(h, __func__));
    if (h->next_event < half_step || hs_next_replica_tick(&h->config, h->half_step) < half_step) {
        HS_TRY(hs_session_with_recovery(h, do_nothing, NULL)); /* the job's failure comes first */
        return hs_fail(HEARSAY_ERROR_USAGE,
                       "%s was called without hearsay_after_backward, where %s averages gradients",
                       __func__, averager(&h->config));
    }
    if (h->config.sharded && !h->is_sliced && !h->has_warned_of_slices)
        warn_of_slices(h);
    h->lr = lr;
    bool samples = half_step / 2 == h->sample.due;
    if (samples && !h->config.sharded)
        HS_TRY(hs_session_with_recovery(h, record_sample, NULL));
    bool is_stopping = hs_engine_publish_step(h->engine, half_step / 2);
    if (hs_swaps(&h->config) && hs_swaps_need_caller(&h->rounds, half_step / 2))
        HS_TRY(hs_session_with_recovery(h, take_part_in_swaps, &half_step));
    HS_TRY(advance_to(h, half_step));
    if (samples && h->config.sharded)
        HS_TRY(hs_session_with_recovery(h, record_sample, NULL));
    return is_stopping ? hs_session_with_recovery(h, hs_stop_if_due, NULL) : HEARSAY_OK;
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
        size_t room = hs_min(s->count - s->done, HS_BARRIER_VALUES);
        HS_TRY(
            hs_barrier_enter(h, HS_TO_AVERAGE, s->count, room ? s->values + s->done : NULL, room));
        for (size_t i = 0; i < room; i++)
            s->values[s->done++] = h->barrier.values[i] / (double)h->barrier.callers;
    } while (s->done < s->count);
    return HEARSAY_OK;
}

hearsay_status hearsay_average(hearsay_session *h, double *values, size_t count)
{
    HS_TRY(hs_session_check_call(h, __func__, HS_ANY_PHASE));
    if (count > 0 && !values)
        return hs_fail(HEARSAY_ERROR_USAGE, "%s: the values are NULL", __func__);
    return hs_session_with_recovery(h, average, &(scalars){values, count});
}
