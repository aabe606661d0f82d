/* A reference implementation of the algorithms, against which tests compare the library.
 *
 * It computes all ranks in one process, in float64, as the papers state the rules. It shares no
 * code with the library, and keeps the papers' own forms of CHOCO's s, exact diffusion's c and
 * NoLoCo's m.
 */
#pragma once

#include <stdbool.h>

enum { ORACLE_RANKS = 9, ORACLE_COUNT = 96, ORACLE_TENSORS = 4 };

typedef double oracle_vectors[ORACLE_RANKS][ORACLE_COUNT];

typedef struct {
    const char *name, *graph;
    int ranks, count, tensors[ORACLE_TENSORS];
    int period, warmup, overlap, fragments;
    int change_at, later_period; /* a change of period at a step; 0 for none */
    double alpha, momentum, outer_lr, pull, gamma, density, blend;
    bool nesterov, from_zero, sign, each_tensor, blends;
    bool compresses; /* whether the outer step is compressed */
    int steps[ORACLE_RANKS];
    /* Returns the rank's partner in a random matching, or the rank itself if it has none. */
    int (*partner)(int ranks, int rank, int round);

    oracle_vectors x, target;
    /* The algorithm's state: z and m; or z and u; x_hat and s; y and mean(y); y and the x that y
     * gave; or c. */
    oracle_vectors z, m;
    oracle_vectors residual, base;
    double lr[ORACLE_RANKS], w[ORACLE_RANKS];

    int round, began, fragments_done; /* the current period's number, start and progress */
    int first, end, applies_at;       /* of the latest fragment */
    oracle_vectors sent, result;      /* the latest fragment's x before and after its round */
} oracle;

/* The caller must have set the settings, x[0] and the targets. */
void oracle_start(oracle *);

/* Takes step `step`, counted from 1: grad = x − target, then plain SGD. A rank past its last step
 * only takes part in the rounds. */
void oracle_step(oracle *, int step, double lr);

/* Leaves the final model in x[0]. */
void oracle_finish(oracle *);

bool oracle_is(const oracle *, const char *names);
