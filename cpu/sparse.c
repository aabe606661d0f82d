/* Checking and adding a sparse vector. */
#include "cpu/loops.h"

static bool is_sound(hs_sparse q, size_t k, size_t count)
{
    size_t blocks = hs_blocks(count);
    if (q.starts[0] != 0 || q.starts[blocks] != k)
        return false;
    for (size_t block = 0; block < blocks; block++) {
        size_t first = q.starts[block], end = q.starts[block + 1];
        if (end < first || end > k)
            return false;
        unsigned disorder = 0;
        for (size_t i = first + 1; i < end; i++)
            disorder |= q.offsets[i] <= q.offsets[i - 1];
        if (disorder || (end > first && block * HS_BLOCK + q.offsets[end - 1] >= count))
            return false;
    }
    return true;
}

void hs_cpu_check_sparse(hs_device *device, hs_sparse q, size_t k, size_t count, uint32_t *damaged)
{
    if (!is_sound(q, k, count))
        *damaged = 1;
}

typedef struct {
    float *out;
    float weight;
    hs_sparse q;
} job;

/* Nearly every entry is a cache miss, so it asks for them well ahead. */
static void add_range(const void *self, size_t first, size_t end)
{
    enum { AHEAD = 24 };
    const job j = *(const job *)self;
    for (size_t block = first / HS_BLOCK; block < hs_blocks(end); block++) {
        float *out = j.out + block * HS_BLOCK;
        for (size_t i = j.q.starts[block], stop = j.q.starts[block + 1]; i < stop; i++) {
            if (i + AHEAD < stop)
                __builtin_prefetch(out + j.q.offsets[i + AHEAD], 1);
            out[j.q.offsets[i]] += j.weight * j.q.values[i];
        }
    }
}

void hs_cpu_add_sparse(hs_device *device, float *out, size_t count, float weight, hs_sparse q)
{
    hs_team_run(hs_cpu_of(device)->team, add_range, &(job){out, weight, q}, count);
}
