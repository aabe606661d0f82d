#include "runtime/rounds.h"

#include "base/clock.h"
#include "cpu/cpu.h"

#include <stdlib.h>

/* ---- Collectives over float vectors ---- */

static void fold_sum(void *self, void *out, const void *const *parts, int n, size_t count)
{
    hs_cpu_sum(out, (const float *const *)parts, n, 1, count);
}

static void fold_mean(void *self, void *out, const void *const *parts, int n, size_t count)
{
    hs_cpu_sum(out, (const float *const *)parts, n, (float)n, count);
}

static hs_collective broadcast_of(const hs_vector *v)
{
    return (hs_collective){HS_BROADCAST, v->flat, v->count, sizeof(float), .device = v->device};
}

static hs_collective over(hs_rounds *r, hs_exchange exchange, const hs_vector *v)
{
    hs_collective c = broadcast_of(v);
    c.self = r;
    if (exchange == HS_SUM || exchange == HS_MEAN) {
        c.pattern = HS_ALLREDUCE;
        c.fold = exchange == HS_SUM ? fold_sum : fold_mean;
    } else {
        c.pattern = HS_EXCHANGE;
        c.neighbours = r->neighbours;
        c.degree = r->whole.degree;
        c.greatest_degree = hs_greatest_degree(r->config->graph);
    }
    return c;
}

static void timed(double *seconds, void (*work)(const hs_round *), const hs_round *round)
{
    double began = hs_now();
    if (work && round->count > 0)
        work(round);
    *seconds += hs_now() - began;
}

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

/* Runs a collective on the user's tensors, to its end. */
static hearsay_status run_on(hs_rounds *r, const hs_vector *v, const hs_collective *c)
{
    if (v->count == 0)
        return HEARSAY_OK;
    read_tensors(r, v);
    HS_TRY(hs_engine_run(r->engine, HS_PLAIN_LANE, c));
    return write_tensors(r, v);
}

static hearsay_status average(hs_rounds *r, const hs_vector *v, bool absent)
{
    hs_collective c = over(r, HS_MEAN, v);
    c.absent = absent;
    return run_on(r, v, &c);
}

/* ---- The algorithm's round ---- */

static hs_round range_of(const hs_rounds *r, size_t first, size_t count, void *const *received)
{
    hs_round range = r->whole;
    range.count = count;
    range.x += first;
    for (int i = 0; i < HS_MAX_STATE && range.state[i]; i++)
        range.state[i] += first;
    range.received = received;
    return range;
}

static void send_range(void *self, size_t first, size_t count)
{
    const hs_rounds *r = self;
    hs_round range = range_of(r, first, count, NULL);
    r->config->algorithm->send(&range);
}

static void merge_range(void *self, size_t first, size_t count, void *const *received)
{
    const hs_rounds *r = self;
    hs_round range = range_of(r, first, count, received);
    r->config->algorithm->merge(&range);
}

static hs_collective round_of(hs_rounds *r)
{
    const hs_plan *plan = &r->config->plan;
    const hs_algorithm *algorithm = r->config->algorithm;
    hs_collective c = over(r, plan->exchange, &r->model->parameters);
    if (plan->exchange == HS_COMPRESSED) {
        c.data = r->whole.message;
        c.count = r->message_bytes;
        c.width = 1;
        c.into = r->messages;
        return c;
    }
    c.data = plan->travels == HS_X ? r->whole.x : r->whole.state[plan->travels];
    c.prepare = algorithm->send && !plan->background ? send_range : NULL;
    c.merge = algorithm->merge ? merge_range : NULL;
    return c;
}

static hearsay_status dense_round(hs_rounds *r)
{
    hs_collective c = round_of(r);
    if (!r->config->plan.background)
        return hs_engine_run(r->engine, HS_ROUND_LANE, &c);
    /* x is the user's again when this returns, so all of `send` comes first. */
    timed(&r->mixing_seconds, r->config->algorithm->send, &r->whole);
    return hs_engine_start(r->engine, HS_ROUND_LANE, &c);
}

