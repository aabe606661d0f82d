/* What top-k's filter pass (topk_filter.cu) and its selection (topk.cu) share: the layout of the
 * scratch, and the steps of a radix select. */
#pragma once

#include "base/topk_sampling.h"
#include "gpu/threads.cuh"

/* A block of HS_BLOCK indices is cut into one tile for each warp of a thread block. */
enum { TILE = (int)HS_BLOCK / WARPS };

/* A select fixes a magnitude from its top bits down, in three digits. */
enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS, TOP_SHIFT = 2 * DIGIT_BITS };

/* The 64-bit type that atomicAdd takes. */
typedef unsigned long long counter;

/* Selects every entry above `magnitude`, and the first `ties` that equal it. During a radix select
 * the digits that are not fixed yet are 0, and every entry that matches the fixed digits is a
 * tie. */
struct cut {
    uint32_t magnitude;
    size_t ties;
};

/* Admits every entry above `magnitude`, and those that equal it in tiles that start before
 * `ties_end`. */
struct bound {
    uint32_t magnitude;
    size_t ties_end;
};

struct topk_state {
    bound guess;
    counter filtered; /* candidates so far, including any beyond the capacity */
    cut exact;
    counter histogram[DIGITS];
};

struct tile_info {
    size_t start;         /* of its candidates, in index order; tiles are stored in any order */
    uint32_t filtered;    /* the number of its candidates */
    uint32_t above, ties; /* entries above the exact cut, and on it, in its block's earlier tiles */
};

struct block_info {
    size_t above, ties; /* first within the block, then in all blocks before it */
};

/* One call's arguments, and the parts of its scratch. */
struct topk_job {
    hs_difference v;
    size_t k;
    hs_topk_sampling plan;
    size_t tile_count, capacity;
    topk_state *state;
    tile_info *tiles;
    block_info *blocks;
    uint32_t *samples; /* magnitudes */
    float *values;     /* of the candidates */
    uint16_t *offsets;
};

/* Estimates a bound from a sample and runs the filter pass, which keeps the entries that reach
 * it. */
void hs_gpu_topk_filter(hs_device *, topk_job);

/* x − base, giving the same NaN as an x86. A GPU makes one canonical NaN, and top-k ranks NaNs by
 * their bits, so the two devices would otherwise select different entries. */
DEVICE float subtract(float x, float base)
{
    const uint32_t quiet = 0x00400000U, invalid = 0xffc00000U;
    float value = __fsub_rn(x, base);
    if (value == value)
        return value;
    return hs_from_bits(quiet | (x != x ? hs_bits(x) : base != base ? hs_bits(base) : invalid));
}

DEVICE float entry(hs_difference v, size_t i)
{
    return subtract(v.x[i], v.base[i]);
}

template <typename Count> DEVICE void clear_digits(Count *histogram)
{
    for (unsigned digit = threadIdx.x; digit < DIGITS; digit += THREADS)
        histogram[digit] = 0;
}

/* Counts the digit at `shift`, if the digits above it are those of `prefix`. */
DEVICE void count_digit(unsigned *histogram, uint32_t magnitude, uint32_t prefix, int shift)
{
    uint32_t digit = (magnitude >> shift) - (prefix >> shift);
    if (digit < DIGITS)
        atomicAdd(&histogram[digit], 1U);
}

/* Fixes the digit at `shift`, and clears the histogram for the next. The whole block calls it. */
template <typename Count> DEVICE void fix_digit(cut *c, Count *histogram, int shift)
{
    const unsigned share = DIGITS / THREADS;
    unsigned digit = DIGITS - 1 - threadIdx.x * share;
    size_t rank = c->ties, mine = 0;
    for (unsigned i = 0; i < share; i++)
        mine += histogram[digit - i];
    size_t above = sum_over_block(mine).before;
    if (above < rank && rank <= above + mine) {
        for (; above + histogram[digit] < rank; digit--)
            above += histogram[digit];
        *c = {c->magnitude | digit << shift, rank - above};
    }
    __syncthreads();
    clear_digits(histogram);
    __syncthreads();
}
