/* Runs a test's ranks as real sessions in this process, over the simulator's network and clock. */
#pragma once

#include "tools/simulator/harness.h"

/* `settings` holds overrides separated by spaces. The result is valid until the next call. */
hs_experiment experiment(const char *settings, int ranks);

/* Opens a session on each rank, over fast links without jitter, and passes it to `rank_main`.
 * Unlike `hearsay simulate`, this applies every setting exactly as it is given. */
void simulate(const char *settings, int ranks, void (*rank_main)(hearsay_session *, void *),
              void *self);

/* As simulate, and returns all that the ranks have logged. It needs a scratch folder. */
const char *simulate_logged(const char *settings, int ranks,
                            void (*rank_main)(hearsay_session *, void *), void *self);

/* As simulate, with the settings applied over the experiment file at `path`. */
void simulate_file(const char *path, const char *settings, int ranks,
                   void (*rank_main)(hearsay_session *, void *), void *self);

typedef struct {
    double bandwidth, latency; /* bytes a second, and seconds one way */
    double wake_delay; /* see hs_sim_network_settings; a large job simulates faster with one */
} simulated_link;

/* As simulate, on links of that kind. */
void simulate_on(simulated_link, const char *settings, int ranks,
                 void (*rank_main)(hearsay_session *, void *), void *self);

hs_sim_usage simulated_usage(const hearsay_session *);

/* Advances this rank's virtual time, as if it were computing a step. */
void compute_for(hearsay_session *, double seconds);
double virtual_time(void);