static hearsay_status compressed_round(hs_rounds *r)
{
    const hs_algorithm *algorithm = r->config->algorithm;
    hs_device *device = r->whole.device;
    timed(&r->compression_seconds, algorithm->send, &r->whole);
    hs_collective c = round_of(r);
    HS_TRY(hs_engine_run(r->engine, HS_ROUND_LANE, &c));
    for (int j = 0; j < r->whole.degree; j++) {
        uint32_t damaged;
        hs_check_message(&r->compressor, r->messages[j], r->damaged);
        HS_TRY(device->copy(device, &damaged, r->damaged, sizeof damaged));
        if (damaged)
            return hs_fail(HEARSAY_ERROR_PEER, "rank %d sent a damaged message", r->neighbours[j]);
    }
    timed(&r->mixing_seconds, algorithm->merge, &r->whole);
    return HEARSAY_OK;
}

/* ---- Statistics: a plain mean, over the same ranks that the algorithm mixes with ---- */

static void merge_statistics(void *self, size_t first, size_t count, void *const *received)
{
    const hs_rounds *r = self;
    hs_round range = r->whole;
    range.count = count;
    range.x = r->model->statistics.flat + first;
    range.device = r->model->statistics.device;
    range.received = received;
    hs_average_neighbours(&range);
}

static hearsay_status mix_statistics(hs_rounds *r, bool absent)
{
    const hs_vector *v = &r->model->statistics;
    if (!hs_uses_graph(&r->config->plan))
        return average(r, v, absent);
    hs_collective c = over(r, HS_NEIGHBOURS, v);
    c.merge = merge_statistics;
    return run_on(r, v, &c);
}

/* ---- When rounds happen ---- */

/* With no round on the model, a rank that takes no more steps falls behind the others for good. */
static bool goes_stale(const hs_rounds *r)
{
    return r->config->plan.exchange == HS_NOTHING;
}

int64_t hs_next_round(const hs_rounds *r, int64_t tick)
{
    int64_t steps = tick / 2, gradient_steps = r->config->plan.gradient_steps;
    int64_t gradient_step = (tick + 1) / 2 + 1;
    int64_t gradient = gradient_step <= gradient_steps ? 2 * gradient_step - 1 : INT64_MAX;
    int64_t period = (int64_t)r->config->settings[HS_PERIOD].number;
    int64_t update = 2 * (steps / period + 1) * period;
    if (goes_stale(r))
        update = gradient_steps > 0 && r->model->statistics.count > 0 ? 2 * steps + 2 : INT64_MAX;
    return gradient < update ? gradient : update;
}

hearsay_status hs_run_round(hs_rounds *r, int64_t tick, double lr, bool finished)
{
    if (tick % 2 == 1)
        return average(r, &r->model->gradients, finished);
    if (goes_stale(r))
        return mix_statistics(r, finished);
    if (r->config->plan.background)
        HS_TRY(hs_engine_wait(r->engine, HS_ROUND_LANE));
    HS_TRY(mix_statistics(r, false));
    r->whole.lr = lr;
    read_tensors(r, &r->model->parameters);
    HS_TRY(r->config->plan.exchange == HS_COMPRESSED ? compressed_round(r) : dense_round(r));
    return write_tensors(r, &r->model->parameters);
}

/* ---- The model as a whole ---- */

hearsay_status hs_rounds_start(hs_rounds *r)
{
    const hs_vector *vectors[] = {&r->model->parameters, &r->model->statistics};
    for (size_t i = 0; i < HS_COUNT(vectors); i++) {
        hs_collective c = broadcast_of(vectors[i]);
        HS_TRY(run_on(r, vectors[i], &c));
    }
    hs_device *device = r->whole.device;
    for (int i = 0; i < HS_MAX_STATE; i++)
        if (r->config->plan.state[i].starts_as_model)
            device->copy(device, r->whole.state[i], r->whole.x, r->whole.count * sizeof(float));
    return hs_store_wait(&r->model->store);
}

hearsay_status hs_take_mean_model(hs_rounds *r, bool behind)
{
    HS_TRY(hs_engine_wait(r->engine, HS_ROUND_LANE));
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
    costs.compression = r->compression_seconds;
    costs.mixing += r->mixing_seconds;
    return costs;
}

/* ---- Opening and closing ---- */

