/* One trial: a training program that uses every call, under a seeded script of faults. */
#include "base/random.h"
#include "base/siphash.h"
#include "tools/simulator/checker.h"
#include "tools/simulator/fault_schedule.h"
#include "tools/simulator/harness.h"

#include <math.h>
#include <stdlib.h>

enum {
    PARAMETERS = 1400,
    ROWS = 35,
    STATISTICS = 5,
    LONGEST_PERIOD = 4,
    MOST_STEPS = 16 * LONGEST_PERIOD + 12
};
enum { AVERAGE_EVERY = 7, EVALUATE_EVERY = 11 };
static const double PATIENCE = 300; /* virtual seconds */
static const float RATE = 0.05F;

typedef struct {
    hearsay_session *h;
    float x[PARAMETERS + STATISTICS], grad[PARAMETERS], target[PARAMETERS];
    hs_checker_rank account;
    double learned;                /* by its own steps, as hs_checker_weighted_sum has it */
    uint64_t seen[MOST_STEPS + 1]; /* by step: a hash of the means that it was given */

    hearsay_status status; /* how it ended */
    double ended_at;
    int64_t steps_done;
    int alive;
    bool was_stopped_in_step, was_ending;
    char error[HS_CAUSE_BYTES];
} player;

typedef struct {
    hs_harness harness;
    hs_fault_schedule fault_schedule;
    player *players;
    hs_checker checker;
    int started, last_sends;
    double began; /* when all had; or infinity */
    char broken[HS_ERROR_BYTES];
} trial;

static double time_in(const trial *t)
{
    return hs_scheduler_now(t->harness.scheduler) - t->began;
}

static uint64_t hash(uint64_t before, const void *data, size_t bytes)
{
    return hs_siphash((uint64_t[]){before, 0}, data, bytes);
}

static void note(trial *t, hearsay_status status)
{
    if (status < 0 && !t->broken[0])
        hs_format(t->broken, sizeof t->broken, "%s", hearsay_last_error());
}

/* ---- Faults ---- */

/* A rank dies between two sends, so that only some ranks may hear its last word. */
static void mind_the_last_moment(trial *t, int sender)
{
    hs_fault *f = &t->fault_schedule.faults[0];
    if (t->fault_schedule.last_moment == 0 || isfinite(f->at) || sender != f->rank)
        return;
    for (const player *p = t->players; p < t->players + t->fault_schedule.ranks; p++)
        if (!p->h || p->h->barrier.action != HS_TO_FINISH || !p->h->barrier.action_is_done)
            return;
    if (++t->last_sends > t->fault_schedule.last_moment * 2 * t->fault_schedule.ranks)
        f->at = time_in(t);
}

static double open_at(void *self, int from, int to, double now)
{
    trial *t = self;
    mind_the_last_moment(t, from);
    double time = now - t->began,
           reopens = hs_fault_schedule_reachable_at(&t->fault_schedule, from, to, time);
    return reopens > time ? t->began + reopens : now;
}

static void strike(void *self, bool late)
{
    trial *t = self;
    const hs_fault_schedule *s = &t->fault_schedule;
    double time = late ? -1 : time_in(t) + 1e-9;
    for (const hs_fault *f = s->faults; f < s->faults + s->fault_count; f++)
        if (f->kind == HS_FREEZE && f->at <= time)
            hs_scheduler_freeze(t->harness.scheduler, f->rank, t->began + f->until);
    if (s->stopper >= 0 && s->stop_at <= time)
        hearsay_request_stop(t->players[s->stopper].h);
}

static void begin_faults(trial *t)
{
    t->began = hs_scheduler_now(t->harness.scheduler);
    for (int i = 0; i < t->fault_schedule.fault_count; i++)
        hs_scheduler_call_at(t->harness.scheduler, t->began + t->fault_schedule.faults[i].at,
                             strike, t);
    hs_scheduler_call_at(t->harness.scheduler, t->began + t->fault_schedule.stop_at, strike, t);
}

static bool suffers(const trial *t, int rank, hs_fault_kind kind)
{
    for (const hs_fault *f = t->fault_schedule.faults;
         f < t->fault_schedule.faults + t->fault_schedule.fault_count; f++)
        if (f->kind == kind && f->rank == rank && f->at <= time_in(t))
            return true;
    return false;
}

