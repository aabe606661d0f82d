/* Predicting a round. The ranks mix a small model for real, and each of its bytes stands for many
 * on the links. */
#include "base/random.h"
#include "tools/simulator/harness.h"
#include "transport/collectives/pipeline.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    hs_harness harness;
    hs_conditions conditions;
    size_t count;
    double haste; /* virtual time runs this much quicker, so that long rounds need few heartbeats */

    int ready, done; /* ranks */
    double begins_at, ends_at;
    double *sums;    /* of the ranks' models, after each round and before the first */
    double *squares; /* likewise, of their entries */
    hs_usage busiest;
    hearsay_status status;
    char error[HS_ERROR_BYTES];
} forecast;

/* The ranks start on the slowest wave around a ring, so that a few rounds show the rate that lasts.
 */
static void pull_apart(const forecast *f, float *x, int rank)
{
    double angle = 2 * M_PI * rank / f->harness.experiment.ranks;
    for (size_t i = 0; i < f->count; i++)
        x[i] = (float)(cos(angle) * hs_random_signed(1, i) + sin(angle) * hs_random_signed(2, i));
}

static void observe(forecast *f, int round, const float *x)
{
    double *sum = f->sums + (size_t)round * f->count;
    for (size_t i = 0; i < f->count; i++) {
        sum[i] += x[i];
        f->squares[round] += (double)x[i] * x[i];
    }
}

/* Below this, what is left is rounding. */
static const double AGREED = 1e-6;

static double distance_after(const forecast *f, int round)
{
    double squares = f->squares[round], *sum = f->sums + (size_t)round * f->count;
    for (size_t i = 0; i < f->count; i++)
        squares -= sum[i] * sum[i] / f->harness.experiment.ranks;
    return sqrt(fmax(squares, 0));
}

static void await_all(forecast *f, hearsay_session *h, const int *count)
{
    while (*count < f->harness.experiment.ranks && hs_engine_status(h->engine) == HEARSAY_OK)
        hs_engine_progress_for(h->engine, 0.02);
}

static void note_usage(forecast *f, hs_usage before, hs_usage after)
{
    hs_usage *most = &f->busiest;
    most->bytes = fmax(most->bytes, (after.bytes - before.bytes) / f->conditions.rounds);
    most->messages =
        hs_max(most->messages, (after.messages - before.messages) / (uint64_t)f->conditions.rounds);
    most->buffer_bytes = hs_max(most->buffer_bytes, after.buffer_bytes);
    most->peers = after.peers > most->peers ? after.peers : most->peers;
}

static hearsay_status take_rounds(forecast *f, hearsay_session *h, float *x)
{
    int rank = hearsay_rank(h), ranks = hearsay_size(h);
    HS_TRY(hearsay_add_tensor(h, &(hearsay_tensor){"x", x, x + f->count, f->count}));
    HS_TRY(hearsay_start(h));
    if (f->harness.config.plan.exchange != HEARSAY_EXCHANGE_NONE)
        pull_apart(f, x, rank);
    observe(f, 0, x);
    f->ready++;
    f->begins_at = hs_scheduler_now(f->harness.scheduler) + 0.05;
    await_all(f, h, &f->ready);
    hs_engine_progress_for(h->engine, f->begins_at - hs_scheduler_now(f->harness.scheduler));

    hs_usage before = hs_sim_network_usage(f->harness.network, rank);
    for (int round = 1; round <= f->conditions.rounds; round++) {
        hs_engine_progress_for(h->engine, f->conditions.pause / f->haste);
        HS_TRY(hearsay_after_backward(h));
        HS_TRY(hearsay_after_update(h, 1));
        HS_TRY(hs_rounds_await(&h->rounds));
        observe(f, round, x);
    }
    note_usage(f, before, hs_sim_network_usage(f->harness.network, rank));
    f->ends_at = hs_scheduler_now(f->harness.scheduler);
    if (++f->done == ranks && f->conditions.when_steady)
        f->conditions.when_steady();
    await_all(f, h, &f->done);
    return HEARSAY_OK;
}

