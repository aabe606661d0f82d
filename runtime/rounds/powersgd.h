/* The mean of gradients under `lowrank`: which tensors are factored, their memory, and the round.
 */
#pragma once

#include "algorithms/compressors/lowrank.h"
#include "runtime/config/config.h"
#include "runtime/engine/engine.h"
#include "runtime/rounds/dense_vector.h"

/* Starts zeroed. */
typedef struct {
    hs_lowrank lowrank; /* whose `second` follows its `first` */
    const hs_flat_buffer *vector;
    uint64_t seed;
    float *norm; /* on the device */
    void *scratch;

    uint64_t selected; /* numbers that this rank has given to the means */
    double seconds;    /* outside them */
} hs_factors;

/* For the gradients, with error feedback in `residual`. The store owns the memory. */
hearsay_status hs_factors_open(hs_factors *, const hs_config *, const hs_flat_buffer *,
                               float *residual, int rank);

/* Makes room on the plain lane. */
hearsay_status hs_factors_reserve(const hs_factors *, hs_engine *);

/* Gives all ranks the first one's Q. */
hearsay_status hs_factors_repair(const hs_factors *, hs_engine *);

/* The wire is the gradients' own, and says whether poison may leave. If the round breaks or has
 * overflowed, the residual and Q stay as they were. */
hearsay_status hs_average_by_factors(hs_factors *, hs_engine *, hs_wire *, int64_t step,
                                     bool giving);