static hearsay_status find_neighbours(hs_rounds *r, int rank)
{
    hs_graph graph = r->config->graph;
    int degree = hs_neighbours(graph, rank, NULL);
    r->neighbours = hs_allocate((size_t)degree, sizeof *r->neighbours, "the graph");
    r->weights = hs_allocate((size_t)degree, sizeof *r->weights, "the graph");
    if (!r->neighbours || !r->weights)
        return HEARSAY_ERROR_SYSTEM;
    hs_neighbours(graph, rank, r->neighbours);
    for (int j = 0; j < degree; j++)
        r->weights[j] = hs_edge_weight(graph, rank, r->neighbours[j]);
    r->whole.degree = degree;
    r->whole.weight = r->weights;
    return HEARSAY_OK;
}

static hearsay_status cut_into_parts(hs_rounds *r)
{
    const hs_model *model = r->model;
    r->parts = hs_allocate(model->count, sizeof *r->parts, "the table of tensors");
    if (!r->parts)
        return HEARSAY_ERROR_SYSTEM;
    bool each_tensor = r->config->settings[HS_SCOPE].number == HS_EACH_TENSOR;
    size_t n = 0;
    for (const hearsay_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        if (t->kind == HEARSAY_PARAMETER && t->count > 0) {
            n += each_tensor || n == 0;
            r->parts[n - 1] += t->count;
        }
    }
    r->compressor.parts = r->parts;
    r->compressor.part_count = n;
    return HEARSAY_OK;
}

static void *take(hs_rounds *r, size_t bytes, const char *what)
{
    return hs_store_take(&r->model->store, r->whole.device, bytes, what);
}

static hearsay_status prepare_compression(hs_rounds *r)
{
    r->compressor = r->config->compressor;
    r->compressor.device = r->whole.device;
    HS_TRY(cut_into_parts(r));
    r->message_bytes = hs_message_bytes(&r->compressor);
    r->messages = hs_allocate((size_t)r->whole.degree, sizeof(void *), "compressed messages");
    if (!r->messages)
        return HEARSAY_ERROR_SYSTEM;
    r->compressor.scratch = take(r, hs_scratch_bytes(&r->compressor), "scratch");
    r->damaged = take(r, sizeof *r->damaged, "scratch");
    r->whole.message = take(r, r->message_bytes, "a compressed message");
    for (int j = 0; j < r->whole.degree; j++)
        r->messages[j] = take(r, r->message_bytes, "a compressed message");
    r->whole.compressor = &r->compressor;
    r->whole.received = r->messages;
    return HEARSAY_OK;
}

/* So that no round allocates, and a want of memory shows at the start. */
static hearsay_status reserve_lanes(hs_rounds *r)
{
    hs_model *m = r->model;
    const hs_collective plain[] = {
        broadcast_of(&m->parameters),
        broadcast_of(&m->statistics),
        over(r, HS_MEAN, &m->parameters),
        over(r, HS_MEAN, &m->gradients),
        over(r, HS_MEAN, &m->statistics),
        over(r, hs_uses_graph(&r->config->plan) ? HS_NEIGHBOURS : HS_MEAN, &m->statistics)};
    for (size_t i = 0; i < HS_COUNT(plain); i++)
        HS_TRY(hs_engine_reserve(r->engine, HS_PLAIN_LANE, &plain[i]));
    hs_collective round = round_of(r);
    return goes_stale(r) ? HEARSAY_OK : hs_engine_reserve(r->engine, HS_ROUND_LANE, &round);
}

hearsay_status hs_rounds_open(hs_rounds *r, const hs_config *config, hs_engine *engine,
                              hs_model *model, int rank)
{
    const hs_vector *x = &model->parameters;
    const hs_plan *plan = &config->plan;
    *r = (hs_rounds){config, engine, model,
                     .whole = {x->count, x->flat, .option = plan->option, .device = x->device}};
    for (int i = 0; i < HS_MAX_STATE && plan->state[i].name; i++)
        r->whole.state[i] = take(r, x->count * sizeof(float), "the algorithm's state");
    if (hs_uses_graph(plan))
        HS_TRY(find_neighbours(r, rank));
    if (plan->exchange == HS_COMPRESSED)
        HS_TRY(prepare_compression(r));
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
    free(r->messages);
    free(r->parts);
    free(r->weights);
    free(r->neighbours);
}
