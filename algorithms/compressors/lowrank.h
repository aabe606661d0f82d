/* PowerSGD: a step of power iteration on the ranks' mean gradient, by two all-reduces.
 *
 *     M = grad + e;   P = orth(mean(MQ));   R = MᵀP;   grad ← P·mean(R)ᵀ
 *     e ← M − PRᵀ;    Q ← orth(mean(R))
 *
 * Invariants: all ranks hold the same Q. The ranks' errors e, plus every resulting grad times the
 * number of ranks that contributed to it, add up to all the gradients that the ranks supplied.
 *
 * A rank subtracts its own R from e, so e never holds a part of another rank's gradient.
 * Orthonormalising Q does not change the next P, but keeps MQ at the scale of M and replaces a
 * column that has become zero or dependent. Only MQ and MᵀP use a BLAS, and both are averaged
 * before use, so all ranks get the same bits.
 */
#pragma once

#include "base/device.h"

typedef struct {
    hs_matrix m; /* points into the gradient */
    float *e;
    hs_factor p, q, own_r, mean_r;
} hs_factored;

/* The caller owns the memory and makes the two all-reduces: it averages `first` after
 * hs_lowrank_begin, and `second` after hs_lowrank_project. A rank for which `contributes` is false
 * adds to neither mean, and keeps its e. */
typedef struct {
    hs_device *device;
    hs_factored *matrices; /* in the host's memory; all other arrays are on the device */
    size_t matrix_count;
    hs_factor *p_table, *q_table;
    hs_segment *dense; /* the segments of the gradient that are not factored */
    size_t dense_length, dense_count;

    float *first; /* the dense entries, and then every P */
    size_t first_count;
    float *second, *own_rs, *qs; /* every mean R, own R and Q */
    size_t second_count;
} hs_lowrank;

/* Whether the factors are smaller than the matrix. Only such a matrix is factored. */
bool hs_lowrank_is_smaller(size_t rows, size_t columns, size_t rank);

/* Fills each Q, which must be zero, with random orthonormal columns. */
void hs_lowrank_start(const hs_lowrank *, uint64_t seed);

/* Makes each product of a round once, and discards the results. cuBLAS chooses a kernel by the
 * operands' shapes and addresses and loads it at its first use, which may wait for the whole GPU.
 */
void hs_lowrank_warm_up(const hs_lowrank *);

/* Only a contributing rank calls this. It turns the gradient into M, and fills `first`. */
void hs_lowrank_begin(const hs_lowrank *);
/* Orthonormalises the mean P. On a contributing rank it also fills `second` with R. */
void hs_lowrank_project(const hs_lowrank *, bool contributes, uint64_t seed);

/* Writes the mean gradient. This is the only step of a round that changes e and Q. */
void hs_lowrank_end(const hs_lowrank *, bool contributes, uint64_t seed);

/* Replaces hs_lowrank_end in a round that failed: turns M back into the gradient, up to
 * rounding. */
void hs_lowrank_abort(const hs_lowrank *);
