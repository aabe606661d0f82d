/* The undirected graphs on which ranks gossip, with Metropolis weights. */
#pragma once

#include <hearsay.h>

typedef enum { HS_RING, HS_TORUS, HS_HYPERCUBE, HS_COMPLETE, HS_STAR } hs_shape;

extern const char *const hs_shape_names[];

typedef struct {
    hs_shape shape;
    int ranks;
} hs_graph;

/* Fails if the shape does not exist for that many ranks. */
hearsay_status hs_graph_check(hs_graph);

/* Returns the degree of `rank`. Unless NULL, `neighbours` receives them in rising order. */
int hs_neighbours(hs_graph, int rank, int *neighbours);

int hs_greatest_degree(hs_graph);

/* w_ij = 1 / (1 + max(degree i, degree j)), for neighbours. The diagonal has the rest. */
float hs_edge_weight(hs_graph, int i, int j);
