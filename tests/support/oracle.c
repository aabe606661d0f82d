#include "tests/support/oracle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

/* Whether the algorithm is among `names`, each of which has a space before and after it. */
bool oracle_is(const oracle *o, const char *names)
{
    const char *at = names;
    while ((at = strstr(at + 1, o->name)) && (at[-1] != ' ' || at[strlen(o->name)] != ' '))
        continue;
    return at != NULL;
}

static bool adjacent(int a, int b, int around)
{
    return a != b && ((a + 1) % around == b || (b + 1) % around == a);
}

/* Whether i sends to j. */
static bool linked(const oracle *o, int i, int j)
{
    static const int torus_columns[] = {0, 1, 2, 3, 2, 5, 3, 7, 4, 3};
    int c = torus_columns[o->ranks];
    int ahead = (j - i + o->ranks) % o->ranks, doublings = (int)ceil(log2(o->ranks));
    if (is(o->graph, "exponential"))
        return __builtin_popcount((unsigned)ahead) == 1;
    if (is(o->graph, "one_peer_exponential"))
        return i != j && ahead == 1 << o->round % doublings;
    if (is(o->graph, "random_matching"))
        return i != j && o->partner(o->ranks, i, o->round) == j;
    if (is(o->graph, "ring"))
        return adjacent(i, j, o->ranks);
    if (is(o->graph, "torus"))
        return (i / c == j / c && adjacent(i % c, j % c, c)) ||
               (i % c == j % c && adjacent(i / c, j / c, o->ranks / c));
    if (is(o->graph, "hypercube"))
        return __builtin_popcount((unsigned)(i ^ j)) == 1;
    return i != j && (is(o->graph, "complete") || i == 0 || j == 0);
}

static int degree(const oracle *o, int i)
{
    int n = 0;
    for (int j = 0; j < o->ranks; j++)
        n += linked(o, i, j);
    return n;
}

/* out = W·in */
static void gossip(const oracle *o, oracle_vectors out, oracle_vectors in)
{
    for (int i = 0; i < o->ranks; i++) {
        double w[ORACLE_RANKS] = {0};
        w[i] = 1;
        for (int j = 0; j < o->ranks; j++) {
            if (is(o->name, "push_sum")) {
                w[j] = i == j || linked(o, j, i) ? 1.0 / (1 + degree(o, j)) : 0;
            } else if (linked(o, j, i)) {
                w[j] = 1 / (1 + fmax(degree(o, i), degree(o, j)));
                w[i] -= w[j];
            }
        }
        for (int e = 0; e < o->count; e++) {
            out[i][e] = 0;
            for (int j = 0; j < o->ranks; j++)
                out[i][e] += w[j] * in[j][e];
        }
    }
}

static void compress(const oracle *o, double *q, const double *v, int count)
{
    double norm = 0, k = fmax(1, round(o->density * count));
    for (int e = 0; e < count; e++)
        norm += fabs(v[e]);
    for (int e = 0; e < count; e++) {
        int ahead = 0;
        for (int f = 0; f < count; f++)
            ahead += fabs(v[f]) > fabs(v[e]) || (fabs(v[f]) == fabs(v[e]) && f < e);
        q[e] = o->sign ? (v[e] < 0 ? -norm : norm) / count : ahead < k ? v[e] : 0;
    }
}

/* Compresses the latest fragment of v, either as a whole or tensor by tensor. */
static void compress_fragment(const oracle *o, double *q, const double *v)
{
    for (int t = 0, start = 0; t < ORACLE_TENSORS; start += o->tensors[t++]) {
        int first = o->each_tensor && start > o->first ? start : o->first;
        int end = o->each_tensor && start + o->tensors[t] < o->end ? start + o->tensors[t] : o->end;
        if (first < end)
            compress(o, q + first, v + first, end - first);
    }
}

/* Every rank r, and every entry e of the latest fragment. */
#define FOR_ALL(o)                                                                                 \
    for (int r = 0; r < (o)->ranks; r++)                                                           \
        for (int e = (o)->first; e < (o)->end; e++)

/* ---- The rules on a graph ---- */