/* ---- A rank's program ---- */

static hearsay_status take_step(trial *t, player *p, int rank, int64_t step)
{
    const hs_fault_schedule *s = &t->fault_schedule;
    double random_bits = hs_random_uniform(s->seed + 1 + (uint64_t)rank, (uint64_t)step);
    hs_engine_progress_for(p->h->engine, s->step_seconds * (0.5 + random_bits) *
                                             (rank == s->straggler && random_bits > 0.8 ? 8 : 1));
    for (size_t i = 0; i < PARAMETERS; i++)
        p->grad[i] = p->x[i] - p->target[i];
    p->x[PARAMETERS + step % STATISTICS] = t->fault_schedule.seed % 2 ? (float)random_bits : 0;
    if (suffers(t, rank, HS_POISON))
        p->grad[step] = NAN;
    HS_TRY(hearsay_after_backward(p->h));
    note(t, hs_checker_check(&t->checker, &p->account, p->h));
    p->learned -= hs_checker_weighted_sum(p->x, PARAMETERS);
    for (size_t i = 0; i < PARAMETERS; i++)
        p->x[i] -= RATE * p->grad[i];
    p->learned += hs_checker_weighted_sum(p->x, PARAMETERS);
    p->account.moved -= hs_checker_weighted_sum(p->x, PARAMETERS);
    hearsay_status status = hearsay_after_update(p->h, RATE);
    p->account.moved += hs_checker_weighted_sum(p->x, PARAMETERS);
    if (!suffers(t, rank, HS_POISON) && !isfinite(p->account.moved))
        note(t, hs_fail(HEARSAY_ERROR_MISMATCH, "poison has reached rank %d", rank));
    return status;
}

static hearsay_status look_at_run(trial *t, player *p, int rank, int64_t step)
{
    double values[2] = {rank, 1};
    if (step % AVERAGE_EVERY == 0) {
        HS_TRY(hearsay_average(p->h, values, 2));
        p->seen[step] = hash(0, values, sizeof values);
    }
    if (step % EVALUATE_EVERY != 0)
        return HEARSAY_OK;
    uint64_t own = hash(0, p->x, sizeof p->x);
    HS_TRY(hearsay_begin_evaluation(p->h));
    p->seen[step] = hash(p->seen[step], p->x, sizeof p->x);
    hs_engine_progress_for(p->h->engine, t->fault_schedule.step_seconds);
    HS_TRY(hearsay_end_evaluation(p->h));
    if (hash(0, p->x, sizeof p->x) != own || values[1] != 1)
        note(t, hs_fail(HEARSAY_ERROR_MISMATCH, "looking at the run went wrong on rank %d", rank));
    return HEARSAY_OK;
}

static hearsay_status train(trial *t, player *p, int rank)
{
    const hs_fault_schedule *s = &t->fault_schedule;
    size_t rows = t->harness.config.payload == HS_PAYLOAD_LOWRANK ? ROWS : 0;
    HS_TRY(hearsay_add_tensor(p->h, &(hearsay_tensor){"x", p->x, p->grad, PARAMETERS,
                                                      .shape = {rows, PARAMETERS / ROWS}}));
    if (s->seed % 2)
        HS_TRY(hearsay_add_tensor(p->h, &(hearsay_tensor){"s", p->x + PARAMETERS, NULL, STATISTICS,
                                                          .kind = HEARSAY_STATISTIC}));
    HS_TRY(hearsay_start(p->h));
    if (++t->started == s->ranks)
        begin_faults(t);
    int64_t steps = s->steps;
    if (s->has_short_ranks)
        steps = (int64_t)fmin(s->steps, 2 * s->steps * hs_random_uniform(~s->seed, (uint64_t)rank));
    for (int64_t step = 1; step <= steps; step++) {
        if (suffers(t, rank, HS_LEAVING))
            return hs_fail(HEARSAY_ERROR_USAGE, "it closed early");
        hearsay_status status = take_step(t, p, rank, step);
        p->was_stopped_in_step = status == HEARSAY_STOP;
        status = status ? status : look_at_run(t, p, rank, step);
        if (status != HEARSAY_OK)
            return status;
    }
    return hearsay_finish(p->h);
}

