/* One trial (simulator.h): a small training program that uses the training calls, scalar means and
 * evaluation, run on every rank under a fault schedule. Each rank pulls its model towards a target
 * of its own. The checker watches the steps, and the ranks' outcomes are compared at the end. */
#include "base/random.h"
#include "base/siphash.h"
#include "tools/simulator/checker.h"
#include "tools/simulator/fault_schedule.h"
#include "tools/simulator/footprint.h"
#include "tools/simulator/harness.h"
#include "tools/simulator/health.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    PARAMETERS = 1400,
    ROWS = 35,
    STATISTICS = 5,
    MAX_PERIOD = 4,
    MAX_STEPS = 16 * MAX_PERIOD + 12
};
enum { AVERAGE_EVERY = 7, EVALUATE_EVERY = 11 };
static const double DEADLINE = 300; /* virtual seconds, after which a rank counts as hung */
static const float RATE = 0.05F;

typedef struct {
    hearsay_session *h;
    float x[PARAMETERS + STATISTICS], grad[PARAMETERS], target[PARAMETERS];
    hs_checker_rank checked;
    double learned; /* the change that its own steps made to hs_checker_weighted_sum */
    uint64_t seen[MAX_STEPS + 1]; /* by step: a hash of the means that it was given */

    hearsay_status status; /* this and the following fields record how the rank ended */
    double ended_at;
    int64_t steps_done;
    int alive;
    bool was_stopped_in_step, was_finishing, was_removed, has_reconnected;
    char error[HS_CAUSE_BYTES];
} rank_state;

typedef struct {
    hs_harness harness;
    hs_fault_schedule schedule;
    rank_state *ranks;
    bool *is_healthy; /* by rank: see health.h */
    hs_checker checker;
    int started, finish_sends;
    double began; /* when all ranks had started, or INFINITY */
} trial;

static double elapsed(const trial *t)
{
    return hs_scheduler_now(t->harness.scheduler) - t->began;
}

static uint64_t hash(uint64_t before, const void *data, size_t bytes)
{
    return hs_siphash((uint64_t[]){before, 0}, data, bytes);
}

/* ---- Faults ---- */

/* Strikes the rank between two sends of the last barrier, so that only some ranks may get its last
 * messages. */
static void inject_finish_fault(void *self, int sender)
{
    trial *t = self;
    hs_fault *f = &t->schedule.faults[0];
    if (t->schedule.in_finish == 0 || isfinite(f->at) || sender != f->rank)
        return;
    for (const rank_state *r = t->ranks; r < t->ranks + t->schedule.ranks; r++)
        if (!r->h || r->h->barrier.action != HS_TO_FINISH || !r->h->barrier.action_is_done)
            return;
    if (++t->finish_sends > t->schedule.in_finish * 2 * t->schedule.ranks) {
        f->at = elapsed(t);
        f->until = f->at + t->schedule.in_finish_lasts;
    }
}

static double loss(void *self, int from, int to, bool on_transport, double time)
{
    const trial *t = self;
    hs_fault_set active = hs_fault_schedule_active(&t->schedule, time - t->began);
    return hs_fault_schedule_loss(&t->schedule, active, from, to, on_transport);
}

/* Applies the freezes and the stop request that are due. The other faults are polled for. */
static void inject_due_faults(void *self, bool cancelled)
{
    trial *t = self;
    const hs_fault_schedule *s = &t->schedule;
    double time = cancelled ? -1 : elapsed(t) + 1e-9;
    for (const hs_fault *f = s->faults; f < s->faults + s->fault_count; f++)
        if (f->kind == HS_FAULT_FREEZE && f->at <= time)
            hs_scheduler_freeze(t->harness.scheduler, f->rank, t->began + f->until);
    if (s->stop_rank >= 0 && s->stop_at <= time)
        hearsay_request_stop(t->ranks[s->stop_rank].h);
}

