/* Meetings: the points at which all ranks come together, outside the rounds.
 *
 * Each rank says what it has come for and how far it has trained, and one small all-reduce tells
 * everyone. That finds mismatched calls at once, which would otherwise wait for each other. It also
 * lets a finished rank serve whatever the others go on to, with no barrier in their steps.
 */
#pragma once

#include <hearsay.h>

typedef enum {
    HS_NO_REASON,
    HS_TO_CHOOSE_GPU,
    HS_TO_START,
    HS_TO_EVALUATE,
    HS_TO_AVERAGE,
    HS_TO_FINISH,
    HS_TO_STOP,
    HS_TO_CONFIRM, /* that all have done their duty */
    HS_TO_CLOSE
} hs_barrier_reason;

enum { HS_BARRIER_VALUES = 32 };

typedef struct {
    int32_t reason, rank;
    int64_t count; /* of the values in the whole call */
    int64_t half_step;
} hs_barrier_call;

/* Callers are the ranks that have come for anything but to finish or to stop. */
typedef struct {
    hs_barrier_call first;    /* of the lowest caller; or else of the lowest rank */
    hs_barrier_call mismatch; /* one that cannot go with it; its rank is −1 if all can */
    hs_barrier_call finisher; /* likewise −1 if there is none */
    hs_barrier_call earliest; /* by tick, of the callers */
    hs_barrier_call latest;   /* by tick, of all */
    int64_t callers, stoppers;
    double values[HS_BARRIER_VALUES]; /* the callers' sums, in rank order or by a fixed tree */
} hs_barrier;

/* Brings `values`, the first `room` of a call with `count` in all, and leaves the outcome in the
 * session's `meeting`. A rank that comes HS_TO_FINISH serves rounds while it waits, and may find
 * that the others have come for something else. One that comes HS_TO_STOP and finds callers must
 * take another step, to make the same call. The caller makes a failure the job's. */
hearsay_status hs_barrier_enter(hearsay_session *, hs_barrier_reason, size_t count,
                                const double *values, size_t room);
