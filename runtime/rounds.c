#include "runtime/rounds.h"

#include "base/clock.h"

static void read_tensors(hs_rounds *r, const hs_vector *v)
{
    double began = hs_now();
    hs_vector_read(v);
    r->rule.mixing_seconds += hs_now() - began;
}

static hearsay_status write_tensors(hs_rounds *r, const hs_vector *v)
{
    double began = hs_now();
    hearsay_status status = hs_vector_write(v);
    r->rule.mixing_seconds += hs_now() - began;
    return status;
}

/* ---- Plain collectives on the user's tensors ---- */

/* Where rounds go by a graph, no rank needs room for all the others, so a rare mean takes none. */
static hs_collective mean_of(const hs_rounds *r, hs_wire *wire)
{
    hs_collective c = hs_wire_collective(wire, HS_MEAN);
    c.sparing = hs_uses_graph(&r->config->plan) ? HS_BY_CHAIN : HS_LAVISH;
    return c;
}

static hearsay_status run_on(hs_rounds *r, const hs_vector *v, hs_collective c, bool absent)
{
    if (v->count == 0)
        return HEARSAY_OK;
    c.absent = absent;
    read_tensors(r, v);
    HS_TRY(hs_engine_run(r->engine, HS_PLAIN_LANE, &c));
    return write_tensors(r, v);
}

static hearsay_status average_parameters(hs_rounds *r, bool absent)
{
    return run_on(r, &r->model->parameters, mean_of(r, &r->parameters), absent);
}

static void pack_gradients(void *wire, size_t first, size_t count)
{
    hs_wire_pack(wire, hs_wire_entries(wire, first, count));
}

static void unpack_gradients(void *wire, size_t first, size_t count, void *const *received)
{
    hs_wire_unpack(wire, hs_wire_entries(wire, first, count));
}

static hs_collective gradient_mean(hs_rounds *r)
{
    hs_collective c = hs_wire_collective(&r->gradients, HS_MEAN);
    c.self = &r->gradients;
    c.prepare = pack_gradients;
    c.merge = unpack_gradients;
    return c;
}

static void merge_statistics(void *self, size_t first, size_t count, void *const *received)
{
    const hs_rounds *r = self;
    const hs_vector *v = &r->model->statistics;
    hs_average_neighbours(&(hs_round){count, v->flat + first, .degree = r->rule.whole.degree,
                                      .weight = r->rule.weights, .received = received,
                                      .device = v->device});
}

/* A plain mean, over the same ranks that the algorithm mixes with. */
static hs_collective statistics_mean(hs_rounds *r)
{
    if (!hs_uses_graph(&r->config->plan))
        return mean_of(r, &r->statistics);
    hs_collective c =
        hs_with_neighbours(&r->rule, hs_wire_collective(&r->statistics, HS_NEIGHBOURS));
    c.self = r;
    c.merge = merge_statistics;
    return c;
}

/* ---- Overlap: a round works on a copy of x, and what it changed is added to x later ---- */

static void mix(hs_rounds *r, const hs_mix *mixes, int n)
{
    const hs_vector *x = &r->model->parameters;
    double began = hs_now();
    x->device->mix(x->device, mixes, n, x->count);
    r->rule.mixing_seconds += hs_now() - began;
}

/* One pass lands the round in flight, or takes the copies for the next, or does both. */
static hearsay_status overlap(hs_rounds *r, bool lands, bool departs)
{
    const hs_vector *v = &r->model->parameters;
    float *x = v->flat, *result = r->rule.whole.x;
    const hs_mix mixes[] = {
        {x, 1, x, 1, result, r->snapshot}, {r->snapshot, .b = 1, .q = x}, {result, .b = 1, .q = x}};
    read_tensors(r, v);
    mix(r, mixes + !lands, lands + 2 * departs);
    return lands ? write_tensors(r, v) : hs_vector_leave(v);
}

/* ---- When rounds happen ---- */

bool hs_goes_stale(const hs_rounds *r)
{
    return r->config->plan.exchange == HS_NOTHING;
}

static int64_t period_of(const hs_rounds *r)
{
    return (int64_t)r->config->settings[HS_PERIOD].number;
}

static int64_t earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

int64_t hs_next_round(const hs_rounds *r, int64_t tick)
{
    int64_t steps = tick / 2, period = period_of(r),
            gradient_steps = r->config->plan.gradient_steps;
    int64_t gradient_step = (tick + 1) / 2 + 1;
    int64_t gradient = gradient_step <= gradient_steps ? 2 * gradient_step - 1 : INT64_MAX;
    if (hs_goes_stale(r) && gradient_steps > 0 && r->model->statistics.count > 0)
        return tick + 1;
    if (hs_goes_stale(r))
        return r->mending_tick > tick ? earlier(gradient, r->mending_tick) : gradient;
    int64_t begun = steps / period * period, landing = begun + r->config->overlap;
    return earlier(gradient, 2 * (begun > 0 && landing > steps ? landing : begun + period));
}

bool hs_only_lands(const hs_rounds *r, int64_t tick)
{
    return r->config->overlap > 0 && tick % 2 == 0 && tick / 2 % period_of(r) != 0;
}

