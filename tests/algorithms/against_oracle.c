/* Compares the library with the float64 reference of tests/support/oracle.h, after every step and
 * at the finish. Seeds choose each algorithm's settings, graph, tensor layout and steps per rank,
 * and the ranks are real processes. */
#include "algorithms/graphs/graph.h"
#include "tests/fabric/host.h"
#include "tests/support/oracle.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <math.h>
#include <stdlib.h>

SUITE(against_oracle, SLOW, .init = enter_scratch);

static const char *const NAMES[] = {"none",   "allreduce", "local_sgd",  "elastic",        "bmuf",
                                    "slowmo", "diloco",    "async_bmuf", "cocod",          "noloco",
                                    "gossip", "push_sum",  "choco",      "exact_diffusion"};
/* The first five are fixed and undirected. */
static const char *const GRAPHS[] = {"ring",
                                     "torus",
                                     "complete",
                                     "star",
                                     "hypercube",
                                     "exponential",
                                     "one_peer_exponential",
                                     "random_matching"};

typedef struct {
    uint64_t seed, counter;
} rng;

static int draw(rng *d, int bound)
{
    return (int)(hs_random(d->seed, d->counter++) % (uint64_t)bound);
}

/* Uses the library's own matching for run.seed = 1, which tests/algorithms/graphs.c checks. */
static int partner(int ranks, int rank, int round)
{
    hs_graph g = {HS_RANDOM_MATCHING, ranks, hs_random(1, 0)};
    hs_graph_neighbours(&g, rank, round, HS_SENDERS, &rank);
    return rank;
}

static const char *draw_timing(oracle *o, rng *d)
{
    bool blocks = !oracle_is(o, " elastic async_bmuf cocod ");
    bool streams = oracle_is(o, " local_sgd bmuf slowmo diloco ") && draw(d, 3) > 0;
    o->period = o->period ? o->period : 1 + draw(d, 5);
    o->change_at = draw(d, 3) == 0 ? 1 + draw(d, 8) : 0;
    o->later_period = o->change_at ? 1 + draw(d, 4) : 0;
    int shortest = o->change_at && o->later_period < o->period ? o->later_period : o->period;
    o->fragments = streams ? 1 + draw(d, shortest) : 1;
    o->overlap = blocks && draw(d, 2) ? 1 + draw(d, shortest / o->fragments) : 0;
    o->blends = streams;
    o->blend = draw(d, 3) / 4.0;
    return format(
        "algorithm.period=%d algorithm.overlap=%d algorithm.fragments=%d %s %s", o->period,
        o->overlap, o->fragments, streams ? format("algorithm.blend=%g", o->blend) : "",
        o->change_at ? format("algorithm.schedule=%d:%d", o->change_at, o->later_period) : "");
}

static const char *draw_compression(oracle *o, rng *d)
{
    o->density = (double[]){0.001, 0.1, 0.3, 1}[draw(d, 4)];
    o->sign = draw(d, 3) == 0;
    o->each_tensor = draw(d, 3) == 0;
    o->compresses = oracle_is(o, " local_sgd bmuf slowmo diloco ") && draw(d, 2);
    if (!o->compresses && !oracle_is(o, " choco "))
        return "";
    return format("compression.density=%g compression.method=%s compression.scope=%s", o->density,
                  o->sign ? "sign" : "topk", o->each_tensor ? "tensor" : "model");
}

