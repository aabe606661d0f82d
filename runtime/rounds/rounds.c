#include "runtime/rounds/rounds.h"

#include "algorithms/graphs/matcha.h"
#include "base/clock.h"
#include "runtime/rounds/gradients.h"
#include "runtime/rounds/overlap.h"

#include <math.h>

static void read_tensors(hs_rounds *r, const hs_flat_buffer *v)
{
    double began = hs_now();
    hs_flat_buffer_flatten(v);
    r->rule.mixing_seconds += hs_now() - began;
}

static hearsay_status write_tensors(hs_rounds *r, const hs_flat_buffer *v)
{
    double began = hs_now();
    hearsay_status status = hs_flat_buffer_unflatten(v);
    r->rule.mixing_seconds += hs_now() - began;
    return status;
}

/* ---- Plain collectives on the user's tensors ---- */

/* Where rounds go by a graph, no rank needs room for all the others, so a rare mean takes none. */
static hs_collective mean_of(const hs_rounds *r, hs_wire *wire)
{
    hs_collective c = hs_wire_collective(wire, HEARSAY_EXCHANGE_MEAN);
    c.hint = hs_uses_graph(&r->config->plan) ? HS_HINT_CHAIN : HS_HINT_NONE;
    return c;
}

static hearsay_status run_on(hs_rounds *r, const hs_flat_buffer *v, hs_collective c,
                             bool no_contribution)
{
    if (v->count == 0)
        return HEARSAY_OK;
    c.no_contribution = no_contribution;
    read_tensors(r, v);
    HS_TRY(hs_engine_run(r->engine, HS_DEFAULT_STREAM, &c));
    return write_tensors(r, v);
}

static hearsay_status average_parameters(hs_rounds *r, bool no_contribution)
{
    return run_on(r, r->x, mean_of(r, &r->parameters), no_contribution);
}

static void pack_gradients(void *self, size_t first, size_t count)
{
    hs_rounds *r = self;
    hs_timeline_begin(r->model->arena.timeline, HS_DEFAULT_TRACK, "send");
    hs_wire_pack(&r->gradients, hs_wire_entries(&r->gradients, first, count));
    hs_timeline_end(r->model->arena.timeline, HS_DEFAULT_TRACK);
}

static void unpack_gradients(void *self, size_t first, size_t count, void *const *received)
{
    hs_rounds *r = self;
    hs_timeline_begin(r->model->arena.timeline, HS_DEFAULT_TRACK, "merge");
    hs_wire_unpack(&r->gradients, hs_wire_entries(&r->gradients, first, count));
    hs_timeline_end(r->model->arena.timeline, HS_DEFAULT_TRACK);
}

hs_collective hs_gradient_mean(hs_rounds *r)
{
    hs_collective c = hs_wire_collective(&r->gradients, HEARSAY_EXCHANGE_MEAN);
    c.self = r;
    c.prepare = pack_gradients;
    c.merge = unpack_gradients;
    c.backwards = true;
    return c;
}

/* Its weights are those of a mean: they sum to 1, and none is negative. */
static void merge_statistics(void *self, size_t first, size_t count, void *const *received)
{
    hs_rounds *r = self;
    const hs_flat_buffer *v = &r->model->statistics;
    hs_links links = r->rule.links;
    double others = 0;
    for (int j = 0; j < links.degree; j++)
        others += links.weights[j];
    double all = fmax(others, links.row_sum);
    links.row_sum = 1;
    hs_view view = hs_view_on(v->device, &r->rule.misuse);
    view.round.count = count;
    view.links = &links;
    view.received = received;
    view.own = v->flat + first;
    view.round.add_neighbours(&view.round, v->flat + first, (float)(1 / all));
}

/* A plain mean, over the same ranks that the algorithm mixes with. */
static hs_collective statistics_mean(hs_rounds *r)
{
    if (!hs_uses_graph(&r->config->plan) || hs_swaps(r->config))
        return mean_of(r, &r->statistics);
    hs_collective c = hs_with_neighbours(
        &r->rule, hs_wire_collective(&r->statistics, HEARSAY_EXCHANGE_NEIGHBOURS));
    c.self = r;
    c.merge = merge_statistics;
    return c;
}

