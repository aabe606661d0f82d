/* Every rule for all ranks at once, in float64, as the papers state it. It shares no code with the
 * library, and keeps CHOCO's s in the paper's form. */
#pragma once

#include <stdbool.h>

enum { ORACLE_RANKS = 9, ORACLE_COUNT = 96, ORACLE_TENSORS = 4 };

typedef double oracle_vectors[ORACLE_RANKS][ORACLE_COUNT];

typedef struct {
    const char *name, *graph;
    int ranks, count, tensors[ORACLE_TENSORS];
    int period, warmup, overlap;
    double alpha, momentum, outer_lr, pull, gamma, density;
    bool nesterov, from_zero, sign, each_tensor;
    int steps[ORACLE_RANKS];

    oracle_vectors x, target;
    oracle_vectors z, m; /* or z and u, or x_hat and s */
    double lr[ORACLE_RANKS];
    oracle_vectors change; /* that the overlapped round will make */
} oracle;

/* x[0] and the targets are set. */
void oracle_start(oracle *);

/* Step `step`, from 1: grad = x − target, and plain SGD. Ranks past their last step only serve. */
void oracle_step(oracle *, int step, double lr);

/* Leaves the final model in x[0]. */
void oracle_finish(oracle *);
