/* A kernel that only reads two vectors: the lower bound on the time of any top-k. */
#include "gpu/threads.cuh"
#include "tests/gpu/check/bench.h"

enum { LOADS = 4 };

static __global__ void read_both(const quad *x, const quad *base, float *sink)
{
    size_t first = (size_t)blockIdx.x * LOADS * THREADS + threadIdx.x;
    float sum = 0;
#pragma unroll
    for (unsigned turn = 0; turn < LOADS; turn++) {
        quad a = x[first + turn * THREADS], b = base[first + turn * THREADS];
#pragma unroll
        for (unsigned i = 0; i < QUAD; i++)
            sum += a.at[i] - b.at[i];
    }
    if (sum == 1e30F) /* never, but the compiler cannot know */
        *sink = sum;
}

void read_plainly(hs_device *device, hs_difference v, float *sink)
{
    LAUNCH(device, read_both, v.count / (LOADS * THREADS * QUAD), (const quad *)v.x,
           (const quad *)v.base, sink);
}
