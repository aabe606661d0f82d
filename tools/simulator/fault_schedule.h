/* The fault schedule of one trial (workload.c): which ranks die, freeze, are cut off, get a NaN or
 * close early, and when, together with the length and speed of training. All of it is drawn from a
 * seed. Times are virtual seconds, counted from the moment at which all ranks have started. */
#pragma once

#include "base/text.h"

enum { HS_MAX_FAULTS = 3 };

/* The value of faults.peer_timeout in a trial. */
static const double HS_TRIAL_TIMEOUT = 1;

typedef enum {
    HS_FAULT_DEATH,
    HS_FAULT_FREEZE,
    HS_FAULT_PARTITION,
    HS_FAULT_NAN,
    HS_FAULT_CLOSE,
} hs_fault_kind;

typedef struct {
    hs_fault_kind kind;
    double at, until; /* `until` is INFINITY for a fault that never ends */
    int rank;
    uint64_t side_seed; /* decides on which side of a partition each rank is */
} hs_fault;

typedef struct {
    uint64_t seed;
    int ranks;
    hs_fault faults[HS_MAX_FAULTS];
    int fault_count;
    /* If not 0, the only fault is a death during the last barrier of hearsay_finish, after about
     * this share of the rank's sends. */
    double finish_death;
    bool continues;    /* faults.on_failure = continue */
    int steps;         /* the most steps that a rank takes */
    bool uneven_steps; /* some ranks take fewer */
    int stop_rank;     /* the rank that asks for a stop, or -1 */
    double stop_at;
    double step_seconds; /* the nominal time of a step */
    int straggler;       /* the rank whose steps are sometimes much longer, or -1 */
} hs_fault_schedule;

/* `period` is the steps between rounds, which sets the number of steps. */
hs_fault_schedule hs_fault_schedule_draw(uint64_t seed, int ranks, int period);

/* The earliest time, from `time` on, at which a message can pass between two ranks. A dead rank is
 * simulated as a rank that keeps running but is cut off for ever. */
double hs_fault_schedule_reachable_at(const hs_fault_schedule *, int a, int b, double time);

/* Whether the rank suffers no fault that is long enough for the other ranks to exclude it. */
bool hs_fault_schedule_is_healthy(const hs_fault_schedule *, int rank);

/* Whether the healthy ranks must all succeed. */
bool hs_fault_schedule_is_survivable(const hs_fault_schedule *);

/* Appends the schedule in words, for the report of a failed trial. */
void hs_fault_schedule_describe(const hs_fault_schedule *, hs_text *);