/* Statistics are small, so each member of a replica carries them all. */
static hs_collective members_statistics(hs_rounds *r)
{
    hs_collective c = mean_of(r, &r->statistics);
    c.group = r->replica.group;
    return c;
}

static hearsay_status average_statistics(hs_rounds *r, hs_collective c, bool no_contribution)
{
    if (r->config->replica_size > 1)
        HS_TRY(run_on(r, &r->model->statistics, members_statistics(r), false));
    return run_on(r, &r->model->statistics, c, no_contribution);
}

/* ---- When rounds happen ---- */

bool hs_goes_stale(const hs_rounds *r)
{
    return r->config->plan.exchange == HEARSAY_EXCHANGE_NONE;
}

static int64_t earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

int64_t hs_next_round(const hs_rounds *r, int64_t half_step)
{
    const hs_config *c = r->config;
    int64_t steps = half_step / 2, gradient_step = (half_step + 1) / 2 + 1;
    int64_t gradient = gradient_step <= c->plan.gradient_steps ? 2 * gradient_step - 1 : INT64_MAX;
    if (hs_swaps(c))
        return c->every > 0 ? 2 * (steps / c->every + 1) * c->every : INT64_MAX;
    if (hs_goes_stale(r) && c->plan.gradient_steps > 0 && r->model->statistics.count > 0)
        return half_step + 1;
    if (hs_goes_stale(r))
        return r->mending_tick > half_step ? earlier(gradient, r->mending_tick) : gradient;
    int64_t begun = hs_schedule_latest(&c->schedule, steps).step, landing = begun + c->overlap;
    bool lands_next = begun > 0 && landing > steps;
    return earlier(gradient, 2 * (lands_next ? landing : hs_schedule_next(&c->schedule, steps)));
}

bool hs_only_lands(const hs_rounds *r, int64_t half_step)
{
    const hs_config *c = r->config;
    return hs_swaps(c) || (c->overlap > 0 && half_step % 2 == 0 &&
                           hs_schedule_latest(&c->schedule, half_step / 2).step != half_step / 2);
}

/* ---- A round ---- */

static hearsay_status run_on_copy(hs_rounds *r, bool departs)
{
    if (r->in_flight || departs)
        HS_TRY(hs_overlap(r, r->in_flight, departs));
    if (r->config->overlap > 0) {
        r->in_flight = r->unlaunched = departs;
        return HEARSAY_OK;
    }
    HS_TRY(hs_rule_run(&r->rule, false));
    return hs_overlap(r, true, false);
}

static hearsay_status run_in_place(hs_rounds *r)
{
    const hs_flat_buffer *v = r->x;
    read_tensors(r, v);
    if (r->config->plan.background) {
        hs_timeline_begin(r->model->arena.timeline, HS_PROGRAM_TRACK, "send");
        double began = hs_now();
        hs_rule_send(&r->rule);
        r->rule.mixing_seconds += hs_now() - began;
        hs_timeline_end(r->model->arena.timeline, HS_PROGRAM_TRACK);
    } else {
        HS_TRY(hs_rule_run(&r->rule, false));
    }
    r->unlaunched = r->config->plan.background;
    return write_tensors(r, v);
}

hearsay_status hs_run_round(hs_rounds *r, int64_t half_step, double lr, bool finished)
{
    const hs_config *c = r->config;
    if (hs_swaps(c))
        return hs_settle_swaps_together(r);
    if (half_step % 2 == 1 && hs_compresses_gradients(c))
        return hs_average_compressed_gradients(r, (half_step + 1) / 2, lr, finished);
    if (half_step % 2 == 1)
        return run_on(r, r->grad, hs_gradient_mean(r), finished);
    if (half_step == r->mending_tick)
        HS_TRY(average_parameters(r, finished));
    if (hs_goes_stale(r))
        return average_statistics(r, statistics_mean(r), finished);
    if (c->plan.background || r->in_flight)
        HS_TRY(hs_rule_complete(&r->rule));
    hs_schedule_entry turn = hs_schedule_latest(&c->schedule, half_step / 2);
    bool departs = turn.step == half_step / 2;
    if (departs)
        hs_rule_aim(&r->rule, turn, lr);
    if (departs && turn.fragment == c->schedule.fragments - 1)
        HS_TRY(average_statistics(r, statistics_mean(r), false));
    return hs_copies_model(c) ? run_on_copy(r, departs) : run_in_place(r);
}