static void begin_faults(trial *t)
{
    t->began = hs_scheduler_now(t->harness.scheduler);
    for (int i = 0; i < t->schedule.fault_count; i++)
        hs_scheduler_call_at(t->harness.scheduler, t->began + t->schedule.faults[i].at,
                             inject_due_faults, t);
    hs_scheduler_call_at(t->harness.scheduler, t->began + t->schedule.stop_at, inject_due_faults,
                         t);
}

static bool has_fault(const trial *t, int rank, hs_fault_kind kind)
{
    const hs_fault_schedule *s = &t->schedule;
    for (const hs_fault *f = s->faults; f < s->faults + s->fault_count; f++)
        if (f->kind == kind && f->rank == rank && f->at <= elapsed(t))
            return true;
    return false;
}

/* A host tells of an exit in every second trial. In the others it has gone down with its rank. */
static bool has_exited(void *self, int rank)
{
    const trial *t = self;
    return t->schedule.seed / 2 % 2 && (!t->ranks[rank].h || has_fault(t, rank, HS_FAULT_DEATH));
}

/* ---- A rank's program ---- */

static hearsay_status take_step(trial *t, rank_state *r, int rank, int64_t step)
{
    const hs_fault_schedule *s = &t->schedule;
    double draw = hs_random_uniform(s->seed + 1 + (uint64_t)rank, (uint64_t)step);
    hs_engine_progress_for(r->h->engine, s->step_seconds * (0.5 + draw) *
                                             (rank == s->straggler && draw > 0.8 ? 8 : 1));
    for (size_t i = 0; i < PARAMETERS; i++)
        r->grad[i] = r->x[i] - r->target[i];
    r->x[PARAMETERS + step % STATISTICS] = t->schedule.seed % 2 ? (float)draw : 0;
    if (has_fault(t, rank, HS_FAULT_NAN))
        r->grad[step] = NAN;
    HS_TRY(hearsay_after_backward(r->h));
    hs_harness_record(&t->harness, hs_checker_check(&t->checker, &r->checked, r->h));
    r->learned -= hs_checker_weighted_sum(r->x, PARAMETERS);
    for (size_t i = 0; i < PARAMETERS; i++)
        r->x[i] -= RATE * r->grad[i];
    r->learned += hs_checker_weighted_sum(r->x, PARAMETERS);
    r->checked.drift -= hs_checker_weighted_sum(r->x, PARAMETERS);
    hearsay_status status = hearsay_after_update(r->h, RATE);
    r->checked.drift += hs_checker_weighted_sum(r->x, PARAMETERS);
    if (!has_fault(t, rank, HS_FAULT_NAN) && !isfinite(r->checked.drift))
        hs_harness_record(&t->harness,
                          hs_fail(HEARSAY_ERROR_MISMATCH, "poison has reached rank %d", rank));
    return status;
}

static hearsay_status average_and_evaluate(trial *t, rank_state *r, int rank, int64_t step)
{
    double values[2] = {rank, 1};
    if (step % AVERAGE_EVERY == 0) {
        HS_TRY(hearsay_average(r->h, values, 2));
        r->seen[step] = hash(0, values, sizeof values);
    }
    if (step % EVALUATE_EVERY != 0)
        return HEARSAY_OK;
    uint64_t own = hash(0, r->x, sizeof r->x);
    HS_TRY(hearsay_begin_evaluation(r->h));
    r->seen[step] = hash(r->seen[step], r->x, sizeof r->x);
    hs_engine_progress_for(r->h->engine, t->schedule.step_seconds);
    HS_TRY(hearsay_end_evaluation(r->h));
    if (hash(0, r->x, sizeof r->x) != own || values[1] != 1)
        hs_harness_record(&t->harness, hs_fail(HEARSAY_ERROR_MISMATCH,
                                               "looking at the run went wrong on rank %d", rank));
    return HEARSAY_OK;
}

