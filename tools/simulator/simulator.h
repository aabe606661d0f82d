/* The real sessions, engines and algorithms of many ranks, in one process, over a virtual network.
 */
#pragma once

#include "runtime/config/config.h"
#include "tools/simulator/network.h"

enum { HS_MOST_SIMULATED = 4096, HS_MOST_ROUNDS = 1000 };

typedef struct {
    const char *path;
    int override_count;
    char *const *overrides;
    int ranks;
} hs_experiment;

/* ---- Predicting ---- */

typedef struct {
    double bandwidth, latency; /* bytes a second; seconds */
    double parameters;
    int rounds;                /* or 0 for as many as are quick */
    double pause;              /* seconds of training before each */
    void (*when_steady)(void); /* may be NULL; called when all ranks have done the rounds */
} hs_conditions;

/* Of one round, with no training in it. */
typedef struct {
    int rounds;
    double seconds;
    hs_usage busiest; /* the most of any rank in each figure */
    double
        disagreement; /* what is left after all the rounds of the ranks' distance from their mean */
    double rate;      /* the factor on it of a late round */
} hs_prediction;

hearsay_status hs_simulator_predict(hs_experiment, hs_conditions, hs_prediction *);

/* ---- Trying faults ---- */

/* Sums over trials. */
typedef struct {
    int64_t faults, checks;
    int64_t whole, reduced, stopped, failed; /* runs that ended so */
    uint64_t trace;                          /* of when and how every rank ended */
} hs_fault_totals;

/* Trains a small model under delays, stragglers and faults that are drawn from the seed. Fails with
 * HEARSAY_ERROR_MISMATCH if an invariant breaks or a rank hangs. */
hearsay_status hs_simulator_try_faults(hs_experiment, uint64_t seed, bool logs, hs_fault_totals *);