static void choco(oracle *o)
{
    oracle_vectors v = {{0}}, q = {{0}}, mixed = {{0}};
    FOR_ALL (o)
        v[r][e] = o->x[r][e] - o->z[r][e];
    for (int r = 0; r < o->ranks; r++)
        compress_fragment(o, q[r], v[r]);
    gossip(o, mixed, q);
    FOR_ALL (o) {
        o->m[r][e] += mixed[r][e];
        o->z[r][e] += q[r][e];
        o->x[r][e] += o->gamma * (o->m[r][e] - o->z[r][e]);
    }
}

static void push_sum(oracle *o)
{
    oracle_vectors y = {{0}}, w = {{0}}, next_w = {{0}};
    FOR_ALL (o) {
        y[r][e] = o->z[r][e] + o->x[r][e] - o->m[r][e];
        w[r][e] = o->w[r];
    }
    gossip(o, o->z, y);
    gossip(o, next_w, w);
    FOR_ALL (o) {
        o->w[r] = next_w[r][e];
        o->m[r][e] = o->x[r][e] = o->z[r][e] / o->w[r];
    }
}

static void with_neighbours(oracle *o)
{
    oracle_vectors v = {{0}}, mixed = {{0}};
    FOR_ALL (o)
        v[r][e] = o->x[r][e] + (is(o->name, "exact_diffusion") ? o->m[r][e] : 0);
    gossip(o, mixed, v);
    FOR_ALL (o) {
        double *x = &o->x[r][e], *z = &o->z[r][e], *m = &o->m[r][e], y = mixed[r][e];
        if (is(o->name, "exact_diffusion")) {
            y = (v[r][e] + y) / 2;
            *m = y - *x;
        } else if (is(o->name, "noloco")) {
            *m = o->momentum * *m + o->outer_lr * (y - *z);
            y = *z += *m;
        }
        *x = y;
    }
}

/* ---- The rules that go through a mean ---- */

/* Computes the mean of the models as each rank receives it, after any compression. */
static void take_mean(oracle *o, oracle_vectors mean)
{
    oracle_vectors v = {{0}}, q = {{0}};
    double sum[ORACLE_COUNT] = {0},
           (*base)[ORACLE_COUNT] = is(o->name, "local_sgd") ? o->base : o->z;
    FOR_ALL (o)
        v[r][e] = o->x[r][e] - base[r][e] + o->residual[r][e];
    for (int r = 0; o->compresses && r < o->ranks; r++)
        compress_fragment(o, q[r], v[r]);
    FOR_ALL (o) {
        sum[e] += o->compresses ? q[r][e] : o->x[r][e];
        o->residual[r][e] = v[r][e] - q[r][e];
    }
    FOR_ALL (o)
        o->base[r][e] = mean[r][e] = sum[e] / o->ranks + (o->compresses ? base[r][e] : 0);
}

static void outer_step(oracle *o, int r, int e, double mean)
{
    double *z = &o->z[r][e], *m = &o->m[r][e], d = *z - mean;
    double unit = is(o->name, "slowmo") ? o->lr[r] : 1, step = unit * o->momentum * *m + d;
    *m = o->momentum * *m + (unit > 0 ? d / unit : 0);
    o->x[r][e] = *z -= o->outer_lr * (o->nesterov ? d + o->momentum * step : step);
}

/* z[0] stands for the z of every rank. */
static void towards_anchor(oracle *o, int e)
{
    double *z = &o->z[0][e], old = *z;
    *z = is(o->name, "elastic") ? old : 0;
    for (int r = 0; r < o->ranks; r++) {
        double *x = &o->x[r][e], *u = &o->m[r][e], lr = o->lr[r];
        if (is(o->name, "elastic")) {
            *z += o->alpha * (*x - old);
            *x -= o->alpha * (*x - old);
        } else {
            *x = (1 - o->pull) * *x + o->pull * old;
            *u = o->momentum * *u + (lr > 0 ? (old - *x) / lr : 0);
            *z += (lr > 0 ? old - lr * *u : *x) / o->ranks;
        }
    }
}

