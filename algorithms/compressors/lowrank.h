/* PowerSGD: a step of power iteration on the ranks' mean gradient, by two all-reduces.
 *
 *     M = grad + e;   P = orth(mean(MQ));   R = MᵀP;   grad ← P·mean(R)ᵀ
 *     e ← M − PRᵀ;    Q ← orth(mean(R))
 *
 * Invariants: all ranks hold the same Q. The ranks' e, plus every grad times the number of ranks
 * that gave to it, is all that they supplied.
 *
 * A rank takes its own R out of e, so e never holds a part of another's gradient. Orthonormalising
 * Q leaves the next P as it would be, but keeps MQ at the scale of M and renews a column that has
 * died. Only MQ and MᵀP are a BLAS's, and they are averaged before use, so all ranks get the same
 * bits.
 */
#pragma once

#include "base/device.h"

typedef struct {
    hs_matrix m; /* in the gradient */
    float *e;
    hs_factor p, q, own_r, mean_r;
} hs_factored;

/* The caller owns the memory. It averages `first` after hs_lowrank_begin, and `second` after
 * hs_lowrank_project. A rank that is not `giving` adds to neither mean, and keeps its e. */
typedef struct {
    hs_device *device;
    hs_factored *matrices; /* the host's; all else is on the device */
    size_t matrix_count;
    hs_factor *p_table, *q_table;
    hs_segment *dense; /* the rest of the gradient */
    size_t dense_length, dense_count;

    float *first; /* the dense entries, and then every P */
    size_t first_count;
    float *second, *own_rs, *qs; /* every mean R, own R and Q */
    size_t second_count;
} hs_lowrank;

/* Whether that matrix is factored, as it is if its factors are smaller. */
bool hs_lowrank_is_smaller(size_t rows, size_t columns, size_t rank);

/* Makes each Q, from zeros. */
void hs_lowrank_start(const hs_lowrank *, uint64_t seed);

/* For a rank that is giving. It turns the gradient into M. */
void hs_lowrank_begin(const hs_lowrank *);
void hs_lowrank_project(const hs_lowrank *, bool contributes, uint64_t seed);

/* Only this changes e and Q. */
void hs_lowrank_end(const hs_lowrank *, bool contributes, uint64_t seed);

/* In its place: turns M back into the gradient, but for rounding. */
void hs_lowrank_abort(const hs_lowrank *);
