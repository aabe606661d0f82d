/* The CPU kernels on sparse vectors: packing their offsets, validating them and adding them. */
#include "cpu/isa.h"

void hs_cpu_pack_offsets(hs_device *device, hs_packed out, hs_sparse q)
{
    memset(out.high, 0, hs_high_words(out.k, out.count) * sizeof *out.high);
    for (size_t block = 0; block < hs_blocks(out.count); block++) {
        for (size_t j = q.starts[block], end = q.starts[block + 1]; j < end; j++) {
            size_t bit = (block * HS_BLOCK + q.offsets[j]) / 256 + j;
            out.low[j] = (uint8_t)q.offsets[j];
            out.high[bit / 32] |= 1U << bit % 32;
        }
    }
}

/* An offset is the low 16 bits of an index, so this version does not need `starts`. */
void hs_cpu_unpack_offsets(hs_device *device, hs_sparse out, hs_packed p)
{
    for (size_t word = 0, j = 0; word < hs_high_words(p.k, p.count); word++)
        for (uint32_t bits = p.high[word]; bits && j < p.k; bits &= bits - 1, j++)
            out.offsets[j] =
                (uint16_t)((32 * word + (size_t)__builtin_ctz(bits) - j) << 8 | p.low[j]);
}

static bool is_valid(hs_sparse q, size_t k, size_t count)
{
    size_t blocks = hs_blocks(count);
    if (q.starts[0] != 0 || q.starts[blocks] != k)
        return false;
    for (size_t block = 0; block < blocks; block++) {
        size_t first = q.starts[block], end = q.starts[block + 1];
        if (end < first || end > k)
            return false;
        unsigned unsorted = 0;
        for (size_t i = first + 1; i < end; i++)
            unsorted |= q.offsets[i] <= q.offsets[i - 1];
        if (unsorted || (end > first && block * HS_BLOCK + q.offsets[end - 1] >= count))
            return false;
    }
    return true;
}

void hs_cpu_check_sparse(hs_device *device, hs_sparse q, size_t k, size_t count, uint32_t *damaged)
{
    if (!is_valid(q, k, count))
        *damaged = 1;
}

typedef struct {
    float *out;
    float weight;
    hs_sparse q;
} job;

/* Nearly every entry is a cache miss, so the loop prefetches well ahead. */
static void add_range(const void *self, size_t first, size_t end)
{
    enum { PREFETCH = 24 };
    const job j = *(const job *)self;
    for (size_t block = first / HS_BLOCK; block < hs_blocks(end); block++) {
        float *out = j.out + block * HS_BLOCK;
        for (size_t i = j.q.starts[block], stop = j.q.starts[block + 1]; i < stop; i++) {
            if (i + PREFETCH < stop)
                __builtin_prefetch(out + j.q.offsets[i + PREFETCH], 1);
            out[j.q.offsets[i]] += j.weight * j.q.values[i];
        }
    }
}

void hs_cpu_add_sparse(hs_device *device, float *out, size_t count, float weight, hs_sparse q)
{
    hs_cpu_run(device, add_range, &(job){out, weight, q}, count);
}

void hs_cpu_drop_small(hs_device *device, float *values, size_t count, float threshold)
{
    for (size_t i = 0; i < count; i++)
        values[i] = fabsf(values[i]) <= threshold ? 0 : values[i];
}

void hs_cpu_clear_sparse(hs_device *device, float *out, size_t count, hs_sparse q)
{
    for (size_t block = 0; block < hs_blocks(count); block++)
        for (size_t i = q.starts[block]; i < q.starts[block + 1]; i++)
            out[block * HS_BLOCK + q.offsets[i]] = 0;
}