static void central(oracle *o)
{
    oracle_vectors mean = {{0}};
    FOR_ALL (o)
        if (is(o->name, "cocod"))
            o->z[r][e] = o->x[r][e] += o->m[r][e] - o->z[r][e];
    take_mean(o, mean);
    FOR_ALL (o) {
        if (oracle_is(o, " bmuf slowmo diloco "))
            outer_step(o, r, e, mean[r][e]);
        else
            *(is(o->name, "cocod") ? &o->m[r][e] : &o->x[r][e]) = mean[r][e];
    }
}

/* ---- The run ---- */

void oracle_start(oracle *o)
{
    o->end = o->count;
    FOR_ALL (o) {
        o->base[r][e] = o->x[r][e] = o->x[0][e];
        o->z[r][e] = is(o->name, "choco") && o->from_zero ? 0 : o->x[0][e];
        o->m[r][e] = oracle_is(o, " choco cocod push_sum ") ? o->z[r][e] : 0;
        o->w[r] = 1;
    }
}

static void descend(oracle *o, int step, double lr)
{
    bool shared = is(o->name, "allreduce") || (is(o->name, "local_sgd") && step <= o->warmup);
    for (int e = 0; e < o->count; e++) {
        double sum = 0, stepping = 0;
        for (int r = 0; r < o->ranks; r++) {
            sum += step <= o->steps[r] ? o->x[r][e] - o->target[r][e] : 0;
            stepping += step <= o->steps[r];
        }
        for (int r = 0; r < o->ranks; r++)
            if (step <= o->steps[r])
                o->x[r][e] -= lr * (shared ? sum / stepping : o->x[r][e] - o->target[r][e]);
    }
    for (int r = 0; r < o->ranks; r++)
        o->lr[r] = step <= o->steps[r] ? lr : o->lr[r];
}

static bool has_rounds(const oracle *o)
{
    return !is(o->name, "none") && !is(o->name, "allreduce");
}

static void run_round(oracle *o)
{
    if (is(o->name, "choco"))
        choco(o);
    else if (is(o->name, "push_sum"))
        push_sum(o);
    else if (oracle_is(o, " gossip exact_diffusion noloco "))
        with_neighbours(o);
    else if (oracle_is(o, " elastic async_bmuf "))
        for (int e = 0; e < o->count; e++)
            towards_anchor(o, e);
    else
        central(o);
}

static void apply_round(oracle *o)
{
    FOR_ALL (o) {
        double *x = &o->x[r][e], result = o->result[r][e];
        if (o->applies_at > 0)
            *x = o->blends ? o->blend * *x + (1 - o->blend) * result : *x + result - o->sent[r][e];
    }
    o->applies_at = 0;
}

void oracle_step(oracle *o, int step, double lr)
{
    descend(o, step, lr);
    if (step == o->applies_at)
        apply_round(o);
    int period = o->later_period && o->began >= o->change_at ? o->later_period : o->period;
    if (!has_rounds(o) ||
        step < o->began + (double)((o->fragments_done + 1) * period) / o->fragments)
        return;
    o->first = o->count * o->fragments_done / o->fragments;
    o->end = o->count * ++o->fragments_done / o->fragments;
    memcpy(o->sent, o->x, sizeof o->x);
    run_round(o);
    memcpy(o->result, o->x, sizeof o->x);
    memcpy(o->x, o->sent, sizeof o->x);
    o->applies_at = step + o->overlap;
    if (o->overlap == 0)
        apply_round(o);
    if (o->fragments_done == o->fragments) {
        o->round++;
        o->began = step;
        o->fragments_done = 0;
    }
}

void oracle_finish(oracle *o)
{
    apply_round(o);
    int most = 0;
    for (int r = 0; r < o->ranks; r++)
        most = o->steps[r] > most ? o->steps[r] : most;
    for (int e = 0; e < o->count; e++) {
        double sum = 0, counted = 0;
        for (int r = 0; r < o->ranks; r++) {
            bool counts = has_rounds(o) || o->steps[r] == most;
            sum += counts ? o->x[r][e] : 0;
            counted += counts;
        }
        o->x[0][e] = sum / counted;
    }
}
