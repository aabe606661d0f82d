/* The message formats and the arithmetic of the two randomised compressors, random-k and QSGD. CPU
 * and CUDA kernels share these functions, so both draw the same numbers. */
#pragma once

#include "base/floats.h"
#include "base/random.h"

/* ---- Random-k: one entry from each of k ranges of the vector, of nearly equal lengths ---- */

typedef struct {
    uint64_t *seed;
    float *values;
    size_t k, count;
} hs_randomk;

/* The index that is drawn from range j. The receiver recomputes it from the seed. */
HS_INLINE size_t hs_randomk_index(hs_randomk d, uint64_t seed, size_t j)
{
    size_t length = d.count / d.k, longer = d.count % d.k;
    double uniform = (double)(int64_t)(hs_random(seed, j) >> 11) * 0x1p-53;
    return j * length + (j < longer ? j : longer) +
           (size_t)(int64_t)(uniform * (double)(int64_t)(length + (j < longer)));
}

/* ---- QSGD: each entry is ±level·norm/levels. A word holds 32/bits codes from its low end, and a
 * code is twice the level, plus 1 for an entry below 0 ---- */

typedef struct {
    float *norm;
    uint32_t *words;
    uint32_t levels; /* from 1 to 32767 */
} hs_qsgd;

HS_INLINE uint32_t hs_qsgd_code_bits(uint32_t levels)
{
    return levels < 2 ? 2 : levels < 8 ? 4 : levels < 128 ? 8 : 16;
}

HS_INLINE size_t hs_qsgd_code_words(uint32_t levels, size_t count)
{
    size_t each = 32 / hs_qsgd_code_bits(levels);
    return (count + each - 1) / each;
}

/* Entry i is rounded with 16 bits of random number i / 4, counted from the low end. */
HS_INLINE uint32_t hs_qsgd_random_bits(uint64_t number, size_t i)
{
    return (uint32_t)(number >> 16 * (i % 4)) & 0xffff;
}

/* Stochastic rounding: rounds up with a probability equal to the fractional part. 0/0, and any
 * other NaN, gives level 0. There is no branch, so that a loop over entries vectorises. */
HS_INLINE uint32_t hs_qsgd_encode(float value, float norm, uint32_t levels, uint32_t random_bits)
{
    uint32_t ratio = hs_magnitude(hs_from_bits(hs_magnitude(value)) / norm);
    float exact = hs_from_bits(ratio & -(uint32_t)(ratio <= hs_bits(1))) * (float)(int32_t)levels;
    int32_t level = (int32_t)exact;
    level += exact - (float)level > (float)(int32_t)random_bits * 0x1p-16F;
    return 2 * (uint32_t)level + (value < 0);
}

HS_INLINE uint32_t hs_qsgd_code_at(const uint32_t *words, uint32_t bits, size_t i)
{
    return words[i * bits / 32] >> i * bits % 32 & ((1U << bits) - 1);
}

/* `step` is the value of one level. */
HS_INLINE float hs_qsgd_decode(uint32_t code, float step)
{
    return hs_from_bits(hs_bits((float)(int32_t)(code >> 1) * step) ^ code << 31);
}
