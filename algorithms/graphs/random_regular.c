/* A random regular graph: a circulant one on shuffled ranks, whose edges then trade ends. */
#include "algorithms/graphs/adjacency.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>

enum { TRADES_FOR_EACH_EDGE = 10, ATTEMPTS = 8 };

typedef struct {
    int ranks, degree;
    uint64_t seed, draws;
    int *order;
    int *near; /* `degree` for each rank; -1 where there is none */
} draft;

static int draw(draft *d, int below)
{
    return (int)(hs_random(d->seed, d->draws++) % (uint64_t)below);
}

/* Where `rank` lists `neighbour`, or NULL. */
static int *find(const draft *d, int rank, int neighbour)
{
    for (int i = 0; i < d->degree; i++)
        if (d->near[rank * d->degree + i] == neighbour)
            return &d->near[rank * d->degree + i];
    return NULL;
}

static void join(draft *d, int i, int j)
{
    int a = d->order[i], b = d->order[j % d->ranks];
    *find(d, a, -1) = b;
    *find(d, b, -1) = a;
}

static void lay_circulant(draft *d)
{
    for (int i = 0; i < d->ranks; i++) {
        int j = draw(d, i + 1);
        d->order[i] = d->order[j];
        d->order[j] = i;
    }
    for (int i = 0; i < d->ranks * d->degree; i++)
        d->near[i] = -1;
    for (int i = 0; i < d->ranks; i++)
        for (int reach = 1; reach <= d->degree / 2; reach++)
            join(d, i, i + reach);
    for (int i = 0; d->degree % 2 == 1 && i < d->ranks / 2; i++)
        join(d, i, i + d->ranks / 2);
}

/* a–b and c–e become a–c and b–e. */
static void trade(draft *d)
{
    int a = draw(d, d->ranks), b = d->near[a * d->degree + draw(d, d->degree)];
    int c = draw(d, d->ranks), e = d->near[c * d->degree + draw(d, d->degree)];
    if (b < 0 || e < 0 || a == c || b == e || find(d, a, c) || find(d, b, e))
        return;
    *find(d, a, b) = c;
    *find(d, b, a) = e;
    *find(d, c, e) = a;
    *find(d, e, c) = b;
}

/* Trades can split a graph of low degree. The last attempt makes none. */
static hearsay_status draw_connected(draft *d, hs_adjacency *out, hs_adjacency *in, hs_arc *arcs)
{
    int ends = d->ranks * d->degree, unreached = 0;
    for (int attempt = 1; unreached >= 0; attempt++) {
        lay_circulant(d);
        for (int i = 0; attempt < ATTEMPTS && i < ends / 2 * TRADES_FOR_EACH_EDGE; i++)
            trade(d);
        size_t count = 0;
        for (int i = 0; i < ends; i++)
            if (d->near[i] >= 0)
                arcs[count++] = (hs_arc){i / d->degree, d->near[i]};
        HS_TRY(hs_adjacency_build(out, in, d->ranks, arcs, count));
        HS_TRY(hs_adjacency_find_unreachable(out, &unreached));
    }
    return HEARSAY_OK;
}

hearsay_status hs_adjacency_random_regular(hs_adjacency *out, hs_adjacency *in, int ranks,
                                           int degree, uint64_t seed)
{
    size_t ends = (size_t)ranks * (size_t)degree;
    draft d = {ranks, degree, seed, .order = hs_allocate((size_t)ranks, sizeof(int), "the graph"),
               .near = hs_allocate(ends, sizeof(int), "the graph")};
    hs_arc *arcs = hs_allocate(ends, sizeof *arcs, "the graph");
    hearsay_status status =
        d.order && d.near && arcs ? draw_connected(&d, out, in, arcs) : HEARSAY_ERROR_SYSTEM;
    free(d.order);
    free(d.near);
    free(arcs);
    return status;
}
