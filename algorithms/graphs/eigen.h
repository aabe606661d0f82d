/* The top eigenvalue of a symmetric matrix, over the vectors whose entries sum to 0. It uses only
 * operations that IEEE 754 rounds exactly, so every machine gives the same bits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HS_EIGEN_VECTORS = 5 };

typedef struct {
    size_t n; /* at least 2 */
    void (*apply)(const void *self, const double *in, double *out);
    const void *self;
    /* Room for HS_EIGEN_VECTORS, zeroed at first. The first becomes the eigenvector, of length 1,
     * and the next search starts near it. */
    double *vectors;
    size_t most_steps;
    uint64_t searches;
    bool is_exact; /* else the steps ran out, and the result is too low */
} hs_eigen;

double hs_eigen_top(hs_eigen *);

/* Removes the mean, scales to length 1 unless nothing is left, and returns the length it had. */
double hs_eigen_centre(double *v, size_t n);
