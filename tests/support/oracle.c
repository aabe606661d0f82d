#include "tests/support/oracle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool is(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static bool adjacent(int a, int b, int around)
{
    return a != b && ((a + 1) % around == b || (b + 1) % around == a);
}

static bool linked(const oracle *o, int i, int j)
{
    static const int torus_columns[] = {0, 1, 2, 3, 2, 5, 3, 7, 4, 3};
    int c = torus_columns[o->ranks];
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
            if (linked(o, i, j)) {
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

static void choco(oracle *o)
{
    oracle_vectors q = {{0}}, mixed;
    for (int r = 0; r < o->ranks; r++) {
        double v[ORACLE_COUNT] = {0};
        for (int e = 0; e < o->count; e++)
            v[e] = o->x[r][e] - o->z[r][e];
        if (!o->each_tensor)
            compress(o, q[r], v, o->count);
        for (int t = 0, first = 0; o->each_tensor && t < ORACLE_TENSORS; first += o->tensors[t++])
            compress(o, q[r] + first, v + first, o->tensors[t]);
    }
    gossip(o, mixed, q);
    for (int r = 0; r < o->ranks; r++) {
        for (int e = 0; e < o->count; e++) {
            o->m[r][e] += mixed[r][e];
            o->z[r][e] += q[r][e];
            o->x[r][e] += o->gamma * (o->m[r][e] - o->z[r][e]);
        }
    }
}

/* The rules that go through an all-reduce, for one entry. z[0] and m[0] stand for all ranks'. */
static void central(oracle *o, int e)
{
    double mean = 0, *z = &o->z[0][e], *m = &o->m[0][e], old = *z;
    for (int r = 0; r < o->ranks; r++)
        mean += o->x[r][e] / o->ranks;
    if (is(o->name, "bmuf")) {
        *m = o->momentum * *m + (old - mean);
        *z -= o->outer_lr * (o->nesterov ? (old - mean) + o->momentum * *m : *m);
    } else if (is(o->name, "async_bmuf")) {
        *z = 0;
    }
    for (int r = 0; r < o->ranks; r++) {
        double *x = &o->x[r][e], *u = &o->m[r][e], lr = o->lr[r];
        if (is(o->name, "elastic")) {
            *z += o->alpha * (*x - old);
            *x -= o->alpha * (*x - old);
        } else if (is(o->name, "async_bmuf")) {
            *x = (1 - o->pull) * *x + o->pull * old;
            *u = o->momentum * *u + (lr > 0 ? (old - *x) / lr : 0);
            *z += (lr > 0 ? old - lr * *u : *x) / o->ranks;
        } else {
            *x = is(o->name, "bmuf") ? *z : mean;
        }
    }
}

void oracle_start(oracle *o)
{
    for (int r = 0; r < o->ranks; r++) {
        for (int e = 0; e < o->count; e++) {
            o->x[r][e] = o->x[0][e];
            o->z[r][e] = is(o->name, "choco") && o->from_zero ? 0 : o->x[0][e];
            o->m[r][e] = is(o->name, "choco") ? o->z[r][e] : 0;
        }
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

static void play_round(oracle *o)
{
    if (is(o->name, "choco")) {
        choco(o);
    } else if (is(o->name, "gossip")) {
        oracle_vectors before;
        memcpy(before, o->x, sizeof before);
        gossip(o, o->x, before);
    } else {
        for (int e = 0; e < o->count; e++)
            central(o, e);
    }
}

static void land(oracle *o)
{
    for (int r = 0; r < o->ranks; r++)
        for (int e = 0; e < o->count; e++)
            o->x[r][e] += o->change[r][e];
    memset(o->change, 0, sizeof o->change);
}

void oracle_step(oracle *o, int step, double lr)
{
    descend(o, step, lr);
    if (step % o->period == o->overlap % o->period)
        land(o);
    if (!has_rounds(o) || step % o->period != 0)
        return;
    oracle_vectors snapshot;
    memcpy(snapshot, o->x, sizeof snapshot);
    play_round(o);
    for (int r = 0; o->overlap > 0 && r < o->ranks; r++) {
        for (int e = 0; e < o->count; e++) {
            o->change[r][e] = o->x[r][e] - snapshot[r][e];
            o->x[r][e] = snapshot[r][e];
        }
    }
}

void oracle_finish(oracle *o)
{
    land(o);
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
