/* The inner loops that an instruction set replaces. The kernels around them are shared. */
#pragma once

#include "base/device.h"

typedef struct {
    /* One mix, for entries [first, end). */
    void (*mix)(const hs_mix *, size_t first, size_t end);

    /* Appends the entries of [first, end) with hs_magnitude ≥ least, and returns how many. It may
     * write as far as if all were kept. The range lies within one block. */
    size_t (*keep)(hs_difference, size_t first, size_t end, uint32_t least, float *values,
                   uint16_t *offsets);

    /* Writes the sign bits of one run of a norm, and returns the run's sum. */
    float (*sign_run)(hs_difference, size_t first, size_t end, uint32_t *bits);

    void (*add_signs)(float *out, size_t count, float size, const uint32_t *bits);
} hs_loops;

typedef struct {
    hs_device device;
    const hs_loops *loops;
} hs_cpu;

extern const hs_loops hs_plain_loops, hs_avx2_loops;

static inline const hs_loops *hs_loops_of(const hs_device *device)
{
    return ((const hs_cpu *)device)->loops;
}

float hs_fold_lanes(float lanes[HS_NORM_LANES]);

size_t hs_cpu_topk_scratch(size_t count, size_t k);
void hs_cpu_topk(hs_device *, hs_difference, size_t k, hs_sparse out, void *scratch);
