/* The CPU as a device. Its tables hold no state, so any thread may use them at any time. */
#pragma once

#include "base/device.h"

/* Plain C that runs anywhere. It defines the bits of every other device. */
hs_device *hs_cpu_plain(void);

/* NULL if this processor has no AVX2. */
hs_device *hs_cpu_avx2(void);

hs_device *hs_cpu_fastest(void);

/* out = (((parts[0] + parts[1]) + parts[2]) + …) / divisor. `out` may be one of the parts.
 * Sums over ranks happen where the network delivers, so this one kernel is the host's alone. */
void hs_cpu_sum(float *out, const float *const *parts, int n, float divisor, size_t count);
