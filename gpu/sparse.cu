/* The GPU kernels on sparse vectors: packing their offsets, validating them and adding them. Unless
 * a comment says otherwise, a thread block handles one block of HS_BLOCK indices. */
#include "gpu/threads.cuh"

/* One thread per word. */
static __global__ void clear_high_bits(hs_packed out)
{
    if (this_thread() < hs_high_words(out.k, out.count))
        out.high[this_thread()] = 0;
}

static __global__ void pack_offsets(hs_packed out, hs_sparse q)
{
    for (size_t j = q.starts[blockIdx.x] + threadIdx.x; j < q.starts[blockIdx.x + 1];
         j += THREADS) {
        size_t bit = ((size_t)blockIdx.x * HS_BLOCK + q.offsets[j]) / 256 + j;
        out.low[j] = (uint8_t)q.offsets[j];
        atomicOr(&out.high[bit / 32], 1U << bit % 32);
    }
}

/* `starts` gives the first bit of this block. In each iteration, every thread decodes one word. */
static __global__ void unpack_offsets(hs_sparse out, hs_packed p)
{
    size_t next = lesser(out.starts[blockIdx.x], p.k),
           end = lesser(out.starts[blockIdx.x + 1], p.k);
    size_t first_bit = (size_t)blockIdx.x * (HS_BLOCK / 256) + next,
           words = hs_high_words(p.k, p.count);
    for (size_t first = first_bit / 32; next < end && first < words; first += THREADS) {
        size_t word = first + threadIdx.x;
        uint32_t bits = word < words ? p.high[word] : 0;
        if (word == first_bit / 32)
            bits &= ~0U << first_bit % 32;
        sums found = sum_over_block(__popc(bits));
        for (size_t j = next + found.before; bits && j < end; bits &= bits - 1, j++)
            out.offsets[j] = (uint16_t)((32 * word + __ffs(bits) - 1 - j) << 8 | p.low[j]);
        next += found.total;
    }
}

static __global__ void check_sparse(hs_sparse q, size_t k, size_t count, uint32_t *damaged)
{
    size_t first = q.starts[blockIdx.x], end = q.starts[blockIdx.x + 1];
    size_t limit = count - (size_t)blockIdx.x * HS_BLOCK;
    bool valid = first <= end && end <= k && (blockIdx.x > 0 || first == 0) &&
                 (blockIdx.x + 1 < gridDim.x || end == k);
    for (size_t i = first + threadIdx.x; valid && i < end; i += THREADS)
        valid = q.offsets[i] < limit && (i == first || q.offsets[i - 1] < q.offsets[i]);
    if (!valid)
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

static __global__ void clear_sparse(float *out, hs_sparse q)
{
    for (size_t i = q.starts[blockIdx.x] + threadIdx.x; i < q.starts[blockIdx.x + 1]; i += THREADS)
        out[(size_t)blockIdx.x * HS_BLOCK + q.offsets[i]] = 0;
}

/* One thread per entry. */
static __global__ void drop_small(float *values, size_t count, float threshold)
{
    if (this_thread() < count && fabsf(values[this_thread()]) <= threshold)
        values[this_thread()] = 0;
}

void hs_gpu_drop_small(hs_device *device, float *values, size_t count, float threshold)
{
    LAUNCH(device, drop_small, hs_divide_up(count, THREADS), values, count, threshold);
}

void hs_gpu_pack_offsets(hs_device *device, hs_packed out, hs_sparse q)
{
    LAUNCH(device, clear_high_bits, hs_divide_up(hs_high_words(out.k, out.count), THREADS), out);
    LAUNCH(device, pack_offsets, hs_blocks(out.count), out, q);
}

void hs_gpu_unpack_offsets(hs_device *device, hs_sparse out, hs_packed p)
{
    LAUNCH(device, unpack_offsets, hs_blocks(p.count), out, p);
}

void hs_gpu_check_sparse(hs_device *device, hs_sparse q, size_t k, size_t count, uint32_t *damaged)
{
    LAUNCH(device, check_sparse, hs_blocks(count), q, k, count, damaged);
}

void hs_gpu_add_sparse(hs_device *device, float *out, size_t count, float weight, hs_sparse q)
{
    LAUNCH(device, add_sparse, hs_blocks(count), out, weight, q);
}

void hs_gpu_clear_sparse(hs_device *device, float *out, size_t count, hs_sparse q)
{
    LAUNCH(device, clear_sparse, hs_blocks(count), out, q);
}
