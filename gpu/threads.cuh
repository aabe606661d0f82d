/* Device-side helpers that the kernels share: thread indices, prefix sums over a warp or a block,
 * and 16-byte loads and stores of four floats, called quads. */
#pragma once

#include "base/floats.h"
#include "gpu/launch.cuh"

#define DEVICE static __device__ __forceinline__

static const unsigned ALL_LANES = 0xffffffffU;

DEVICE unsigned this_lane(void)
{
    return threadIdx.x % WARP;
}

DEVICE unsigned this_warp(void)
{
    return threadIdx.x / WARP;
}

DEVICE size_t this_thread(void)
{
    return (size_t)blockIdx.x * THREADS + threadIdx.x;
}

DEVICE size_t lesser(size_t a, size_t b)
{
    return a < b ? a : b;
}

DEVICE uint32_t greater(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* An exclusive prefix sum: a value summed over the threads before this one, and over all
 * threads. */
struct sums {
    uint64_t before, total;
};

/* Every lane of the warp must call it. */
DEVICE sums sum_over_warp(uint64_t value)
{
    uint64_t through = value;
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        uint64_t earlier = __shfl_up_sync(ALL_LANES, through, distance);
        if (this_lane() >= distance)
            through += earlier;
    }
    return {through - value, __shfl_sync(ALL_LANES, through, WARP - 1)};
}

/* Sums a value that is the same on all lanes of a warp. Every thread of the block must call it, and
 * it is a barrier. */
DEVICE sums sum_over_warps(uint64_t value)
{
    __shared__ uint64_t values[WARPS];
    if (this_lane() == 0)
        values[this_warp()] = value;
    __syncthreads();
    sums all = {0, 0};
    for (unsigned warp = 0; warp < WARPS; warp++) {
        all.before += warp < this_warp() ? values[warp] : 0;
        all.total += values[warp];
    }
    __syncthreads(); /* before the next call overwrites them */
    return all;
}

/* Every thread must call it, and it is a barrier. */
DEVICE sums sum_over_block(uint64_t value)
{
    sums lanes = sum_over_warp(value), warps = sum_over_warps(lanes.total);
    return {warps.before + lanes.before, warps.total};
}

/* Adds up a norm's runs in the order that base/device.h fixes. Every thread of the block must call
 * it, and only thread 0 gets the total. */
template <typename number> DEVICE double total_of_runs(const number *run_sums, size_t runs)
{
    __shared__ double totals[THREADS];
    double total = 0;
#pragma unroll 16
    for (size_t run = threadIdx.x; run < runs; run += THREADS)
        total += run_sums[run];
    totals[threadIdx.x] = total;
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            totals[threadIdx.x] += totals[threadIdx.x + half];
    }
    return totals[threadIdx.x];
}

/* The floats of one 16-byte access. */
enum { QUAD = 4 };

struct alignas(16) quad {
    float at[QUAD];
};

DEVICE bool is_aligned(const void *pointer, size_t bytes)
{
    return (uintptr_t)pointer % bytes == 0;
}

/* A GPU faults on a misaligned access, so a misaligned word is moved byte by byte. */
template <typename Word> DEVICE Word load_word(const unsigned char *from)
{
    if (is_aligned(from, sizeof(Word)))
        return *(const Word *)from;
    Word word = 0;
    for (unsigned i = 0; i < sizeof(Word); i++)
        word |= (Word)((Word)from[i] << 8 * i);
    return word;
}

template <typename Word> DEVICE void store_word(unsigned char *to, Word word)
{
    if (is_aligned(to, sizeof(Word))) {
        *(Word *)to = word;
        return;
    }
    for (unsigned i = 0; i < sizeof(Word); i++)
        to[i] = (unsigned char)(word >> 8 * i);
}

/* Entries past the first `length` are 0. */
DEVICE quad load_quad(const float *from, unsigned length)
{
    if (length == QUAD && is_aligned(from, sizeof(quad)))
        return *(const quad *)from;
    quad values;
#pragma unroll
    for (unsigned i = 0; i < QUAD; i++)
        values.at[i] = i < length ? from[i] : 0;
    return values;
}

DEVICE void store_quad(float *to, unsigned length, quad values)
{
    if (length == QUAD && is_aligned(to, sizeof(quad))) {
        *(quad *)to = values;
        return;
    }
#pragma unroll
    for (unsigned i = 0; i < QUAD; i++)
        if (i < length)
            to[i] = values.at[i];
}

/* A vector cut into quads at its 16-byte boundaries, so only the first and last quads can be
 * short. */
struct quads {
    size_t count;  /* of entries */
    unsigned skew; /* how many entries the first quad lacks */
};

struct quad_ref {
    size_t first;
    unsigned length; /* 0 past the end */
};

static inline quads quads_of(const float *vector, size_t count)
{
    return {count, (unsigned)((uintptr_t)vector / sizeof(float) % QUAD)};
}

static inline size_t blocks_for(quads all, size_t per_thread)
{
    return all.count ? hs_divide_up(all.count + all.skew, per_thread * THREADS * QUAD) : 0;
}

DEVICE quad_ref quad_at(quads all, size_t number)
{
    size_t first = number ? number * QUAD - all.skew : 0;
    size_t end = lesser((number + 1) * QUAD - all.skew, all.count);
    return {first, first < end ? (unsigned)(end - first) : 0};
}
