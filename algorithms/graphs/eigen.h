/* Finds the largest eigenvalue of a symmetric matrix over the vectors whose entries sum to 0, for
 * spectral gaps and for MATCHA. The matrix is given as a function that applies it.
 *
 * The solver uses only operations whose rounding IEEE 754 fixes, so every machine gives the same
 * bits.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HS_EIGEN_VECTORS = 5 };

typedef struct {
    size_t n; /* at least 2 */
    void (*apply)(const void *self, const double *in, double *out);
    const void *self;
    /* HS_EIGEN_VECTORS vectors of length n, zeroed at first. The first receives the unit
     * eigenvector, and the next search starts near it. */
    double *vectors;
    size_t max_steps;
    uint64_t searches;
    bool is_exact; /* false if the steps ran out, so that the result is too low */
} hs_eigen;

double hs_eigen_top(hs_eigen *);

/* Subtracts the mean and scales v to length 1, unless it is 0. Returns the length before
 * scaling. */
double hs_eigen_centre(double *v, size_t n);