static void live(void *self, int rank)
{
    trial *t = self;
    player *p = &t->players[rank];
    for (size_t i = 0; i < PARAMETERS; i++)
        p->target[i] = hs_random_signed((uint64_t)rank, i);
    p->status = hs_harness_open_session(&t->harness, rank, &p->h);
    if (p->status == HEARSAY_OK)
        p->status = train(t, p, rank);
    hs_format(p->error, sizeof p->error, "%s", hearsay_last_error());
    p->ended_at = time_in(t);
    p->steps_done = hearsay_steps_done(p->h);
    p->alive = hearsay_alive(p->h, NULL);
    p->was_ending =
        p->h && (p->h->barrier.action == HS_TO_FINISH || p->h->barrier.action == HS_TO_STOP);
    hearsay_close(p->h);
    p->h = NULL;
}

/* ---- The outcome ---- */

static hearsay_status compare(const trial *t, const player *a, const player *b)
{
    bool same = a->status == b->status;
    if (a->status == HEARSAY_OK)
        same &= hash(0, a->x, sizeof a->x) == hash(0, b->x, sizeof b->x);
    if (a->was_stopped_in_step && b->was_stopped_in_step &&
        t->harness.config.round != HS_ROUND_ASYNC)
        same &= a->steps_done == b->steps_done;
    for (int step = 1; step <= MOST_STEPS; step++)
        same &= !a->seen[step] || !b->seen[step] || a->seen[step] == b->seen[step];
    if (same)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_MISMATCH,
                   "ranks %td and %td both claim success, with different results", a - t->players,
                   b - t->players);
}

/* Swaps have no common step at which to audit them, but a run that lost nobody must add up. */
static hearsay_status add_up(const trial *t, const player *winner, hs_fault_totals *tally)
{
    const hs_config *c = &t->harness.config;
    if (c->round != HS_ROUND_ASYNC || !hs_checker_conserves(c, &(hs_plan){c->plan, c->graph}) ||
        winner->status != HEARSAY_OK || winner->alive < t->fault_schedule.ranks)
        return HEARSAY_OK;
    double missing = -hs_checker_weighted_sum(winner->x, PARAMETERS);
    for (const player *p = t->players; p < t->players + t->fault_schedule.ranks; p++)
        missing += p->learned / t->fault_schedule.ranks;
    tally->checks++;
    return fabs(missing) <= 1e-6 ? HEARSAY_OK
                                 : hs_fail(HEARSAY_ERROR_MISMATCH,
                                           "the swaps have moved the ranks' mean by %g", -missing);
}

/* Once a rank has seen the end it leaves, and one that missed the last word may then be too few. */
static hearsay_status judge(const trial *t, hs_fault_totals *tally)
{
    const player *end = t->players + t->fault_schedule.ranks, *winner = NULL;
    for (const player *p = t->players; p < end; p++) {
        tally->trace = hs_random(hash(tally->trace, p->x, sizeof p->x),
                                 (uint64_t)(p->ended_at * 1e9) + (uint64_t)p->status);
        for (const player *other = t->players; other < p && p->status >= 0; other++)
            if (other->status >= 0 && (other == winner || other == p - 1))
                HS_TRY(compare(t, other, p));
        winner = winner || p->status < 0 ? winner : p;
    }
    if (winner && 2 * winner->alive <= t->fault_schedule.ranks)
        return hs_fail(HEARSAY_ERROR_MISMATCH, "a minority of %d ranks claims success",
                       winner->alive);
    for (const player *p = t->players; p < end; p++) {
        int rank = (int)(p - t->players);
        bool is_owed = hs_fault_schedule_is_survivable(&t->fault_schedule) &&
                       hs_fault_schedule_is_healthy(&t->fault_schedule, rank) &&
                       !(winner && p->was_ending);
        if (p->status == HEARSAY_ERROR_MISMATCH || p->status == HEARSAY_ERROR_SYSTEM ||
            (p->status < 0 && is_owed))
            return hs_fail(HEARSAY_ERROR_MISMATCH, "rank %d should not have failed so: %s", rank,
                           p->error);
    }
    if (winner)
        HS_TRY(add_up(t, winner, tally));
    ++*(!winner                                   ? &tally->failed
        : winner->status == HEARSAY_STOP          ? &tally->stopped
        : winner->alive < t->fault_schedule.ranks ? &tally->reduced
                                                  : &tally->whole);
    tally->faults += t->fault_schedule.fault_count;
    tally->checks += t->checker.checks;
    return HEARSAY_OK;
}

