#include "algorithms/graph.h"

#include "base/error.h"

#include <stdlib.h>

const char *const hs_shape_names[] = {
    [HS_RING] = "ring",         [HS_TORUS] = "torus", [HS_HYPERCUBE] = "hypercube",
    [HS_COMPLETE] = "complete", [HS_STAR] = "star",   NULL,
};

hearsay_status hs_graph_check(hs_graph graph)
{
    if (graph.shape == HS_HYPERCUBE && (graph.ranks & (graph.ranks - 1)) != 0)
        return hs_fail(HEARSAY_ERROR_CONFIG,
                       "a hypercube needs a power of two ranks, not %d; a torus fits any number",
                       graph.ranks);
    return HEARSAY_OK;
}

/* The squarest grid. A prime number of ranks makes one row, which is a ring. */
static int torus_rows(int ranks)
{
    int best = 1;
    for (int rows = 2; rows * rows <= ranks; rows++)
        if (ranks % rows == 0)
            best = rows;
    return best;
}

/* These two may repeat a neighbour, or list the rank itself. */
static int around_torus(int ranks, int rows, int rank, int *near)
{
    int columns = ranks / rows, column = rank % columns;
    near[0] = rank - column + (column + 1) % columns;
    near[1] = rank - column + (column + columns - 1) % columns;
    near[2] = (rank + columns) % ranks;
    near[3] = (rank + ranks - columns) % ranks;
    return 4;
}

/* After a loss it lacks its last corners, and is still connected. */
static int around_hypercube(int ranks, int rank, int *near)
{
    int n = 0;
    for (; 1 << n < ranks; n++)
        near[n] = (rank ^ 1 << n) < ranks ? rank ^ 1 << n : rank;
    return n;
}

static int everyone_else(int ranks, int rank, int *neighbours)
{
    for (int i = 0; neighbours && i < ranks - 1; i++)
        neighbours[i] = i + (i >= rank);
    return ranks - 1;
}

static int rising(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

int hs_neighbours(hs_graph graph, int rank, int *neighbours)
{
    if (graph.shape == HS_COMPLETE || (graph.shape == HS_STAR && rank == 0))
        return everyone_else(graph.ranks, rank, neighbours);

    int near[32] = {0}, n = 1; /* a star's leaf has rank 0 */
    if (graph.shape == HS_RING)
        n = around_torus(graph.ranks, 1, rank, near);
    else if (graph.shape == HS_TORUS)
        n = around_torus(graph.ranks, torus_rows(graph.ranks), rank, near);
    else if (graph.shape == HS_HYPERCUBE)
        n = around_hypercube(graph.ranks, rank, near);

    qsort(near, (size_t)n, sizeof *near, rising);
    int degree = 0;
    for (int i = 0; i < n; i++) {
        if (near[i] == rank || (i > 0 && near[i] == near[i - 1]))
            continue;
        if (neighbours)
            neighbours[degree] = near[i];
        degree++;
    }
    return degree;
}

int hs_greatest_degree(hs_graph graph)
{
    return hs_neighbours(graph, 0, NULL); /* the star's hub, and a full corner */
}

float hs_edge_weight(hs_graph graph, int i, int j)
{
    int degree_i = hs_neighbours(graph, i, NULL), degree_j = hs_neighbours(graph, j, NULL);
    return 1.0F / (float)(1 + (degree_i > degree_j ? degree_i : degree_j));
}