static void live(void *self, int rank)
{
    forecast *f = self;
    hearsay_session *h;
    float *x = hs_allocate(2 * f->count, sizeof *x, "a simulated model");
    hearsay_status status = hs_harness_open_session(&f->harness, rank, &h);
    if (status == HEARSAY_OK)
        status = x ? take_rounds(f, h, x) : HEARSAY_ERROR_SYSTEM;
    if (status < 0 && f->status == HEARSAY_OK) {
        f->status = status;
        hs_format(f->error, sizeof f->error, "%s", hearsay_last_error());
    }
    hearsay_close(h);
    free(x);
}

static bool goes_by_graph(const hs_config *c)
{
    return c->uses_graph || c->payload == HS_PAYLOAD_GATHERED_MESSAGES;
}

static int degree_of(const hs_config *c)
{
    return c->round == HS_ROUND_ASYNC ? 1 : c->graph.greatest_degree;
}

/* Enough for a compressor to behave, and for every rank to own a piece of an all-reduce. */
static size_t count_for(const hs_config *c, double parameters)
{
    size_t ranks = (size_t)c->plan.ranks,
           message_elements = c->payload == HS_PAYLOAD_QUANTIZED ? HS_QUANT_BLOCK : 1;
    double count = (double)(ranks * message_elements * hs_max(1, hs_min(32, 512 / ranks)));
    if (hs_config_sends_messages(c))
        count = hs_compressor_is_sparse(&c->compressor)
                    ? fmin(fmax(2048, 16 / c->compressor.density), 0x1p16)
                    : 2048;
    else if (c->uses_graph)
        count = (double)(32 * message_elements);
    return (size_t)fmin(count, parameters);
}

static int rounds_for(const hs_config *c)
{
    double ranks = c->plan.ranks, degree = goes_by_graph(c) ? degree_of(c) : ranks;
    double usual = hs_config_sends_messages(c) ? 200 : 20;
    return (int)fmax(2, fmin(usual, usual * 800 / (ranks * fmax(degree, 1))));
}

static void sum_up(const forecast *f, hs_prediction *p)
{
    int rounds = f->conditions.rounds, last = 1;
    double first = distance_after(f, 0);
    while (last < rounds && distance_after(f, last + 1) > 100 * AGREED * first)
        last++;
    int from = last / 2;
    *p = (hs_prediction){rounds, (f->ends_at - f->begins_at) * f->haste / rounds, f->busiest};
    if (first == 0)
        return;
    p->disagreement = distance_after(f, rounds) / first;
    p->rate = pow(distance_after(f, last) / distance_after(f, from), 1.0 / (last - from));
    p->disagreement *= p->disagreement > AGREED;
    p->rate *= p->rate > AGREED;
}

static double stripes_for(const hs_config *c, size_t count, double byte_scale)
{
    bool is_exchange = goes_by_graph(c);
    size_t width = hs_config_sends_messages(c) ? sizeof(uint64_t)
                   : c->payload == HS_PAYLOAD_QUANTIZED
                       ? hs_quant_block_bytes(hs_quantization_of(c->compressor.method))
                       : sizeof(float);
    hs_collective job = {is_exchange ? HS_NEIGHBOUR_EXCHANGE : HS_ALLREDUCE,
                         NULL,
                         (size_t)hs_config_payload_bytes(c, count) / width,
                         width,
                         .group = {.size = c->plan.ranks},
                         .greatest_degree = is_exchange ? degree_of(c) : 0};
    hs_collective_algorithm algorithms[2];
    hs_select_algorithms(&(hs_transport){0, c->plan.ranks, SIZE_MAX, .byte_scale = byte_scale},
                         &job, algorithms);
    return ceil((double)job.count / (double)algorithms[0].chunk);
}

