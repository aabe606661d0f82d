/* The reader of topology.file, a graph that the user lists edge by edge. topology.c builds the
 * graph from the list. docs/graphs.md has the syntax. */
#pragma once

#include "algorithms/graphs/adjacency.h"

/* The arcs are sorted, with no repeats, and an undirected edge is two arcs. The list starts zeroed,
 * and its owner frees `arcs`. */
typedef struct {
    hs_arc *arcs;
    size_t count;
} hs_edge_list;

/* Fails if an edge names a rank from `ranks` up. */
hearsay_status hs_edge_list_read(hs_edge_list *, const char *path, int ranks);