hearsay_status hs_run_round(hs_rounds *r, int64_t tick, double lr, bool finished)
{
    hs_model *m = r->model;
    bool background = r->config->plan.background, departs = !hs_only_lands(r, tick);
    if (tick % 2 == 1)
        return run_on(r, &m->gradients, gradient_mean(r), finished);
    if (tick == r->mending_tick)
        HS_TRY(average_parameters(r, finished));
    if (hs_goes_stale(r))
        return run_on(r, &m->statistics, statistics_mean(r), finished);
    if (background || r->in_flight)
        HS_TRY(hs_rule_complete(&r->rule));
    if (departs)
        HS_TRY(run_on(r, &m->statistics, statistics_mean(r), false));
    r->rule.whole.lr = lr;
    if (r->config->overlap > 0) {
        if (r->in_flight || departs)
            HS_TRY(overlap(r, r->in_flight, departs));
        r->in_flight = r->unlaunched = departs;
        return HEARSAY_OK;
    }
    read_tensors(r, &m->parameters);
    if (background)
        hs_rule_send(&r->rule);
    else
        HS_TRY(hs_rule_run(&r->rule, false));
    r->unlaunched = background;
    return write_tensors(r, &m->parameters);
}

hearsay_status hs_launch_round(hs_rounds *r)
{
    bool launches = r->unlaunched;
    r->unlaunched = false;
    return launches ? hs_rule_run(&r->rule, true) : HEARSAY_OK;
}

/* ---- The model as a whole ---- */

hearsay_status hs_share_model(hs_rounds *r)
{
    HS_TRY(run_on(r, &r->model->parameters, hs_wire_broadcast(&r->parameters), false));
    return run_on(r, &r->model->statistics, hs_wire_broadcast(&r->statistics), false);
}

/* The round stays in flight, and lands again on the model that an evaluation restores. */
hearsay_status hs_take_mean_model(hs_rounds *r, bool behind)
{
    HS_TRY(hs_rule_complete(&r->rule));
    if (r->in_flight)
        HS_TRY(overlap(r, true, false));
    bool absent = behind && hs_goes_stale(r);
    HS_TRY(average_parameters(r, absent));
    return run_on(r, &r->model->statistics, mean_of(r, &r->statistics), absent);
}

hearsay_status hs_save_own_model(hs_rounds *r)
{
    HS_TRY(hs_vector_save(&r->model->parameters, &r->own_parameters));
    return hs_vector_save(&r->model->statistics, &r->own_statistics);
}

hearsay_status hs_restore_own_model(hs_rounds *r)
{
    hearsay_status status = hs_vector_restore(&r->model->parameters, &r->own_parameters);
    HS_TRY(hs_vector_restore(&r->model->statistics, &r->own_statistics));
    return status;
}

hs_costs hs_rounds_costs(const hs_rounds *r)
{
    hs_costs costs = hs_engine_costs(r->engine);
    hs_device *gpu = r->model->store.gpu;
    if (gpu)
        costs.gpu = gpu->bridge->crossings(gpu);
    costs.compression = r->rule.compression_seconds;
    costs.mixing += r->rule.mixing_seconds;
    return costs;
}

/* ---- Opening and closing ---- */

/* So that no round allocates, and a want of memory shows at the start. */
static hearsay_status reserve_lanes(hs_rounds *r)
{
    const hs_collective all[] = {hs_wire_broadcast(&r->parameters),
                                 hs_wire_broadcast(&r->statistics),
                                 mean_of(r, &r->parameters),
                                 mean_of(r, &r->statistics),
                                 gradient_mean(r),
                                 statistics_mean(r)};
    for (size_t i = 0; i < HS_COUNT(all); i++)
        if (all[i].count > 0)
            HS_TRY(hs_engine_reserve(r->engine, HS_PLAIN_LANE, &all[i]));
    hs_collective round = hs_rule_collective(&r->rule);
    return hs_goes_stale(r) ? HEARSAY_OK : hs_engine_reserve(r->engine, HS_ROUND_LANE, &round);
}

hearsay_status hs_rounds_repair(hs_rounds *r, int64_t tick)
{
    r->in_flight = r->unlaunched = false;
    if (hs_goes_stale(r) && r->config->plan.gradient_steps > 0)
        r->mending_tick = tick / 2 * 2 + 2;
    HS_TRY(hs_rule_connect(&r->rule));
    HS_TRY(hs_store_status(&r->model->store, r->config->settings[HS_NAME].text));
    HS_TRY(reserve_lanes(r));
    return hs_rule_repair(&r->rule);
}

hearsay_status hs_rounds_open(hs_rounds *r, const hs_config *config, hs_engine *engine,
                              hs_model *model, const hs_roster *roster)
{
    const hs_vector *x = &model->parameters, *grad = &model->gradients;
    *r = (hs_rounds){config,
                     engine,
                     model,
                     .parameters = hs_wire_for(x, x->flat),
                     .statistics = hs_wire_for(&model->statistics, model->statistics.flat),
                     .gradients = hs_wire_for(grad, grad->flat)};
    if (config->settings[HS_LOSS_SCALING].number != 0)
        r->gradients.guarded = NULL;
    float *worked_on = x->flat;
    if (config->overlap > 0) {
        size_t bytes = x->count * sizeof(float);
        r->snapshot = hs_store_take(&model->store, x->device, bytes, "a snapshot for the overlap");
        worked_on = hs_store_take(&model->store, x->device, bytes, "a snapshot for the overlap");
    }
    if (config->narrow && hs_goes_stale(r))
        hs_wire_narrow(&r->gradients, &model->store, hs_coding_of(config->compressor.method),
                       HS_MEAN, HS_NO_BASE, NULL);
    HS_TRY(hs_rule_open(&r->rule, config, engine, model, worked_on, roster));
    HS_TRY(hs_store_status(&model->store, config->settings[HS_NAME].text));
    return reserve_lanes(r);
}

void hs_rounds_close(hs_rounds *r)
{
    if (!r->model)
        return;
    hs_device *x = r->model->parameters.device, *s = r->model->statistics.device;
    x->release(x, r->own_parameters);
    s->release(s, r->own_statistics);
    hs_rule_close(&r->rule);
}