hearsay_status hs_launch_round(hs_rounds *r)
{
    if (!r->unlaunched)
        return HEARSAY_OK;
    r->unlaunched = false;
    if (!hs_swaps(r->config))
        return hs_rule_run(&r->rule, true);
    hs_collective swap = hs_rule_collective(&r->rule);
    return hs_engine_open_swaps(r->engine, &swap);
}

hearsay_status hs_await_round(hs_rounds *r)
{
    return hs_swaps(r->config) ? hs_engine_await_swap(r->engine)
                               : hs_engine_wait(r->engine, HS_ROUND_STREAM);
}

/* ---- The model as a whole ---- */

static hs_collective sharing(hs_rounds *r, const hs_flat_buffer *v)
{
    hs_wire *x = r->x->whole ? &r->replica.parameters.whole : &r->parameters;
    hs_collective c = hs_wire_broadcast(v == &r->model->statistics ? &r->statistics : x);
    c.group = (hs_group){NULL, r->everyone->count, r->everyone->dense_rank};
    return c;
}

hearsay_status hs_share_model(hs_rounds *r)
{
    const hs_model *m = r->model;
    HS_TRY(run_on(r, &m->parameters, sharing(r, &m->parameters), false));
    return run_on(r, &m->statistics, sharing(r, &m->statistics), false);
}

/* The round stays in flight, and lands again on the model that an evaluation restores. */
hearsay_status hs_take_mean_model(hs_rounds *r, bool behind)
{
    HS_TRY(hs_rule_complete(&r->rule));
    if (r->in_flight)
        HS_TRY(hs_overlap(r, true, false));
    r->unlaunched = hs_swaps(r->config);
    bool no_contribution = behind && hs_goes_stale(r);
    HS_TRY(average_parameters(r, no_contribution));
    return average_statistics(r, mean_of(r, &r->statistics), no_contribution);
}

hearsay_status hs_save_own_model(hs_rounds *r)
{
    HS_TRY(hs_flat_buffer_save(&r->model->parameters, &r->own_parameters));
    return hs_flat_buffer_save(&r->model->statistics, &r->own_statistics);
}

hearsay_status hs_restore_own_model(hs_rounds *r)
{
    hearsay_status status = hs_flat_buffer_restore(&r->model->parameters, &r->own_parameters);
    HS_TRY(hs_flat_buffer_restore(&r->model->statistics, &r->own_statistics));
    return status;
}

hs_counters hs_rounds_counters(const hs_rounds *r)
{
    hs_counters counters = hs_engine_counters(r->engine);
    hs_device *gpu = r->model->arena.gpu;
    if (gpu)
        counters.gpu = gpu->copy_engine->bytes_copied(gpu);
    counters.entries_selected = r->rule.messages.selected + r->rule.factors.selected;
    counters.compression = r->rule.compression_seconds + r->rule.factors.seconds;
    counters.mixing += r->rule.mixing_seconds;
    return counters;
}

/* ---- Opening and closing ---- */

/* One rank solves for it, so that the others need not, and all hold the same bits. */
static hearsay_status share_budget(hs_rounds *r, hs_graph *graph)
{
    hs_matchings *m = &graph->matchings;
    if (r->rule.rank_map->dense_rank == 0)
        HS_TRY(hs_matcha_solve(graph));
    hs_collective probabilities = {HS_BROADCAST, m->probabilities, (size_t)m->count + 1,
                                   sizeof *m->probabilities};
    return hs_engine_run(r->engine, HS_DEFAULT_STREAM, &probabilities);
}

