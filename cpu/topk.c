/* Exact top-k in one pass over the vector.
 *
 * Entries are ordered by magnitude, then by lower index, so no two are equal. A sample gives a
 * bound that is very likely below the k-th. The one full pass keeps what reaches the bound, and a
 * radix select among those few finds the cut. If the bound was wrong, the select runs on
 * everything.
 */
#include "base/floats.h"
#include "base/memory.h"
#include "base/sampling.h"
#include "cpu/loops.h"

/* The full pass checks its room once a tile, so the survivors' arrays have a tile to spare. */
enum { TILE = 4096 };

/* Selects every entry above `magnitude`, and the first `ties` that equal it. */
typedef struct {
    uint32_t magnitude;
    size_t ties;
} cut;

/* Here alone, a NULL base means a stored vector. */
static float entry(hs_difference v, size_t i)
{
    return v.base ? v.x[i] - v.base[i] : v.x[i];
}

static bool selects(cut *c, float value)
{
    uint32_t magnitude = hs_magnitude(value);
    bool tie = (magnitude == c->magnitude) & (c->ties > 0);
    c->ties -= tie;
    return (magnitude > c->magnitude) | tie;
}

/* Fixes the k-th greatest magnitude from its top bits down, in digits of 11, 10 and 10 bits. */
static cut find_cut(hs_difference v, size_t k)
{
    uint32_t prefix = 0;
    for (int shift = 20, bits = 11; shift >= 0; shift -= 10, bits = 10) {
        size_t histogram[1 << 11];
        uint32_t digits = 1U << bits;
        memset(histogram, 0, digits * sizeof *histogram);
        prefix <<= bits;
        for (size_t i = 0; i < v.count; i++) {
            uint32_t digit = (hs_magnitude(entry(v, i)) >> shift) - prefix;
            if (digit < digits)
                histogram[digit]++;
        }
        uint32_t digit = digits - 1;
        for (; digit > 0 && histogram[digit] < k; digit--)
            k -= histogram[digit];
        prefix |= digit;
    }
    return (cut){prefix, k};
}

static void select_from_all(hs_difference v, size_t k, hs_sparse out)
{
    cut c = find_cut(v, k);
    size_t kept = 0;
    for (size_t i = 0; i < v.count; i++) {
        if (i % HS_BLOCK == 0)
            out.starts[i / HS_BLOCK] = kept;
        if (selects(&c, entry(v, i)) && kept < k) {
            out.values[kept] = entry(v, i);
            out.offsets[kept++] = (uint16_t)i;
        }
    }
    out.starts[hs_blocks(v.count)] = kept;
}

/* Admits every entry above `magnitude`, and those that equal it before index `ties_end`. */
typedef struct {
    uint32_t magnitude;
    size_t ties_end;
} bound;

static bound guess_bound(hs_difference v, hs_sampling plan, float *samples)
{
    for (size_t i = 0; i < plan.samples; i++)
        samples[i] = entry(v, hs_sample_index(i, plan.stride));
    cut c = find_cut((hs_difference){samples, NULL, plan.samples}, plan.rank);
    size_t past_last_tie = 0;
    while (c.ties > 0 && past_last_tie < plan.samples)
        selects(&c, samples[past_last_tie++]);
    return (bound){c.magnitude, past_last_tie * plan.stride};
}

/* The full pass. It returns the number of survivors, or 0 if they overflow. */
static size_t keep_survivors(const hs_loops *loops, hs_difference v, bound b, hs_sparse survivors,
                             size_t capacity)
{
    size_t kept = 0;
    for (size_t first = 0; first < v.count; first += TILE) {
        if (first % HS_BLOCK == 0)
            survivors.starts[first / HS_BLOCK] = kept;
        uint32_t least = b.magnitude + (first >= b.ties_end);
        kept += loops->keep(v, first, hs_min(first + TILE, v.count), least, survivors.values + kept,
                            survivors.offsets + kept);
        if (kept > capacity)
            return 0;
    }
    survivors.starts[hs_blocks(v.count)] = kept;
    return kept;
}

static void select_from_survivors(hs_sparse survivors, size_t blocks, size_t k, hs_sparse out)
{
    cut c = find_cut((hs_difference){survivors.values, NULL, survivors.starts[blocks]}, k);
    size_t kept = 0;
    for (size_t block = 0; block < blocks; block++) {
        out.starts[block] = kept;
        /* Most survivors win, unpredictably: write each, and let the next overwrite a loser. */
        for (size_t i = survivors.starts[block]; i < survivors.starts[block + 1] && kept < k; i++) {
            out.values[kept] = survivors.values[i];
            out.offsets[kept] = survivors.offsets[i];
            kept += selects(&c, survivors.values[i]);
        }
    }
    out.starts[blocks] = kept;
}

/* Ties are admitted to the end of the bound's tile, which can add a tile of survivors. */
static size_t capacity_of(hs_sampling plan)
{
    return plan.capacity + TILE;
}

size_t hs_cpu_topk_scratch(size_t count, size_t k)
{
    hs_sampling plan = hs_plan_sampling(count, k);
    if (plan.samples == 0)
        return 0;
    return (hs_blocks(count) + 1) * sizeof(uint64_t) + plan.samples * sizeof(float) +
           (capacity_of(plan) + TILE) * (sizeof(float) + sizeof(uint16_t));
}

void hs_cpu_topk(hs_device *device, hs_difference v, size_t k, hs_sparse out, void *scratch)
{
    hs_sampling plan = hs_plan_sampling(v.count, k);
    if (plan.samples > 0) {
        size_t blocks = hs_blocks(v.count), capacity = capacity_of(plan);
        hs_sparse survivors = {.starts = scratch};
        float *samples = (float *)(survivors.starts + blocks + 1);
        survivors.values = samples + plan.samples;
        survivors.offsets = (uint16_t *)(survivors.values + capacity + TILE);

        bound b = guess_bound(v, plan, samples);
        if (keep_survivors(hs_loops_of(device), v, b, survivors, capacity) >= k) {
            select_from_survivors(survivors, blocks, k, out);
            return;
        }
    }
    select_from_all(v, k, out);
}