static hearsay_status train(trial *t, rank_state *r, int rank)
{
    const hs_fault_schedule *s = &t->schedule;
    size_t rows = t->harness.config.payload == HS_PAYLOAD_LOWRANK ? ROWS : 0;
    HS_TRY(hearsay_add_tensor(r->h, &(hearsay_tensor){"x", r->x, r->grad, PARAMETERS,
                                                      .shape = {rows, PARAMETERS / ROWS}}));
    if (s->seed % 2)
        HS_TRY(hearsay_add_tensor(r->h, &(hearsay_tensor){"s", r->x + PARAMETERS, NULL, STATISTICS,
                                                          .kind = HEARSAY_STATISTIC}));
    HS_TRY(hearsay_start(r->h));
    if (++t->started == s->ranks)
        begin_faults(t);
    int64_t steps = s->steps;
    if (s->uneven_steps)
        steps = (int64_t)fmin(s->steps, 2 * s->steps * hs_random_uniform(~s->seed, (uint64_t)rank));
    for (int64_t step = 1; step <= steps; step++) {
        if (has_fault(t, rank, HS_FAULT_CLOSE))
            return hs_fail(HEARSAY_ERROR_USAGE, "it closed early");
        hearsay_status status = take_step(t, r, rank, step);
        r->was_stopped_in_step = status == HEARSAY_STOP;
        status = status ? status : average_and_evaluate(t, r, rank, step);
        if (status != HEARSAY_OK)
            return status;
    }
    return hearsay_finish(r->h);
}

static void rank_main(void *self, int rank)
{
    trial *t = self;
    rank_state *r = &t->ranks[rank];
    for (size_t i = 0; i < PARAMETERS; i++)
        r->target[i] = hs_random_signed((uint64_t)rank, i);
    r->status = hs_harness_open_session(&t->harness, rank, &r->h);
    if (r->status == HEARSAY_OK)
        r->status = train(t, r, rank);
    hs_format(r->error, sizeof r->error, "%s", hearsay_last_error());
    r->ended_at = elapsed(t);
    r->steps_done = hearsay_steps_done(r->h);
    r->alive = hearsay_alive(r->h, NULL);
    for (int other = 0; r->h && other < t->schedule.ranks; other++)
        t->ranks[other].was_removed |= hs_rank_map_dense_rank(&r->h->rank_map, other) < 0;
    r->has_reconnected = r->h && r->h->rank_map.ranks;
    r->was_finishing =
        r->h && (r->h->barrier.action == HS_TO_FINISH || r->h->barrier.action == HS_TO_STOP);
    hearsay_close(r->h);
    r->h = NULL;
}

/* ---- The outcome ---- */

static hearsay_status compare(const trial *t, const rank_state *a, const rank_state *b)
{
    bool same = a->status == b->status;
    if (a->status == HEARSAY_OK)
        same &= hash(0, a->x, sizeof a->x) == hash(0, b->x, sizeof b->x);
    if (a->was_stopped_in_step && b->was_stopped_in_step &&
        t->harness.config.round != HS_ROUND_ASYNC)
        same &= a->steps_done == b->steps_done;
    for (int step = 1; step <= MAX_STEPS; step++)
        same &= !a->seen[step] || !b->seen[step] || a->seen[step] == b->seen[step];
    if (same)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_MISMATCH,
                   "ranks %td and %td both claim success, with different results", a - t->ranks,
                   b - t->ranks);
}

/* Asynchronous exchanges have no common step at which the checker could compare the ranks. But if
 * the ranks never reconnected, which drops a swap in flight, the final model must equal the mean of
 * what the ranks learned. */
