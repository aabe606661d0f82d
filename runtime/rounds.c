#include "runtime/rounds.h"

#include "base/clock.h"

static void read_tensors(hs_rounds *r, const hs_vector *v)
{
    double began = hs_now();
    hs_vector_read(v);
    r->mixing_seconds += hs_now() - began;
}

static hearsay_status write_tensors(hs_rounds *r, const hs_vector *v)
{
    double began = hs_now();
    hearsay_status status = hs_vector_write(v);
    r->mixing_seconds += hs_now() - began;
    return status;
}

/* ---- Plain collectives on the user's tensors ---- */

static hs_collective plain(const hs_vector *v, hs_exchange exchange)
{
    return hs_wire_collective(&(hs_wire){v->device, v->flat, v->count}, exchange);
}

static hs_collective broadcast_of(const hs_vector *v)
{
    return (hs_collective){HS_BROADCAST, v->flat, v->count, sizeof(float), .device = v->device};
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

static hearsay_status average(hs_rounds *r, const hs_vector *v, bool absent)
{
    return run_on(r, v, plain(v, HS_MEAN), absent);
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
        return plain(&r->model->statistics, HS_MEAN);
    hs_collective c = hs_with_neighbours(&r->rule, plain(&r->model->statistics, HS_NEIGHBOURS));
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
    r->mixing_seconds += hs_now() - began;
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

/* With no round on the model, a rank that takes no more steps falls behind the others for good. */
static bool goes_stale(const hs_rounds *r)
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
    if (goes_stale(r))
        return gradient_steps > 0 && r->model->statistics.count > 0 ? tick + 1 : gradient;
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
    if (goes_stale(r))
        return run_on(r, &m->statistics, statistics_mean(r), finished);
    if (background || r->in_flight)
        HS_TRY(hs_rule_complete(&r->rule));
    if (departs)
        HS_TRY(run_on(r, &m->statistics, statistics_mean(r), false));
    if (r->config->overlap > 0) {
        HS_TRY(overlap(r, r->in_flight, departs));
        r->in_flight = departs;
        return departs ? hs_rule_run(&r->rule, lr, true) : HEARSAY_OK;
    }
    read_tensors(r, &m->parameters);
    HS_TRY(hs_rule_run(&r->rule, lr, background));
    return write_tensors(r, &m->parameters);
}

/* ---- The model as a whole ---- */

hearsay_status hs_rounds_start(hs_rounds *r)
{
    hs_model *m = r->model;
    HS_TRY(run_on(r, &m->parameters, broadcast_of(&m->parameters), false));
    HS_TRY(run_on(r, &m->statistics, broadcast_of(&m->statistics), false));
    hs_rule_start(&r->rule, m->parameters.flat);
    return hs_store_wait(&m->store);
}

/* The round stays in flight, and lands again on the model that an evaluation restores. */
hearsay_status hs_take_mean_model(hs_rounds *r, bool behind)
{
    HS_TRY(hs_rule_complete(&r->rule));
    if (r->in_flight)
        HS_TRY(overlap(r, true, false));
    HS_TRY(average(r, &r->model->parameters, behind && goes_stale(r)));
    return average(r, &r->model->statistics, behind && goes_stale(r));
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
    costs.mixing += r->mixing_seconds + r->rule.mixing_seconds;
    return costs;
}

/* ---- Opening and closing ---- */

/* So that no round allocates, and a want of memory shows at the start. */
static hearsay_status reserve_lanes(hs_rounds *r)
{
    hs_model *m = r->model;
    const hs_collective all[] = {broadcast_of(&m->parameters),
                                 broadcast_of(&m->statistics),
                                 plain(&m->parameters, HS_MEAN),
                                 plain(&m->statistics, HS_MEAN),
                                 gradient_mean(r),
                                 statistics_mean(r)};
    for (size_t i = 0; i < HS_COUNT(all); i++)
        HS_TRY(hs_engine_reserve(r->engine, HS_PLAIN_LANE, &all[i]));
    hs_collective round = hs_rule_collective(&r->rule);
    return goes_stale(r) ? HEARSAY_OK : hs_engine_reserve(r->engine, HS_ROUND_LANE, &round);
}

hearsay_status hs_rounds_open(hs_rounds *r, const hs_config *config, hs_engine *engine,
                              hs_model *model, int rank)
{
    const hs_vector *x = &model->parameters, *grad = &model->gradients;
    *r = (hs_rounds){config, engine, model, .gradients = {grad->device, grad->flat, grad->count}};
    float *worked_on = x->flat;
    if (config->overlap > 0) {
        size_t bytes = x->count * sizeof(float);
        r->snapshot = hs_store_take(&model->store, x->device, bytes, "a snapshot for the overlap");
        worked_on = hs_store_take(&model->store, x->device, bytes, "a snapshot for the overlap");
    }
    if (config->narrow && goes_stale(r))
        hs_wire_narrow(&r->gradients, &model->store, hs_coding_of(config->compressor.method),
                       HS_MEAN, HS_NO_BASE, NULL);
    HS_TRY(hs_rule_open(&r->rule, config, engine, model, worked_on, rank));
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