/* Draws the experiment, and returns its settings. */
static const char *draw_settings(oracle *o, rng *d)
{
    o->partner = partner;
    o->graph = oracle_is(o, " noloco ") ? "random_matching" : o->graph;
    o->warmup = draw(d, 6);
    o->alpha = (1 + draw(d, 9)) / 5.0 / (o->ranks + 1);
    o->momentum = draw(d, 8) / 10.0;
    o->outer_lr = (5 + draw(d, 6)) / 10.0;
    o->pull = (1 + draw(d, 9)) / 10.0;
    o->gamma = (1 + draw(d, 4)) / 10.0;
    o->nesterov = oracle_is(o, " diloco ") || draw(d, 2);
    o->from_zero = draw(d, 2);
    const char *own[][2] = {
        {" local_sgd ", format("warmup=%d", o->warmup)},
        {" elastic ", format("alpha=%.17g", o->alpha)},
        {" bmuf slowmo diloco noloco async_bmuf ", format("momentum=%g", o->momentum)},
        {" bmuf slowmo diloco noloco ", format("outer_lr=%g", o->outer_lr)},
        {" bmuf slowmo ", format("nesterov=%d", o->nesterov)},
        {" async_bmuf ", format("pull=%g", o->pull)},
        {" choco ",
         format("gamma=%g algorithm.start=%s", o->gamma, o->from_zero ? "zero" : "model")},
    };
    const char *settings = format("run.log=quiet algorithm.name=%s topology.graph=%s %s", o->name,
                                  o->graph, draw_timing(o, d));
    for (size_t i = 0; i < HS_COUNT(own); i++)
        if (oracle_is(o, own[i][0]))
            settings = format("%s algorithm.%s", settings, own[i][1]);
    return format("%s %s", settings, draw_compression(o, d));
}

/* The tensors are either contiguous, or in reverse order with gaps that give any alignment. */
typedef struct {
    _Alignas(float) char bytes[2][ORACLE_COUNT * sizeof(float) + 64];
    size_t place[ORACLE_COUNT];
} memory;

enum { X, GRAD };

static float get(const memory *m, int which, int e)
{
    float value;
    memcpy(&value, m->bytes[which] + m->place[e], sizeof value);
    return value;
}

static void put(memory *m, int which, int e, float value)
{
    memcpy(m->bytes[which] + m->place[e], &value, sizeof value);
}

static void add_tensors(hearsay_session *h, oracle *o, memory *m, rng *d)
{
    bool tiny = draw(d, 4) == 0, scattered = draw(d, 2);
    size_t end = sizeof m->bytes[0];
    for (int t = 0; t < ORACLE_TENSORS; t++) {
        int count = o->tensors[t] = t == 1 ? 0 : draw(d, tiny ? 2 : ORACLE_COUNT / 3);
        end -= (size_t)count * sizeof(float) + (size_t)draw(d, 8);
        size_t place = scattered ? end : (size_t)o->count * sizeof(float);
        for (int i = 0; i < count; i++)
            m->place[o->count++] = place + (size_t)i * sizeof(float);
        ok(hearsay_add_tensor(h, &(hearsay_tensor){format("t%d", t), m->bytes[X] + place,
                                                   m->bytes[GRAD] + place, (size_t)count}));
    }
}

static void compare(const memory *m, const oracle *o, int rank, const char *when)
{
    for (int e = 0; e < o->count; e++)
        if (!(fabs(get(m, X, e) - o->x[rank][e]) <= 1e-5))
            rank_fails("%s: entry %d is %g, not %g", when, e, get(m, X, e), o->x[rank][e]);
}

