/* Finds mistakes in the description of an algorithm or a compressor before they can crash a run.
 * The registry validates each plug-in as it is registered or loaded, and config.c validates every
 * plan. A mistake gives HEARSAY_ERROR_USAGE. */
#pragma once

#include <hearsay/algorithm.h>

hearsay_status hs_validate_algorithm(const hearsay_algorithm *);
hearsay_status hs_validate_compressor(const hearsay_compressor *);

/* Validates the plan that the algorithm has declared. `earlier` is NULL, or its plan for another
 * number of ranks, which must have the same state and the same exchange. */
hearsay_status hs_validate_plan(const hearsay_algorithm *, const hearsay_plan *,
                                const hearsay_plan *earlier);
