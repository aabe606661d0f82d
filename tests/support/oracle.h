/* Every rule for all ranks at once, in float64, as the papers state it. It shares no code with the
 * library, and keeps the papers' own forms of CHOCO's s, exact diffusion's c and NoLoCo's m. */
#pragma once

#include <stdbool.h>

enum { ORACLE_RANKS = 9, ORACLE_COUNT = 96, ORACLE_TENSORS = 4 };

typedef double oracle_vectors[ORACLE_RANKS][ORACLE_COUNT];

typedef struct {
    const char *name, *graph;
    int ranks, count, tensors[ORACLE_TENSORS];
    int period, warmup, overlap, fragments;
    int change_at, later_period; /* a schedule, unless they are 0 */
    double alpha, momentum, outer_lr, pull, gamma, density, blend;
    bool nesterov, from_zero, sign, each_tensor, blends;
    bool compresses; /* its outer step */
    int steps[ORACLE_RANKS];
    int (*partner)(int ranks, int rank, int round); /* in a random matching; or the rank itself */

    oracle_vectors x, target;
    oracle_vectors z, m; /* or z and u; x_hat and s; y and mean(y); y and the x that it gave; c */
    oracle_vectors residual, base;
    double lr[ORACLE_RANKS], w[ORACLE_RANKS];

    int round, began, turns;     /* the period under way: its number, its start and its turns */
    int first, end, lands_at;    /* of the latest fragment */
    oracle_vectors sent, result; /* its x before and after the round */
} oracle;

/* x[0] and the targets are set. */
void oracle_start(oracle *);

/* Step `step`, from 1: grad = x − target, and plain SGD. Ranks past their last step only serve. */
void oracle_step(oracle *, int step, double lr);

/* Leaves the final model in x[0]. */
void oracle_finish(oracle *);

bool oracle_is(const oracle *, const char *names);
