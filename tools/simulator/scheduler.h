/* The simulator's discrete-event scheduler: a virtual clock, and a fibre for each rank, all on the
 * calling thread. The simulated network (network.h) schedules its deliveries here, and a rank that
 * waits on that network sleeps here.
 *
 * Computation takes no virtual time. Events run one at a time, in order of time and then of
 * scheduling, so a simulation repeats exactly. All times are virtual seconds.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>

enum { HS_FIBRE_STACK_BYTES = 256 << 10 };

typedef struct hs_scheduler hs_scheduler;

/* The program of one rank. */
typedef void hs_rank_main(void *self, int rank);

/* An event's action, which runs outside any fibre. If the simulation ends before the event is due,
 * hs_scheduler_close calls it with `cancelled` set, so that it can free `context`. */
typedef void hs_scheduler_callback(void *context, bool cancelled);

/* Call hs_scheduler_close whatever the result. */
hearsay_status hs_scheduler_open(hs_scheduler **, int ranks);
void hs_scheduler_close(hs_scheduler *);

/* Runs the program for every rank. Fails if some ranks have not returned by `deadline`. */
hearsay_status hs_scheduler_run(hs_scheduler *, hs_rank_main *, void *self, double deadline);

double hs_scheduler_now(const hs_scheduler *);

/* Schedules an event. A time in the past counts as now. */
void hs_scheduler_call_at(hs_scheduler *, double time, hs_scheduler_callback *, void *context);

/* Suspends the running rank for `seconds`, or until hs_scheduler_wake ends the sleep. */
void hs_scheduler_sleep(hs_scheduler *, double seconds);

/* Makes a sleeping rank wake within so many seconds, or as soon as it is no longer frozen. */
void hs_scheduler_wake(hs_scheduler *, int rank, double within);

/* Keeps the rank from running before the time `until`, as if its process were stopped. */
void hs_scheduler_freeze(hs_scheduler *, int rank, double until);

/* Returns zeroed memory for `free`. After a NULL result, hs_scheduler_run ends with an error. */
void *hs_scheduler_allocate(hs_scheduler *, size_t bytes);
