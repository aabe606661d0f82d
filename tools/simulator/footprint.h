/* The memory that a simulation will take, and whether this process can have it. Without this check
 * a simulation that is too large would run for minutes, until the kernel ended it. */
#pragma once

#include "tools/simulator/scheme.h"

/* In bytes. Address space that is only reserved counts against no limit but `ulimit`. */
typedef struct {
    double used, reserved;
} hs_footprint;

/* An estimate for ranks that each have a model of `count` parameters. It errs on the high side. A
 * trial (simulator.h) needs more than a prediction. */
hs_footprint hs_footprint_estimate(const hs_config *, size_t count, bool is_trial);

/* Fails, with advice, if the estimate exceeds the machine's free memory or a limit on this process:
 * `ulimit -v`, `ulimit -d` or its control group's. */
hearsay_status hs_footprint_check(const hs_config *, size_t count, bool is_trial);