static void run_and_compare(oracle *o, rng *d, const char *settings)
{
    hearsay_session *h = open_session("%s", settings);
    int rank = hearsay_rank(h), most = 0;
    memory m = {0};
    add_tensors(h, o, &m, d);
    for (int e = 0; e < o->count; e++) {
        o->x[0][e] = hs_random_signed(d->seed, (uint64_t)e);
        put(&m, X, e, rank == 0 ? (float)o->x[0][e] : NAN);
        for (int r = 0; r < o->ranks; r++)
            o->target[r][e] = hs_random_signed(d->seed + 1 + (uint64_t)r, (uint64_t)e);
    }
    for (int r = 0; r < o->ranks; r++)
        most = o->steps[r] > most ? o->steps[r] : most;
    ok(hearsay_start(h));
    oracle_start(o);

    for (int step = 1; step <= most; step++) {
        float lr = step == 6 ? 0 : (float)(4 + draw(d, 12)) / 64;
        oracle_step(o, step, lr);
        if (step > o->steps[rank])
            continue;
        for (int e = 0; e < o->count; e++)
            put(&m, GRAD, e, get(&m, X, e) - (float)o->target[rank][e]);
        ok(hearsay_after_backward(h));
        for (int e = 0; e < o->count; e++)
            put(&m, X, e, get(&m, X, e) - lr * get(&m, GRAD, e));
        ok(hearsay_after_update(h, lr));
        compare(&m, o, rank, format("%s, step %d", settings, step));
    }
    ok(hearsay_finish(h));
    oracle_finish(o);
    compare(&m, o, 0, format("%s, finished", settings));
    REQUIRE(hearsay_steps_done(h) == o->steps[rank]);
    for (int e = 0; e < o->count; e++)
        printf("%a ", get(&m, X, e));
    close_session(h);
}

RANK_PROGRAM(sweep)
{
    int ranks = (int)strtol(argument, NULL, 10);
    uint64_t seed = 10000 * (uint64_t)ranks;
    printf("models:");
    for (size_t i = 0; i < HS_COUNT(NAMES); i++) {
        oracle kind = {NAMES[i]};
        size_t variants = oracle_is(&kind, " gossip push_sum ")                ? HS_COUNT(GRAPHS)
                          : oracle_is(&kind, " choco exact_diffusion ")        ? 5
                          : oracle_is(&kind, " local_sgd bmuf slowmo diloco ") ? 3
                                                                               : 2;
        /* Two consecutive job sizes cover every graph between them. */
        size_t stride = variants > 3 ? 2 : 1;
        for (size_t variant = (size_t)ranks % stride; variant < variants; variant += stride) {
            bool fits = variant != 4 || (ranks & (ranks - 1)) == 0;
            rng d = {seed += 20, 0};
            oracle o = {NAMES[i], GRAPHS[fits ? variant : 3], ranks};
            bool is_even = draw(&d, 2);
            for (int r = 0; r < ranks; r++)
                o.steps[r] = is_even ? 12 : draw(&d, 14);
            run_and_compare(&o, &d, draw_settings(&o, &d));
        }
    }
}

RANK_PROGRAM(unequal_steps)
{
    printf("models:");
    for (size_t i = 0; i < HS_COUNT(NAMES); i++) {
        rng d = {77 + i, 0};
        oracle o = {NAMES[i], "ring", 4, .period = 8, .steps = {100, 100, 93, 0}};
        run_and_compare(&o, &d, draw_settings(&o, &d));
    }
}

static void expect_one_model(job j)
{
    for (int rank = 1; rank < j.size; rank++)
        cr_expect_str_eq(j.ranks[rank].output, j.ranks[0].output);
    expect_text(j.ranks[0].output, "0x1.");
}

#define SWEEP(ranks, provider)                                                                     \
    Test(against_oracle, every_algorithm_matches_on_##ranks##_ranks)                               \
    {                                                                                              \
        expect_one_model(                                                                          \
            run_job((job){"sweep", ranks, "transport.provider=" provider, .argument = #ranks}));   \
    }

SWEEP(1, "auto")
SWEEP(2, "tcp;ofi_rxm")
SWEEP(3, "shm")
SWEEP(4, "net")
SWEEP(5, "shm")
SWEEP(6, "net")
SWEEP(7, "net")
SWEEP(8, "net")
SWEEP(9, "net")

Test(against_oracle, ranks_of_100_100_93_and_0_steps_finish_with_one_model)
{
    expect_one_model(run_job((job){"unequal_steps", 4}));
    /* The barrier of the finished ranks must not take the receives that the rounds need. */
    expect_one_model(run_job((job){"unequal_steps", 4, NULL, STAND_IN "few_receives"}));
}
