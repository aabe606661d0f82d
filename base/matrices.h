/* Matrices, their thin factors, and the rules by which every device orthonormalises alike. */
#pragma once

#include "base/random.h"

#include <stdbool.h>

/* Row by row. Neither side is 0 or longer than INT_MAX. */
typedef struct {
    float *entries;
    size_t rows, columns;
} hs_matrix;

/* `rank` columns of `length` entries, one after another. There are 1 to 256. */
typedef struct {
    float *entries;
    size_t length, rank;
} hs_factor;

/* Gram-Schmidt takes each column c in turn. Twice over, for each earlier column u, it makes
 * c[i] = (float)(c[i] − (u·c)·u[i]). If what is left holds a direction, c[i] = (float)(c[i]/‖c‖).
 * If not, c is filled with noise and taken again. So a column that was zero, dependent or not
 * finite comes out as a new direction.
 *
 * All of that is in doubles. A dot product adds entry i to lane i % HS_DOT_LANES, and then folds
 * the lanes by halves. */
enum { HS_DOT_LANES = 256, HS_GRAM_SCHMIDT_PASSES = 2 };

/* From c·c before and after. It must stand clear of float32's rounding and of its subnormals. */
HS_INLINE bool hs_column_is_independent(double before, double after)
{
    return after > 0x1p-36 * before && after > 0x1p-220 && after < 0x1p1023;
}

/* Entry i of the noise that is the `nth` to be drawn for factor number `factor`. */
HS_INLINE float hs_random_column_entry(uint64_t seed, size_t factor, uint64_t nth, size_t i)
{
    return hs_random_signed(hs_random(seed, factor) + nth, i);
}
