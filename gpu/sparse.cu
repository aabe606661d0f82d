/* Adding a sparse vector. No two of its entries share an index, so it needs no atomics. */
#include "gpu/threads.cuh"

static __global__ void add_sparse(float *out, float weight, hs_sparse q)
{
    float *block = out + (size_t)blockIdx.x * HS_BLOCK;
    size_t end = q.starts[blockIdx.x + 1];
    for (size_t i = q.starts[blockIdx.x] + threadIdx.x; i < end; i += THREADS) {
        float *entry = block + q.offsets[i];
        *entry = __fadd_rn(*entry, __fmul_rn(weight, q.values[i]));
    }
}

void hs_gpu_add_sparse(hs_device *device, float *out, size_t count, float weight, hs_sparse q)
{
    LAUNCH(device, add_sparse, hs_blocks(count), out, weight, q);
}
