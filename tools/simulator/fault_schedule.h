/* What befalls one trial, all of it drawn from a seed. Times count from when all ranks train. */
#pragma once

#include "base/text.h"

enum { HS_MOST_FAULTS = 3 };

/* The trials' faults.peer_timeout. */
static const double HS_TRIAL_TIMEOUT = 1;

typedef enum {
    HS_DEATH,
    HS_FREEZE,
    HS_PARTITION,
    HS_POISON,
    HS_LEAVING,
} hs_fault_kind;

typedef struct {
    hs_fault_kind kind;
    double at, until;
    int rank;
    uint64_t sides; /* of a partition: the seed of each rank's */
} hs_fault;

typedef struct {
    uint64_t seed;
    int ranks;
    hs_fault faults[HS_MOST_FAULTS];
    int fault_count;
    double last_moment;   /* 0; or the one fault is a death, at this share of the finish's last
                             meeting */
    bool goes_on;         /* faults.on_failure */
    int steps;            /* of the ranks that take the most */
    bool has_short_ranks; /* that take fewer */
    int stopper;          /* the rank that asks for a stop, or -1 */
    double stop_at;
    double step_seconds; /* about */
    int straggler;       /* or -1 */
} hs_fault_schedule;

hs_fault_schedule hs_fault_schedule_draw(uint64_t seed, int ranks, int period);

/* When a message can next pass between two ranks. A dead rank runs on, cut off for ever. */
double hs_fault_schedule_reachable_at(const hs_fault_schedule *, int a, int b, double time);

/* Whether the faults give the others no right to leave this rank out. */
bool hs_fault_schedule_is_healthy(const hs_fault_schedule *, int rank);

/* Whether the innocent ranks must all succeed. */
bool hs_fault_schedule_is_survivable(const hs_fault_schedule *);

void hs_fault_schedule_describe(const hs_fault_schedule *, hs_text *);
