#include "runtime/rounds.h"

#include "base/clock.h"
#include "cpu/cpu.h"

#include <stdlib.h>
#include <string.h>

/* ---- Collectives over float vectors ---- */

static void fold_sum(void *self, void *out, const void *const *parts, int n, size_t count)
{
    hs_cpu_sum(out, (const float *const *)parts, n, 1, count);
}

static void fold_mean(void *self, void *out, const void *const *parts, int n, size_t count)
{
    hs_cpu_sum(out, (const float *const *)parts, n, (float)n, count);
}

static hs_collective over(hs_rounds *r, hs_exchange exchange, float *data, size_t count)
{
    hs_collective c = {.data = data, .count = count, .width = sizeof(float), .self = r};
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

static void transcribe(hs_rounds *r, void (*direction)(const hs_vector *), const hs_vector *v)
{
    if (!v->segments)
        return;
    double began = hs_now();
    direction(v);
    r->mixing_seconds += hs_now() - began;
}

/* Runs a collective on the user's tensors, to its end. */
static hearsay_status run_on(hs_rounds *r, const hs_vector *v, const hs_collective *c)
{
    if (v->count == 0)
        return HEARSAY_OK;
    transcribe(r, hs_vector_read, v);
    HS_TRY(hs_engine_run(r->engine, HS_PLAIN_LANE, c));
    transcribe(r, hs_vector_write, v);
    return HEARSAY_OK;
}

static hearsay_status average(hs_rounds *r, const hs_vector *v, bool absent)
{
    hs_collective c = over(r, HS_MEAN, v->flat, v->count);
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

static hearsay_status dense_round(hs_rounds *r)
{
    const hs_plan *plan = &r->config->plan;
    const hs_algorithm *algorithm = r->config->algorithm;
    float *travels = plan->travels == HS_X ? r->whole.x : r->whole.state[plan->travels];
    hs_collective c = over(r, plan->exchange, travels, r->whole.count);
    c.merge = algorithm->merge ? merge_range : NULL;
    if (!plan->background) {
        c.prepare = algorithm->send ? send_range : NULL;
        return hs_engine_run(r->engine, HS_ROUND_LANE, &c);
    }
    /* x is the user's again when this returns, so all of `send` comes first. */
    timed(&r->mixing_seconds, algorithm->send, &r->whole);
    return hs_engine_start(r->engine, HS_ROUND_LANE, &c);
}

static void keep_messages(void *self, size_t first, size_t count, void *const *received)
{
    const hs_rounds *r = self;
    for (int j = 0; j < r->whole.degree; j++)
        memcpy((char *)r->messages[j] + first, received[j], count);
}

static hearsay_status compressed_round(hs_rounds *r)
{
    const hs_algorithm *algorithm = r->config->algorithm;
    timed(&r->compression_seconds, algorithm->send, &r->whole);
    hs_collective c = over(r, HS_COMPRESSED, r->whole.message, r->message_bytes);
    c.width = 1;
    c.merge = keep_messages;
    HS_TRY(hs_engine_run(r->engine, HS_ROUND_LANE, &c));
    for (int j = 0; j < r->whole.degree; j++) {
        if (!hs_message_is_sound(&r->compressor, r->messages[j]))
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
    range.received = received;
    hs_average_neighbours(&range);
}

static hearsay_status mix_statistics(hs_rounds *r, bool absent)
{
    const hs_vector *v = &r->model->statistics;
    if (!hs_uses_graph(&r->config->plan))
        return average(r, v, absent);
    hs_collective c = over(r, HS_NEIGHBOURS, v->flat, v->count);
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
    transcribe(r, hs_vector_read, &r->model->parameters);
    HS_TRY(r->config->plan.exchange == HS_COMPRESSED ? compressed_round(r) : dense_round(r));
    transcribe(r, hs_vector_write, &r->model->parameters);
    return HEARSAY_OK;
}

/* ---- The model as a whole ---- */

hearsay_status hs_rounds_start(hs_rounds *r)
{
    const hs_vector *vectors[] = {&r->model->parameters, &r->model->statistics};
    for (size_t i = 0; i < HS_COUNT(vectors); i++) {
        hs_collective c = {HS_BROADCAST, vectors[i]->flat, vectors[i]->count,
                           .width = sizeof(float)};
        HS_TRY(run_on(r, vectors[i], &c));
    }
    hs_device *device = r->whole.device;
    for (int i = 0; i < HS_MAX_STATE; i++)
        if (r->config->plan.state[i].starts_as_model)
            device->copy(device, r->whole.state[i], r->whole.x, r->whole.count * sizeof(float));
    return HEARSAY_OK;
}

hearsay_status hs_take_mean_model(hs_rounds *r, bool behind)
{
    HS_TRY(hs_engine_wait(r->engine, HS_ROUND_LANE));
    HS_TRY(average(r, &r->model->parameters, behind && goes_stale(r)));
    return average(r, &r->model->statistics, behind && goes_stale(r));
}

hearsay_status hs_save_own_model(hs_rounds *r)
{
    const hs_vector *x = &r->model->parameters, *s = &r->model->statistics;
    hs_device *device = r->whole.device;
    r->snapshot = device->allocate(device, (x->count + s->count) * sizeof(float),
                                   "this rank's own model, during an evaluation");
    if (!r->snapshot)
        return HEARSAY_ERROR_SYSTEM;
    hs_vector_read(x);
    hs_vector_read(s);
    device->copy(device, r->snapshot, x->flat, x->count * sizeof(float));
    device->copy(device, r->snapshot + x->count, s->flat, s->count * sizeof(float));
    return HEARSAY_OK;
}

void hs_restore_own_model(hs_rounds *r)
{
    const hs_vector *x = &r->model->parameters, *s = &r->model->statistics;
    hs_device *device = r->whole.device;
    device->copy(device, x->flat, r->snapshot, x->count * sizeof(float));
    device->copy(device, s->flat, r->snapshot + x->count, s->count * sizeof(float));
    hs_vector_write(x);
    hs_vector_write(s);
    device->release(device, r->snapshot);
    r->snapshot = NULL;
}

hs_costs hs_rounds_costs(const hs_rounds *r)
{
    hs_costs costs = hs_engine_costs(r->engine);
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

static hearsay_status prepare_compression(hs_rounds *r)
{
    hs_device *device = r->whole.device;
    r->compressor = r->config->compressor;
    r->compressor.device = device;
    HS_TRY(cut_into_parts(r));
    r->message_bytes = hs_message_bytes(&r->compressor);
    r->compressor.scratch = device->allocate(device, hs_scratch_bytes(&r->compressor), "scratch");
    r->whole.message = device->allocate(device, r->message_bytes, "compressed messages");
    r->messages = hs_allocate((size_t)r->whole.degree, sizeof(void *), "compressed messages");
    if (!r->compressor.scratch || !r->whole.message || !r->messages)
        return HEARSAY_ERROR_SYSTEM;
    for (int j = 0; j < r->whole.degree; j++) {
        r->messages[j] = device->allocate(device, r->message_bytes, "compressed messages");
        if (!r->messages[j])
            return HEARSAY_ERROR_SYSTEM;
    }
    r->whole.compressor = &r->compressor;
    r->whole.received = r->messages;
    return HEARSAY_OK;
}

hearsay_status hs_rounds_open(hs_rounds *r, const hs_config *config, hs_engine *engine,
                              hs_model *model, int rank)
{
    const hs_vector *x = &model->parameters;
    const hs_plan *plan = &config->plan;
    *r = (hs_rounds){config, engine, model,
                     .whole = {x->count, x->flat, .option = plan->option, .device = x->device}};
    for (int i = 0; i < HS_MAX_STATE && plan->state[i].name; i++) {
        r->whole.state[i] =
            x->device->allocate(x->device, x->count * sizeof(float), "the algorithm's state");
        if (!r->whole.state[i])
            return HEARSAY_ERROR_SYSTEM;
    }
    if (hs_uses_graph(plan))
        HS_TRY(find_neighbours(r, rank));
    return plan->exchange == HS_COMPRESSED ? prepare_compression(r) : HEARSAY_OK;
}

void hs_rounds_close(hs_rounds *r)
{
    hs_device *device = r->whole.device;
    if (!device)
        return;
    for (int i = 0; i < HS_MAX_STATE; i++)
        device->release(device, r->whole.state[i]);
    for (int j = 0; r->messages && j < r->whole.degree; j++)
        device->release(device, r->messages[j]);
    device->release(device, r->whole.message);
    device->release(device, r->compressor.scratch);
    device->release(device, r->snapshot);
    free(r->messages);
    free(r->parts);
    free(r->weights);
    free(r->neighbours);
}
