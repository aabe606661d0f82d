/* Meetings: the points at which all ranks come together, outside the rounds.
 *
 * Each rank says what it has come for and how far it has trained, and one small all-reduce tells
 * everyone. That finds mismatched calls at once, which would otherwise wait for each other. It also
 * lets a finished rank serve whatever the others go on to, with no barrier in their steps.
 */
#pragma once

#include <hearsay.h>

typedef enum {
    HS_NO_ERRAND,
    HS_TO_CHOOSE_GPU,
    HS_TO_START,
    HS_TO_EVALUATE,
    HS_TO_AVERAGE,
    HS_TO_FINISH,
    HS_TO_STOP,
    HS_TO_CONFIRM, /* that all have done their duty */
    HS_TO_CLOSE
} hs_errand;

enum { HS_MEETING_VALUES = 32 };

typedef struct {
    int32_t errand, rank;
    int64_t count; /* of the values in the whole call */
    int64_t half_step;
} hs_call;

/* Callers are the ranks that have come for anything but to finish or to stop. */
typedef struct {
    hs_call first;    /* of the lowest caller; or else of the lowest rank */
    hs_call dissent;  /* one that cannot go with it; its rank is −1 if all can */
    hs_call finisher; /* likewise −1 if there is none */
    hs_call earliest; /* by tick, of the callers */
    hs_call latest;   /* by tick, of all */
    int64_t callers, stoppers;
    double values[HS_MEETING_VALUES]; /* the callers' sums, in rank order or by a fixed tree */
} hs_meeting;

/* Brings `values`, the first `room` of a call with `count` in all, and leaves the outcome in the
 * session's `meeting`. A rank that comes HS_TO_FINISH serves rounds while it waits, and may find
 * that the others have come for something else. One that comes HS_TO_STOP and finds callers must
 * take another step, to make the same call. The caller makes a failure the job's. */
hearsay_status hs_meet(hearsay_session *, hs_errand, size_t count, const double *values,
                       size_t room);
