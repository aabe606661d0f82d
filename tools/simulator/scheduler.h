/* A virtual clock, and a fibre for each rank. Work takes no time, and only one thing happens at
 * once, in an order that depends on nothing outside. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

typedef struct hs_scheduler hs_scheduler;

/* Call hs_scheduler_close whatever the result. */
hearsay_status hs_scheduler_open(hs_scheduler **, int ranks);
void hs_scheduler_close(hs_scheduler *);

/* Runs `live` for every rank. Fails if some have not returned by that virtual time. */
hearsay_status hs_scheduler_run(hs_scheduler *, void (*live)(void *self, int rank), void *self,
                                double limit);

double hs_scheduler_now(const hs_scheduler *);

/* Has `act` called at that time, outside any fibre. If the world ends first, `late` is true. */
void hs_scheduler_call_at(hs_scheduler *, double time, void (*act)(void *detail, bool late),
                          void *detail);

/* The running rank sleeps for that long, unless it is roused. */
void hs_scheduler_sleep(hs_scheduler *, double seconds);
void hs_scheduler_wake(hs_scheduler *, int rank, double within);

/* The rank does not run again before that time. */
void hs_scheduler_freeze(hs_scheduler *, int rank, double until);

/* Zeroed memory, or NULL, after which the run ends with an error. */
void *hs_scheduler_allocate(hs_scheduler *, size_t bytes);
