/* A virtual clock, and a fibre for each rank. Work takes no time, and only one thing happens at
 * once, in an order that depends on nothing outside. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

typedef struct hs_world hs_world;

/* Call hs_world_close whatever the result. */
hearsay_status hs_world_open(hs_world **, int ranks);
void hs_world_close(hs_world *);

/* Runs `live` for every rank. Fails if some have not returned by that virtual time. */
hearsay_status hs_world_run(hs_world *, void (*live)(void *self, int rank), void *self,
                            double limit);

double hs_world_now(const hs_world *);

/* Has `act` called at that time, outside any fibre. If the world ends first, `late` is true. */
void hs_world_plan(hs_world *, double time, void (*act)(void *detail, bool late), void *detail);

/* The running rank sleeps for that long, unless it is roused. */
void hs_world_doze(hs_world *, double seconds);
void hs_world_rouse(hs_world *, int rank, double within);

/* The rank does not run again before that time. */
void hs_world_freeze(hs_world *, int rank, double until);

/* Zeroed memory, or NULL, after which the run ends with an error. */
void *hs_world_allocate(hs_world *, size_t bytes);
