/* Exact top-k on the CPU, in one pass over the vector.
 *
 * Entries are ordered by magnitude, then by lower index, so no two are equal. A sample gives a
 * bound that is very likely below the k-th entry. The filter pass keeps the entries that reach the
 * bound, the candidates, and a radix select among those few finds the exact cut. If the bound was
 * wrong, the select runs on the whole vector.
 */
#include "base/floats.h"
#include "base/memory.h"
#include "base/topk_sampling.h"
#include "cpu/isa.h"

#include <stdatomic.h>

/* The filter pass gathers a tile's candidates on the stack, and then reserves space for them. */
enum { TILE = 4096 };

/* Selects every entry above `magnitude`, and the first `ties` that equal it. */
typedef struct {
    uint32_t magnitude;
    size_t ties;
} cut;

/* In this file a NULL base stands for x itself, as for the samples and the candidates. */
static float entry(hs_difference v, size_t i)
{
    return v.base ? v.x[i] - v.base[i] : v.x[i];
}

static hs_difference tile_at(hs_difference v, size_t first, float workspace[TILE])
{
    return hs_difference_read(v, first, hs_min(TILE, v.count - first), workspace);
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
    float workspace[TILE];
    for (int shift = 20, bits = 11; shift >= 0; shift -= 10, bits = 10) {
        size_t histogram[1 << 11];
        uint32_t digits = 1U << bits;
        memset(histogram, 0, digits * sizeof *histogram);
        prefix <<= bits;
        for (size_t first = 0; first < v.count; first += TILE) {
            hs_difference tile = tile_at(v, first, workspace);
            for (size_t i = 0; i < tile.count; i++) {
                uint32_t digit = (hs_magnitude(entry(tile, i)) >> shift) - prefix;
                if (digit < digits)
                    histogram[digit]++;
            }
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
    float workspace[TILE];
    for (size_t first = 0; first < v.count; first += TILE) {
        if (first % HS_BLOCK == 0)
            out.starts[first / HS_BLOCK] = kept;
        hs_difference tile = tile_at(v, first, workspace);
        for (size_t i = 0; i < tile.count; i++) {
            if (selects(&c, entry(tile, i)) && kept < k) {
                out.values[kept] = entry(tile, i);
                out.offsets[kept++] = (uint16_t)(first + i);
            }
        }
    }
    out.starts[hs_blocks(v.count)] = kept;
}

/* Admits every entry above `magnitude`, and those that equal it before index `ties_end`. */
typedef struct {
    uint32_t magnitude;
    size_t ties_end;
} bound;

/* Every sample is a cache miss. So a group of them is located first, and then loaded together. */
static void take_samples(hs_difference v, hs_topk_sampling plan, float *samples)
{
    enum { GROUP = 64 };
    for (size_t first = 0; first < plan.samples; first += GROUP) {
        size_t count = hs_min(GROUP, plan.samples - first);
        hs_difference places[GROUP];
        for (size_t i = 0; i < count; i++)
            places[i] = hs_difference_read(v, hs_topk_sample_index(first + i, plan.stride), 1,
                                           samples + first + i);
        for (size_t i = 0; i < count; i++)
            samples[first + i] = entry(places[i], 0);
    }
}

static bound guess_bound(hs_difference v, hs_topk_sampling plan, float *samples)
{
    take_samples(v, plan, samples);
    cut c = find_cut((hs_difference){samples, NULL, plan.samples}, plan.rank);
    size_t past_last_tie = 0;
    while (c.ties > 0 && past_last_tie < plan.samples)
        selects(&c, samples[past_last_tie++]);
    return (bound){c.magnitude, past_last_tie * plan.stride};
}

/* Where a tile's candidates are. They are in index order, but tiles are stored in any order. */
typedef struct {
    size_t start, count;
} tile_info;

typedef struct {
    const hs_isa *isa;
    hs_difference v;
    bound guess;
    size_t capacity;
    atomic_size_t *kept; /* candidates so far, including any beyond the capacity */
    tile_info *tiles;
    float *values;
    uint16_t *offsets;
} filter_job;

/* The filter pass. */
static void filter_range(const void *self, size_t first, size_t end)
{
    const filter_job *s = self;
    float workspace[TILE], values[TILE];
    uint16_t offsets[TILE];
    for (; first < end; first += TILE) {
        uint32_t least = s->guess.magnitude + (first >= s->guess.ties_end);
        hs_difference tile = tile_at(s->v, first, workspace);
        size_t count = s->isa->filter(tile, 0, tile.count, least, values, offsets);
        size_t start = atomic_fetch_add(s->kept, count);
        if (start + count > s->capacity)
            return;
        s->tiles[first / TILE] = (tile_info){start, count};
        memcpy(s->values + start, values, count * sizeof *values);
        for (size_t i = 0; i < count; i++)
            s->offsets[start + i] = (uint16_t)(first + offsets[i]);
    }
}

static void select_from_filtered(const filter_job *s, size_t k, hs_sparse out)
{
    cut c = find_cut((hs_difference){s->values, NULL, *s->kept}, k);
    size_t kept = 0;
    for (size_t first = 0; first < s->v.count; first += TILE) {
        if (first % HS_BLOCK == 0)
            out.starts[first / HS_BLOCK] = kept;
        tile_info tile = s->tiles[first / TILE];
        /* Most candidates are selected, but unpredictably. So each is written without a branch, and
         * the next overwrites one that was not selected. */
        for (size_t i = tile.start; i < tile.start + tile.count && kept < k; i++) {
            float value = out.values[kept] = s->values[i];
            out.offsets[kept] = s->offsets[i];
            kept += selects(&c, value);
        }
    }
    out.starts[hs_blocks(s->v.count)] = kept;
}

/* Ties are admitted up to the end of the bound's tile, which can add a tile of candidates. */
static size_t capacity_of(hs_topk_sampling plan)
{
    return plan.capacity + TILE;
}

size_t hs_cpu_topk_scratch(size_t count, size_t k)
{
    hs_topk_sampling plan = hs_topk_plan_sampling(count, k);
    if (plan.samples == 0)
        return 0;
    return hs_divide_up(count, TILE) * sizeof(tile_info) + plan.samples * sizeof(float) +
           capacity_of(plan) * (sizeof(float) + sizeof(uint16_t));
}

void hs_cpu_topk(hs_device *device, hs_difference v, size_t k, hs_sparse out, void *scratch)
{
    hs_topk_sampling plan = hs_topk_plan_sampling(v.count, k);
    if (plan.samples > 0) {
        atomic_size_t kept = 0;
        filter_job s = {hs_cpu_of(device)->isa, v, .capacity = capacity_of(plan), .kept = &kept,
                        .tiles = scratch};
        float *samples = (float *)(s.tiles + hs_divide_up(v.count, TILE));
        s.values = samples + plan.samples;
        s.offsets = (uint16_t *)(s.values + s.capacity);
        s.guess = guess_bound(v, plan, samples);
        hs_cpu_run(device, filter_range, &s, v.count);
        if (k <= kept && kept <= s.capacity) {
            select_from_filtered(&s, k, out);
            return;
        }
    }
    select_from_all(v, k, out);
}
