/* Mistakes in an algorithm or a compressor, found before they can crash a run. */
#pragma once

#include <hearsay/algorithm.h>

hearsay_status hs_validate_algorithm(const hearsay_algorithm *);
hearsay_status hs_validate_compressor(const hearsay_compressor *);

/* What that algorithm has declared. Unless NULL, `earlier` is what it declared for other ranks. */
hearsay_status hs_validate_plan(const hearsay_algorithm *, const hearsay_plan *,
                                const hearsay_plan *earlier);
