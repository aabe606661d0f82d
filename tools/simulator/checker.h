/* Invariants that span ranks. Each rank makes its entry when it gets there, and an entry is checked
 * against those of the same place in the same epoch. */
#pragma once

#include "runtime/lifecycle/session.h"

/* Starts zeroed. */
typedef struct {
    struct hs_checker_entry *pages;
    int64_t checks;
} hs_checker;

void hs_checker_close(hs_checker *);

/* One rank's, zeroed at first. */
typedef struct {
    uint64_t epoch;
    double moved; /* by rounds, since the last entry */
    double anchor;
} hs_checker_rank;

/* Whether the experiment's rounds conserve what its algorithm says that they do. */
bool hs_checker_conserves(const hs_config *, const hs_plan *);

/* The model's entries, summed with fixed weights. */
double hs_checker_weighted_sum(const float *x, size_t count);

/* Between the two calls of a step. If a round begins in it, checks what the last one left:
 * replicated state has the same bits, and what the algorithm conserves is conserved. */
hearsay_status hs_checker_check(hs_checker *, hs_checker_rank *, hearsay_session *);
