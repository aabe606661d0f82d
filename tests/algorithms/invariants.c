/* Checks each algorithm's invariant after every round. Ranks are real processes that make random
 * local updates, then gather all ranks' models and state to test the invariant. */
#include "runtime/lifecycle/session.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <math.h>
#include <stdlib.h>

SUITE(invariants, SLOW | THREADED, .init = enter_scratch);

enum { COUNT = 32, ROUNDS = 12, MAX_SIZE = 5 };

typedef double per_rank[MAX_SIZE][COUNT];

/* What all ranks hold, before and after a round. State is in the algorithm's declared order. */
typedef struct {
    int n;
    const hs_config *config;
    per_rank x_before, x, first_before, first, second;
} snapshot;

static void collect(hearsay_session *h, per_rank all, const float *own)
{
    memset(all, 0, sizeof(per_rank));
    for (int e = 0; own && e < COUNT; e++)
        all[hearsay_rank(h)][e] = (double)own[e] * hearsay_size(h);
    ok(hearsay_average(h, (double *)all, sizeof(per_rank) / sizeof(double)));
}

static double total(const snapshot *v, const per_rank all, int e)
{
    double sum = 0;
    for (int r = 0; r < v->n; r++)
        sum += all[r][e];
    return sum;
}

static bool near(double a, double b)
{
    return fabs(a - b) < 2e-5;
}

static bool conserves_the_mean(const snapshot *v, int e)
{
    return near(total(v, v->x, e), total(v, v->x_before, e));
}

static bool is_replicated(const snapshot *v, const per_rank all, int e)
{
    for (int r = 1; r < v->n; r++)
        if (all[r][e] != all[0][e])
            return false;
    return true;
}

static bool none(const snapshot *v, int e)
{
    return v->x[0][e] == v->x_before[0][e] && !is_replicated(v, v->x, e);
}

static bool allreduce(const snapshot *v, int e)
{
    return is_replicated(v, v->x, e);
}

static bool local_sgd(const snapshot *v, int e)
{
    return conserves_the_mean(v, e) && is_replicated(v, v->x, e);
}

static bool elastic(const snapshot *v, int e)
{
    return is_replicated(v, v->first, e) && v->first[0][e] != v->first_before[0][e] &&
           near(v->first[0][e] + total(v, v->x, e),
                v->first_before[0][e] + total(v, v->x_before, e));
}

static bool bmuf(const snapshot *v, int e)
{
    return is_replicated(v, v->first, e) && is_replicated(v, v->second, e) &&
           is_replicated(v, v->x, e) && v->x[0][e] == v->first[0][e];
}

static bool async_bmuf_without_momentum(const snapshot *v, int e)
{
    return is_replicated(v, v->first, e) && near(v->first[0][e], total(v, v->x, e) / v->n);
}

static bool gossip(const snapshot *v, int e)
{
    return conserves_the_mean(v, e) && v->x[0][e] != v->x_before[0][e];
}

static bool exact_diffusion(const snapshot *v, int e)
{
    return conserves_the_mean(v, e) && near(total(v, v->first, e), 0) && v->first[0][e] != 0;
}

static bool choco(const snapshot *v, int e)
{
    for (int i = 0; i < v->n; i++) {
        hs_links l = {MAX_SIZE, 0, (int[MAX_SIZE]){0}, (float[MAX_SIZE]){0},
                      .receivers = (int[MAX_SIZE]){0}};
        hs_links_fill(&l, &v->config->graph, i, 0);
        double s = 0;
        for (int j = 0; j < l.degree; j++)
            s += l.weights[j] * (v->first[l.senders[j]][e] - v->first[i][e]);
        if (!near(v->second[i][e], s))
            return false;
    }
    return conserves_the_mean(v, e);
}

static void check(const char *settings, bool (*holds)(const snapshot *, int), uint64_t seed)
{
    toy t = start_toy(open_session("run.log=quiet algorithm.name=%s", settings), COUNT);
    hearsay_session *h = t.h;
    float *const *state = h->rounds.algorithm.whole.state;
    static snapshot v;
    v = (snapshot){hearsay_size(h), &h->config};
    for (uint64_t round = 0; round < ROUNDS; round++) {
        float lr = 0.3F + 0.2F * hs_random_signed(seed, round);
        for (uint64_t e = 0; e < COUNT; e++)
            t.grad[e] = hs_random_signed(seed * 100 + (uint64_t)hearsay_rank(h), round * COUNT + e);
        ok(hearsay_after_backward(h));
        for (int e = 0; e < COUNT; e++)
            t.x[e] -= lr * t.grad[e];
        collect(h, v.x_before, t.x);
        collect(h, v.first_before, state[0]);
        ok(hearsay_after_update(h, lr));
        ok(hs_engine_wait(h->engine, HS_ROUND_STREAM));
        collect(h, v.x, t.x);
        collect(h, v.first, state[0]);
        collect(h, v.second, state[1]);
        for (int e = 0; e < COUNT; e++)
            if (!holds(&v, e))
                rank_fails("%s breaks its invariant in round %d", settings, (int)round);
    }
    close_toy(&t);
}

RANK_PROGRAM(check_invariants)
{
    uint64_t seed = strtoul(argument, NULL, 10);
    check("none", none, seed);
    check("allreduce", allreduce, seed);
    check("local_sgd", local_sgd, seed);
    check("elastic", elastic, seed);
    check("bmuf algorithm.nesterov=yes", bmuf, seed);
    check("async_bmuf algorithm.momentum=0", async_bmuf_without_momentum, seed);
    check("gossip topology.graph=star", gossip, seed);
    check("slowmo", bmuf, seed);
    check("cocod", conserves_the_mean, seed);
    check("exact_diffusion topology.graph=star", exact_diffusion, seed);
    check("gossip topology.graph=star topology.budget=0.6", conserves_the_mean, seed);
    check("choco compression.density=0.1 algorithm.start=zero", choco, seed);
    check("choco compression.method=sign topology.graph=star", choco, seed);
}

Test(invariants, each_algorithms_invariant_holds_after_every_round)
{
    for (int size = 2; size <= MAX_SIZE; size += 3)
        run_job(
            (job){"check_invariants", size, "transport.provider=net", NULL, format("%d", size)});
}

/* CHOCO's default γ must lead to consensus, not to divergence. */
RANK_PROGRAM(reach_consensus)
{
    toy t = start_toy(open_session("algorithm.name=choco %s", argument), 1000);
    for (uint64_t e = 0; e < t.count; e++)
        t.x[e] = hs_random_signed((uint64_t)hearsay_rank(t.h), e);
    for (int round = 0; round < 1500; round++)
        ok(hearsay_after_update(t.h, 0));
    float own[1000];
    memcpy(own, t.x, sizeof own);
    ok(hearsay_finish(t.h));
    double distance = 0; /* from the mean: about 16 at the start */
    for (size_t e = 0; e < t.count; e++)
        distance = hypot(distance, own[e] - t.x[e]);
    REQUIRE(distance < 0.16);
    close_toy(&t);
}

Test(invariants, chocos_default_gamma_reaches_consensus)
{
    const char *compressors[] = {"compression.density=0.01",
                                 "compression.density=0.1",
                                 "compression.density=1",
                                 "compression.method=sign",
                                 "compression.method=randomk compression.density=0.1",
                                 "compression.method=qsgd compression.levels=7"};
    for (size_t i = 0; i < HS_COUNT(compressors); i++)
        run_job((job){"reach_consensus", 4, .argument = compressors[i]});
}
