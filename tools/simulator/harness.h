/* What a prediction and a trial share: a world, its network, and sessions over them. */
#pragma once

#include "runtime/lifecycle/session.h"
#include "tools/simulator/simulator.h"

typedef struct {
    hs_experiment experiment;
    hs_config config; /* as the user has it */
    char **overrides; /* the user's, and then ours */
    int override_count;
    hs_world *world;
    hs_wires *wires;
} hs_stage;

/* Call hs_stage_close whatever the result. Sessions will write no file and catch no signal. */
hearsay_status hs_stage_open(hs_stage *, hs_experiment);
void hs_stage_close(hs_stage *);

hearsay_status hs_stage_override(hs_stage *, const char *format, ...) HS_PRINTF(2);

hearsay_status hs_stage_run(hs_stage *, const hs_wiring *, void (*live)(void *self, int rank),
                            void *self, double limit);

hearsay_status hs_stage_enter(hs_stage *, int rank, hearsay_session **);