/* So that no round allocates, and a want of memory shows at the start. */
hearsay_status hs_rounds_connect(hs_rounds *r, hs_graph *graph)
{
    if (r->config->replica_size > 1)
        HS_TRY(hs_replica_connect(&r->replica));
    if (graph->budget > 0)
        HS_TRY(share_budget(r, graph));
    HS_TRY(hs_rule_connect(&r->rule));
    const hs_collective all[] = {sharing(r, &r->model->parameters),
                                 sharing(r, &r->model->statistics),
                                 members_statistics(r),
                                 mean_of(r, &r->parameters),
                                 mean_of(r, &r->statistics),
                                 hs_gradient_mean(r),
                                 statistics_mean(r)};
    for (size_t i = 0; i < HS_COUNT(all); i++)
        HS_TRY(hs_reserve_for_any_round(&r->rule, HS_DEFAULT_STREAM, all[i]));
    return HEARSAY_OK;
}

hearsay_status hs_rounds_take_up(hs_rounds *r, int64_t step, int64_t steps_done, double lr)
{
    const hs_schedule *schedule = &r->config->schedule;
    hs_rule_aim(&r->rule, hs_schedule_latest(schedule, step), lr);
    r->flying = r->rule.wire.part;
    r->next_ask = hs_schedule_next(schedule, steps_done);
    return hs_settle_swaps(r);
}

/* What swaps have brought stays, since their other ends may have landed. */
hearsay_status hs_rounds_repair(hs_rounds *r, hs_graph *graph, int64_t half_step)
{
    r->in_flight = r->unlaunched = hs_swaps(r->config);
    r->backward.step = 0;
    if (hs_goes_stale(r) && r->config->plan.gradient_steps > 0)
        r->mending_tick = half_step / 2 * 2 + 2;
    HS_TRY(hs_rounds_connect(r, graph));
    HS_TRY(hs_rule_repair(&r->rule));
    return hs_launch_round(r);
}

hearsay_status hs_rounds_open(hs_rounds *r, const hs_config *config, hs_engine *engine,
                              hs_model *model, const hs_rank_map *rank_map)
{
    const hs_flat_buffer *x = &model->parameters, *grad = &model->gradients;
    *r = (hs_rounds){config, engine, model, rank_map};
    if (config->replica_size > 1) {
        HS_TRY(hs_replica_open(&r->replica, config, engine, model, rank_map));
        x = &r->replica.parameters.own;
        grad = &r->replica.gradients.own;
        rank_map = &r->replica.counterparts;
    }
    r->x = x;
    r->grad = grad;
    r->parameters = hs_wire_for(x, x->flat);
    r->statistics = hs_wire_for(&model->statistics, model->statistics.flat);
    r->gradients = hs_wire_for(grad, grad->flat);
    if (config->settings[HS_LOSS_SCALING].number != 0)
        r->gradients.guarded = NULL;
    float *worked_on = x->flat;
    size_t bytes = x->count * sizeof(float);
    if (hs_copies_model(config))
        worked_on =
            hs_arena_allocate(&model->arena, x->device, bytes, "a snapshot for the overlap");
    if (hs_copies_model(config) && !config->blends)
        r->snapshot =
            hs_arena_allocate(&model->arena, x->device, bytes, "a snapshot for the overlap");
    if (config->narrow && hs_goes_stale(r)) {
        hs_wire_narrow(&r->gradients, &model->arena, hs_quantization_of(config->compressor.method));
        hs_wire_feed_back(&r->gradients, &model->arena, HEARSAY_BASE_NONE, NULL);
    }
    if (hs_compresses_gradients(config))
        HS_TRY(hs_rule_open(&r->rule, config, engine, grad, grad->flat, rank_map));
    else
        HS_TRY(hs_rule_open(&r->rule, config, engine, x, worked_on, rank_map));
    return hs_arena_status(&model->arena, config->algorithm->name);
}

void hs_rounds_close(hs_rounds *r)
{
    if (!r->model)
        return;
    hs_device *x = r->model->parameters.device, *s = r->model->statistics.device;
    x->release(x, r->own_parameters);
    s->release(s, r->own_statistics);
    hs_rule_close(&r->rule);
    hs_replica_close(&r->replica);
    hs_backward_close(&r->backward);
}
