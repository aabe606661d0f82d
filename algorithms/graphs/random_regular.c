/* Draws a random regular graph: it starts from a circulant graph on shuffled ranks, and randomises
 * it by edge switches, which preserve every degree. */
#include "algorithms/graphs/adjacency.h"
#include "base/memory.h"
#include "base/random.h"

#include <stdlib.h>

enum { SWITCHES_PER_EDGE = 10, ATTEMPTS = 8 };

typedef struct {
    int ranks, degree;
    uint64_t seed, draws;
    int *order;
    int *peers; /* `degree` for each rank; -1 where there is none */
} builder;

static int random_below(builder *d, int below)
{
    return (int)(hs_random(d->seed, d->draws++) % (uint64_t)below);
}

/* Where `rank` lists `neighbour`, or NULL. */
static int *find(const builder *d, int rank, int neighbour)
{
    for (int i = 0; i < d->degree; i++)
        if (d->peers[rank * d->degree + i] == neighbour)
            return &d->peers[rank * d->degree + i];
    return NULL;
}

static void add_edge(builder *d, int i, int j)
{
    int a = d->order[i], b = d->order[j % d->ranks];
    *find(d, a, -1) = b;
    *find(d, b, -1) = a;
}

static void build_circulant(builder *d)
{
    for (int i = 0; i < d->ranks; i++) {
        int j = random_below(d, i + 1);
        d->order[i] = d->order[j];
        d->order[j] = i;
    }
    for (int i = 0; i < d->ranks * d->degree; i++)
        d->peers[i] = -1;
    for (int i = 0; i < d->ranks; i++)
        for (int distance = 1; distance <= d->degree / 2; distance++)
            add_edge(d, i, i + distance);
    for (int i = 0; d->degree % 2 == 1 && i < d->ranks / 2; i++)
        add_edge(d, i, i + d->ranks / 2);
}

/* a–b and c–e become a–c and b–e. */
static void switch_edges(builder *d)
{
    int a = random_below(d, d->ranks), b = d->peers[a * d->degree + random_below(d, d->degree)];
    int c = random_below(d, d->ranks), e = d->peers[c * d->degree + random_below(d, d->degree)];
    if (b < 0 || e < 0 || a == c || b == e || find(d, a, c) || find(d, b, e))
        return;
    *find(d, a, b) = c;
    *find(d, b, a) = e;
    *find(d, c, e) = a;
    *find(d, e, c) = b;
}

/* Switches can disconnect a graph of low degree, so it is drawn again. The last attempt makes no
 * switches. */
static hearsay_status draw_connected(builder *d, hs_adjacency *out, hs_adjacency *in, hs_arc *arcs)
{
    int ends = d->ranks * d->degree, unreached = 0;
    for (int attempt = 1; unreached >= 0; attempt++) {
        build_circulant(d);
        for (int i = 0; attempt < ATTEMPTS && i < ends / 2 * SWITCHES_PER_EDGE; i++)
            switch_edges(d);
        size_t count = 0;
        for (int i = 0; i < ends; i++)
            if (d->peers[i] >= 0)
                arcs[count++] = (hs_arc){i / d->degree, d->peers[i]};
        HS_TRY(hs_adjacency_build(out, in, d->ranks, arcs, count));
        HS_TRY(hs_adjacency_find_unreachable(out, &unreached));
    }
    return HEARSAY_OK;
}

hearsay_status hs_adjacency_random_regular(hs_adjacency *out, hs_adjacency *in, int ranks,
                                           int degree, uint64_t seed)
{
    size_t ends = (size_t)ranks * (size_t)degree;
    builder d = {ranks, degree, seed, .order = hs_allocate((size_t)ranks, sizeof(int), "the graph"),
                 .peers = hs_allocate(ends, sizeof(int), "the graph")};
    hs_arc *arcs = hs_allocate(ends, sizeof *arcs, "the graph");
    hearsay_status status =
        d.order && d.peers && arcs ? draw_connected(&d, out, in, arcs) : HEARSAY_ERROR_SYSTEM;
    free(d.order);
    free(d.peers);
    free(arcs);
    return status;
}