/* A few stripes stand for many. Each window of them costs a round trip, so the latency grows to
 * match. */
static hs_sim_network_settings wire_up(forecast *f)
{
    const hs_config *c = &f->harness.config;
    const hs_conditions *given = &f->conditions;
    bool is_exchange = goes_by_graph(c), is_large = c->plan.ranks > 64;
    double bytes = hs_config_payload_bytes(c, (size_t)given->parameters),
           byte_scale = bytes / hs_config_payload_bytes(c, f->count);
    double chunks = stripes_for(c, (size_t)given->parameters, 0),
           most = is_large ? HS_WINDOW : 8 * HS_WINDOW;
    double cut_as = is_exchange ? byte_scale * fmin(1, (most - 1) / chunks) : byte_scale;
    double latency = given->latency * ceil(chunks / HS_WINDOW) /
                     ceil(stripes_for(c, f->count, cut_as) / HS_WINDOW);
    double seconds = (is_exchange ? degree_of(c) : 2) * bytes / given->bandwidth + 8 * latency;
    f->haste = fmax(1, 20 * seconds);
    return (hs_sim_network_settings){
        c->plan.ranks,
        .bandwidth = given->bandwidth * f->haste,
        .latency = latency / f->haste,
        .reaction = is_large ? seconds / f->haste / 200 : 0,
        .least_wait = 0.25,
        .buckets = is_exchange ? (size_t)degree_of(c) : (size_t)c->plan.ranks,
        .oob_timeout = c->settings[HS_ON_FAILURE].number == HS_OTHERS_CONTINUE,
        .max_message = SIZE_MAX,
        .byte_scale = byte_scale,
        .cut_as = cut_as};
}

static hearsay_status predict(forecast *f, hs_prediction *p)
{
    hs_harness *s = &f->harness;
    const hs_config *c = &s->config;
    hs_conditions *given = &f->conditions;
    static const char *const ours[] = {
        "algorithm.period=1",    "algorithm.schedule=", "algorithm.overlap=0",
        "algorithm.fragments=1", "run.log=quiet",       "faults.peer_timeout=1e9"};
    for (size_t i = 0; i < HS_COUNT(ours); i++)
        HS_TRY(hs_harness_override(s, "%s", ours[i]));
    if (c->plan.gradient_steps > 0 && hs_config_find(c, "algorithm.warmup"))
        HS_TRY(hs_harness_override(s, "algorithm.warmup=0"));

    /* Factors go by two plain means of equal length. The model has no shape, and plays one. */
    int means = hs_config_lowrank_ratio(c) < 1 ? 2 : 1;
    given->parameters = ceil(given->parameters * hs_config_lowrank_ratio(c) / means);
    f->count = count_for(c, given->parameters);
    given->rounds = given->rounds > 0 ? given->rounds : rounds_for(c);
    f->sums = hs_allocate((size_t)(given->rounds + 1) * f->count, sizeof(double), "the simulation");
    f->squares = hs_allocate((size_t)given->rounds + 1, sizeof(double), "the simulation");
    if (!f->sums || !f->squares)
        return HEARSAY_ERROR_SYSTEM;
    hs_sim_network_settings network_settings = wire_up(f);
    HS_TRY(hs_harness_run(s, &network_settings, live, f, INFINITY));
    if (f->status < 0)
        return hs_fail(f->status, "%s", f->error);
    sum_up(f, p);
    p->seconds *= means;
    p->busiest.bytes *= means;
    p->busiest.messages *= (uint64_t)means;
    return HEARSAY_OK;
}

hearsay_status hs_simulator_predict(hs_experiment e, hs_conditions conditions, hs_prediction *p)
{
    forecast f = {.conditions = conditions};
    hearsay_status status = hs_harness_open(&f.harness, e);
    if (status == HEARSAY_OK)
        status = predict(&f, p);
    hs_harness_close(&f.harness);
    free(f.sums);
    free(f.squares);
    return status;
}
