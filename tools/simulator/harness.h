/* What a prediction and a trial share: a world, its network, and sessions over them. */
#pragma once

#include "runtime/lifecycle/session.h"
#include "tools/simulator/simulator.h"

typedef struct {
    hs_experiment experiment;
    hs_config config; /* as the user has it */
    char **overrides; /* the user's, and then ours */
    int override_count;
    hs_scheduler *scheduler;
    hs_sim_network *network;
} hs_harness;

/* Call hs_harness_close whatever the result. Sessions will write no file and catch no signal. */
hearsay_status hs_harness_open(hs_harness *, hs_experiment);
void hs_harness_close(hs_harness *);

hearsay_status hs_harness_override(hs_harness *, const char *format, ...) HS_PRINTF(2);

hearsay_status hs_harness_run(hs_harness *, const hs_sim_network_settings *,
                              void (*live)(void *self, int rank), void *self, double limit);

hearsay_status hs_harness_open_session(hs_harness *, int rank, hearsay_session **);
