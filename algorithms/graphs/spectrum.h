/* How fast a graph brings the ranks together. */
#pragma once

#include "algorithms/graphs/graph.h"

/* 1 − the factor on the slowest disagreement in a round. For a fixed graph that is 1 − the second
 * largest |eigenvalue| of W. For one that repeats it is the mean over its cycle, and for a random
 * one the factor is a root mean square. */
typedef struct {
    double gap;
    bool is_exact; /* else the graph is too large: an estimate, too high if W is symmetric */
} hs_gap;

hearsay_status hs_spectrum_gap(const hs_graph *, hs_gap *);

typedef struct {
    int rank;
    double mass;
} hs_mass;

/* The least that any rank has in the first thousand rounds, on a graph that is weighed. */
hearsay_status hs_spectrum_least_mass(const hs_graph *, hs_mass *);
