/* From an experiment's [topology] to a graph that its algorithm can use. */
#pragma once

#include "runtime/config/config.h"

/* The plan is made. It refuses a graph that is not connected, or does not suit the algorithm. */
hearsay_status hs_choose_graph(hs_config *);

/* Builds it anew for the `count` ranks that are left, which `ranks` lists in rising order. */
hearsay_status hs_rebuild_graph(hs_config *, const int *ranks, int count);
