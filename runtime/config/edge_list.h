/* A graph that the user lists in a file. docs/graphs.md has the syntax. */
#pragma once

#include "algorithms/graphs/adjacency.h"

/* Sorted, with no repeats. An undirected edge is two arcs. Starts zeroed; `arcs` is for `free`. */
typedef struct {
    hs_arc *arcs;
    size_t count, room;
} hs_edge_list;

hearsay_status hs_edge_list_read(hs_edge_list *, const char *path, int ranks);
