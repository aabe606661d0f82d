/* Checking and adding a sparse vector, with a block of threads to each block of indices. */
#include "gpu/threads.cuh"

static __global__ void check_sparse(hs_sparse q, size_t k, size_t count, uint32_t *damaged)
{
    size_t first = q.starts[blockIdx.x], end = q.starts[blockIdx.x + 1];
    size_t limit = count - (size_t)blockIdx.x * HS_BLOCK;
    bool sound = first <= end && end <= k && (blockIdx.x > 0 || first == 0) &&
                 (blockIdx.x + 1 < gridDim.x || end == k);
    for (size_t i = first + threadIdx.x; sound && i < end; i += THREADS)
        sound = q.offsets[i] < limit && (i == first || q.offsets[i - 1] < q.offsets[i]);
    if (!sound)
        *damaged = 1;
}

/* No two entries share an index, so this needs no atomics. */
static __global__ void add_sparse(float *out, float weight, hs_sparse q)
{
    float *block = out + (size_t)blockIdx.x * HS_BLOCK;
    size_t end = q.starts[blockIdx.x + 1];
    for (size_t i = q.starts[blockIdx.x] + threadIdx.x; i < end; i += THREADS) {
        float *entry = block + q.offsets[i];
        *entry = __fadd_rn(*entry, __fmul_rn(weight, q.values[i]));
    }
}

void hs_gpu_check_sparse(hs_device *device, hs_sparse q, size_t k, size_t count, uint32_t *damaged)
{
    LAUNCH(device, check_sparse, hs_blocks(count), q, k, count, damaged);
}

void hs_gpu_add_sparse(hs_device *device, float *out, size_t count, float weight, hs_sparse q)
{
    LAUNCH(device, add_sparse, hs_blocks(count), out, weight, q);
}
