/* The CPU as a device. Any thread may use a table at any time. */
#pragma once

#include "base/device.h"

/* Plain C that runs anywhere. It defines the bits of every other device. */
hs_device *hs_cpu_scalar(void);

/* NULL if this processor has no AVX2. */
hs_device *hs_cpu_avx2(void);

hs_device *hs_cpu_fastest(void);

/* The fastest, with threads that share the work on vectors of at least `least` entries.
 * Call hs_cpu_close whatever the result. */
hearsay_status hs_cpu_open(hs_device **, int threads, size_t min_entries);
void hs_cpu_close(hs_device *);

/* out = (((parts[0] + parts[1]) + parts[2]) + …) / divisor. `out` may be one of the parts.
 * Sums over ranks happen where the network delivers, so these kernels are the host's alone.
 * Returns whether all of `out` is finite. */
bool hs_cpu_sum(float *out, const float *const *parts, int n, float divisor, size_t count);

/* The same for packets, which are decoded before the sum and encoded after it. */
void hs_cpu_sum_quantized(hs_quantization, void *out, const void *const *parts, int n,
                          float divisor, size_t blocks);

/* Whether no number in these bytes is a NaN or infinite. Unless `copy` is NULL, the same pass
 * copies them there. */
bool hs_cpu_is_finite(const void *data, size_t bytes, hearsay_type, void *copy);
