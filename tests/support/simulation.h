/* Tests whose ranks live in the simulator, in this process. */
#pragma once

#include "tools/simulator/harness.h"

/* The settings are overrides set apart by spaces. It is good until the next call. */
hs_experiment experiment(const char *settings, int ranks);

/* Opens a session on each rank, over quick links with no jitter, and has `live` take it from there.
 * Unlike the simulator's own runs, these take every setting as it is given. */
void simulate(const char *settings, int ranks, void (*live)(hearsay_session *, void *), void *self);

/* The same, with the settings applied over the experiment file at `path`. */
void simulate_file(const char *path, const char *settings, int ranks,
                   void (*live)(hearsay_session *, void *), void *self);

/* Lets that much virtual time pass, as if in a step. */
void compute_for(hearsay_session *, double seconds);
double virtual_time(void);
