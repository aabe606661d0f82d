/* Random variates of the beta distribution, for the Dirichlet split of a data set. A seed gives the
 * same bits on every machine. */
#pragma once

#include <stdint.h>

/* Returns the variate of Beta(a, b) that `seed` selects, in [0, 1]. Both a and b must be from
 * 1e-200 to 1e200. */
double hs_beta(uint64_t seed, double a, double b);
