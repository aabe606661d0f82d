/* The schedule of rounds: at which steps they begin. The period may change during the run
 * (algorithm.schedule), and a new period takes effect when the current period is over. With
 * algorithm.fragments, each period has one round for each fragment of the model, evenly spaced.
 * The configuration reads the schedule, and the rounds (runtime/rounds/) query it. */
#pragma once

#include "base/text.h"

enum { HS_MAX_PERIOD_CHANGES = 32 };

/* A run of whole periods of the same length. */
typedef struct {
    int64_t start; /* the steps before the phase */
    int64_t period;
    int64_t first_number; /* of its first period, from 0 */
} hs_schedule_phase;

typedef struct {
    hs_schedule_phase phases[1 + HS_MAX_PERIOD_CHANGES];
    int count;
    int64_t shortest, fragments; /* the shortest period; the rounds in each period */
} hs_schedule;

/* `schedule` is NULL, or such as "1000:8, 5000:32", and `canonical` receives its canonical
 * spelling. `fragments` is set to 1, and the caller may raise it up to `shortest`. The error
 * message is a clause for hs_config_fail. */
hearsay_status hs_schedule_read(hs_schedule *, int64_t period, const char *schedule,
                                hs_text *canonical);

/* One round of the schedule. */
typedef struct {
    int64_t step;
    int64_t number; /* of its period, from 0 */
    int64_t fragment;
} hs_schedule_entry;

/* The last round at or before `step`. Before the first round, the result has step 0. */
hs_schedule_entry hs_schedule_latest(const hs_schedule *, int64_t step);

/* The step of the first round after `step`. */
int64_t hs_schedule_next(const hs_schedule *, int64_t step);