static hearsay_status set_up(trial *t, uint64_t seed, bool logs)
{
    hs_harness *harness = &t->harness;
    const hs_config *c = &harness->config;
    double given = c->settings[HS_PERIOD].number;
    int period = (int)fmin(given, LONGEST_PERIOD);
    t->fault_schedule = hs_fault_schedule_draw(seed, c->plan.ranks, period);
    t->fault_schedule.goes_on &= !c->plan.cannot_continue;
    HS_TRY(hs_harness_override(harness, "algorithm.period=%d", period));
    int fragments = (int)fmin((double)c->schedule.fragments, period), apart = period / fragments;
    if (c->schedule.fragments > 1)
        HS_TRY(hs_harness_override(harness, "algorithm.fragments=%d", fragments));
    if (c->overlap > 0)
        HS_TRY(hs_harness_override(harness, "algorithm.overlap=%.0f",
                                   fmin(ceil((double)c->overlap * period / given), apart)));
    if (c->schedule.count > 1)
        HS_TRY(hs_harness_override(harness, "algorithm.schedule=9:%d", period + 1));
    HS_TRY(hs_harness_override(harness, "faults.peer_timeout=%g", HS_TRIAL_TIMEOUT));
    HS_TRY(hs_harness_override(harness, "faults.loss_scaling=no"));
    HS_TRY(hs_harness_override(harness, "run.log=%s", logs ? "info" : "quiet"));
    t->players = hs_allocate((size_t)c->plan.ranks, sizeof *t->players, "the simulated ranks");
    return t->players ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
}

static hearsay_status play(trial *t, uint64_t seed, hs_fault_totals *tally)
{
    hs_sim_network_settings network_settings = {
        t->fault_schedule.ranks,
        seed,
        .bandwidth = 1e7 * pow(100, hs_random_uniform(seed, 1001)),
        .latency = 2e-5,
        .jitter = 1e-5 * pow(1000, hs_random_uniform(seed, 1002)),
        .datagram_loss = 0.1 * hs_random_uniform(seed, 1003),
        .reports_breaks = hs_random_uniform(seed, 1004) < 0.5,
        .least_wait = 0.01,
        .buckets = (size_t)t->fault_schedule.ranks,
        .max_message = 1200,
        .oob_timeout = t->fault_schedule.goes_on ? HS_TRIAL_TIMEOUT : 0,
        .open_at = open_at,
        .self = t};
    hearsay_status status = hs_harness_run(&t->harness, &network_settings, live, t, PATIENCE);
    if (status == HEARSAY_OK)
        status = t->broken[0] ? hs_fail(HEARSAY_ERROR_MISMATCH, "%s", t->broken) : judge(t, tally);
    if (status == HEARSAY_OK || status == HEARSAY_ERROR_SYSTEM)
        return status;
    hs_text story = {0};
    hs_fault_schedule_describe(&t->fault_schedule, &story);
    hs_set_error("%s (%s)", hearsay_last_error(), hs_text_string(&story));
    hs_text_free(&story);
    return HEARSAY_ERROR_MISMATCH;
}

hearsay_status hs_simulator_try_faults(hs_experiment e, uint64_t seed, bool logs,
                                       hs_fault_totals *tally)
{
    trial t = {.began = INFINITY};
    hearsay_status status = hs_harness_open(&t.harness, e);
    if (status == HEARSAY_OK)
        status = set_up(&t, seed, logs);
    if (status == HEARSAY_OK)
        status = play(&t, seed, tally);
    hs_harness_close(&t.harness);
    hs_checker_close(&t.checker);
    free(t.players);
    return status;
}
