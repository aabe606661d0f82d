/* The built-in algorithms. */
#pragma once

#include <hearsay/algorithm.h>

/* Ends in NULL. */
extern const hearsay_algorithm *const hs_algorithms[];
