/* Draws from the beta distribution that have the same bits on every machine. */
#pragma once

#include <stdint.h>

/* The draw of that seed from Beta(a, b), in [0, 1]. Both are from 1e-200 to 1e200. */
double hs_beta(uint64_t seed, double a, double b);