static hearsay_status check_async_mean(const trial *t, const rank_state *survivor,
                                       hs_fault_totals *totals)
{
    const hs_config *c = &t->harness.config;
    if (c->round != HS_ROUND_ASYNC || !hs_checker_conserves(c, &(hs_plan){c->plan, c->graph}) ||
        survivor->status != HEARSAY_OK || survivor->has_reconnected)
        return HEARSAY_OK;
    double missing = -hs_checker_weighted_sum(survivor->x, PARAMETERS);
    for (const rank_state *r = t->ranks; r < t->ranks + t->schedule.ranks; r++)
        missing += r->learned / t->schedule.ranks;
    totals->checks++;
    return fabs(missing) <= 1e-6 ? HEARSAY_OK
                                 : hs_fail(HEARSAY_ERROR_MISMATCH,
                                           "the swaps have moved the ranks' mean by %g", -missing);
}

/* A healthy rank is never removed, and no other healthy rank calls it dead. If the faults can be
 * survived, it succeeds. The exception is a rank that would have to reconnect in the last barrier:
 * the ranks that have completed it take no part, so the rest may be no majority. */
static hearsay_status check_healthy_ranks(const trial *t, bool some_succeeded)
{
    bool is_survivable = hs_health_is_survivable(&t->schedule, t->is_healthy);
    bool may_reconnect = hs_health_may_reconnect(&t->schedule, t->is_healthy);
    for (int rank = 0; rank < t->schedule.ranks; rank++) {
        const rank_state *r = &t->ranks[rank];
        if (!t->is_healthy[rank] || r->status >= 0 ||
            (some_succeeded && r->was_finishing && may_reconnect))
            continue;
        if (r->was_removed)
            return hs_fail(HEARSAY_ERROR_MISMATCH, "rank %d was removed: %s", rank, r->error);
        char *end;
        long named = strtol(r->error + strcspn(r->error, "0123456789"), &end, 10);
        bool is_wrong = strstr(end, " on a simulated host is ") == end && t->is_healthy[named];
        if (is_survivable || is_wrong)
            return hs_fail(HEARSAY_ERROR_MISMATCH, "rank %d should not have failed so: %s", rank,
                           r->error);
    }
    return HEARSAY_OK;
}

static hearsay_status check_outcomes(const trial *t, hs_fault_totals *totals)
{
    const rank_state *end = t->ranks + t->schedule.ranks, *survivor = NULL;
    for (const rank_state *r = t->ranks; r < end; r++) {
        totals->trace = hs_random(hash(totals->trace, r->x, sizeof r->x),
                                  (uint64_t)(r->ended_at * 1e9) + (uint64_t)r->status);
        for (const rank_state *other = t->ranks; other < r && r->status >= 0; other++)
            if (other->status >= 0 && (other == survivor || other == r - 1))
                HS_TRY(compare(t, other, r));
        survivor = survivor || r->status < 0 ? survivor : r;
    }
    if (survivor && 2 * survivor->alive <= t->schedule.ranks)
        return hs_fail(HEARSAY_ERROR_MISMATCH, "a minority of %d ranks claims success",
                       survivor->alive);
    for (const rank_state *r = t->ranks; r < end; r++)
        if (r->status == HEARSAY_ERROR_MISMATCH || r->status == HEARSAY_ERROR_SYSTEM)
            return hs_fail(HEARSAY_ERROR_MISMATCH, "rank %td should not have failed so: %s",
                           r - t->ranks, r->error);
    hs_health_find(&t->schedule, t->is_healthy);
    HS_TRY(check_healthy_ranks(t, survivor));
    if (survivor)
        HS_TRY(check_async_mean(t, survivor, totals));
    ++*(!survivor                             ? &totals->failed
        : survivor->status == HEARSAY_STOP    ? &totals->stopped
        : survivor->alive < t->schedule.ranks ? &totals->reduced
                                              : &totals->whole);
    totals->faults += t->schedule.fault_count;
    bool has_cut = false;
    for (int i = 0; i < t->schedule.fault_count; i++)
        has_cut |= t->schedule.faults[i].kind == HS_FAULT_CUT;
    totals->with_cuts += has_cut;
    totals->checks += t->checker.checks;
    return HEARSAY_OK;
}

