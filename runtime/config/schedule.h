/* At which steps rounds begin: a period that may follow a schedule, and fragments that take turns
 * within it. A new period takes effect when the one under way is over. */
#pragma once

#include "base/text.h"

enum { HS_MOST_CHANGES = 32 };

/* Whole periods of one length. */
typedef struct {
    int64_t start; /* the steps before it */
    int64_t period;
    int64_t first_number;
} hs_schedule_phase;

typedef struct {
    hs_schedule_phase stretches[1 + HS_MOST_CHANGES];
    int count;
    int64_t shortest, fragments;
} hs_schedule;

/* `schedule` is NULL, or such as "1000:8, 5000:32"; `tidy` receives its one spelling. There is one
 * fragment at first, and there may be up to `shortest`. The error completes "it is …, but". */
hearsay_status hs_schedule_read(hs_schedule *, int64_t period, const char *schedule, hs_text *tidy);

typedef struct {
    int64_t step;
    int64_t number; /* of its period, from 0 */
    int64_t fragment;
} hs_schedule_entry;

/* The last at or before that step. Before the first, its step is 0. */
hs_schedule_entry hs_schedule_latest(const hs_schedule *, int64_t step);

/* The step of the first turn after that one. */
int64_t hs_schedule_next(const hs_schedule *, int64_t step);