/* Draws the faults, and shortens the experiment's period so that a few steps hold many rounds. */
static hearsay_status set_up(trial *t, uint64_t seed, bool logs)
{
    hs_harness *harness = &t->harness;
    const hs_config *c = &harness->config;
    HS_TRY(hs_footprint_check(c, PARAMETERS, true));
    double given = c->settings[HS_PERIOD].number;
    int period = (int)fmin(given, MAX_PERIOD);
    t->schedule = hs_fault_schedule_draw(seed, c->plan.ranks, period);
    t->schedule.continues &= !c->plan.cannot_continue;
    HS_TRY(hs_harness_override(harness, "algorithm.period=%d", period));
    int fragments = (int)fmin((double)c->schedule.fragments, period), spacing = period / fragments;
    if (c->schedule.fragments > 1)
        HS_TRY(hs_harness_override(harness, "algorithm.fragments=%d", fragments));
    if (c->overlap > 0)
        HS_TRY(hs_harness_override(harness, "algorithm.overlap=%.0f",
                                   fmin(ceil((double)c->overlap * period / given), spacing)));
    if (c->schedule.count > 1)
        HS_TRY(hs_harness_override(harness, "algorithm.schedule=9:%d", period + 1));
    HS_TRY(hs_harness_override(harness, "faults.peer_timeout=%g", HS_TRIAL_TIMEOUT));
    HS_TRY(hs_harness_override(harness, "faults.loss_scaling=no"));
    HS_TRY(hs_harness_override(harness, "run.log=%s", logs ? "info" : "quiet"));
    HS_TRY(HS_ALLOCATE(t->is_healthy, (size_t)c->plan.ranks, "the simulated ranks"));
    return HS_ALLOCATE(t->ranks, (size_t)c->plan.ranks, "the simulated ranks");
}

static hearsay_status run_trial(trial *t, uint64_t seed, hs_fault_totals *totals)
{
    /* TCP's first retry comes after 0.2 s, which is a fiftieth of a short timeout. */
    hs_sim_faults faults = {t,
                            loss,
                            has_exited,
                            inject_finish_fault,
                            HS_TRIAL_TIMEOUT / 50,
                            t->schedule.gives_up_after,
                            t->schedule.reports_errors};
    hs_sim_network_settings network = {t->schedule.ranks,
                                       seed,
                                       .bandwidth = 1e7 * pow(100, hs_random_uniform(seed, 1001)),
                                       .latency = 2e-5,
                                       .jitter = 1e-5 * pow(1000, hs_random_uniform(seed, 1002)),
                                       .datagram_loss = 0.1 * hs_random_uniform(seed, 1003),
                                       .idle_sleep = 0.01,
                                       .buckets = (size_t)t->schedule.ranks,
                                       .max_message = 1200,
                                       .oob_timeout = HS_TRIAL_TIMEOUT,
                                       .continues = t->schedule.continues,
                                       .faults = &faults};
    hearsay_status status = hs_harness_run(&t->harness, &network, rank_main, t, DEADLINE);
    if (status == HEARSAY_OK)
        status = check_outcomes(t, totals);
    if (status == HEARSAY_OK || status == HEARSAY_ERROR_SYSTEM)
        return status;
    hs_text description = {0};
    hs_fault_schedule_describe(&t->schedule, &description);
    hs_set_error("%s (%s)", hearsay_last_error(), hs_text_string(&description));
    hs_text_free(&description);
    return HEARSAY_ERROR_MISMATCH;
}

hearsay_status hs_simulator_try_faults(hs_experiment e, uint64_t seed, bool logs,
                                       hs_fault_totals *totals)
{
    trial t = {.began = INFINITY};
    hearsay_status status = hs_harness_open(&t.harness, e);
    if (status == HEARSAY_OK)
        status = set_up(&t, seed, logs);
    if (status == HEARSAY_OK)
        status = run_trial(&t, seed, totals);
    hs_harness_close(&t.harness);
    free(t.checker.entries);
    free(t.ranks);
    free(t.is_healthy);
    return status;
}
