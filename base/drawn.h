/* The two compressors that draw random numbers. CPU and CUDA kernels share these few lines. */
#pragma once

#include "base/floats.h"
#include "base/random.h"

/* ---- Random-k: one entry from each of k stretches of the vector, as equal as can be ---- */

typedef struct {
    uint64_t *seed;
    float *values;
    size_t k, count;
} hs_drawn;

HS_INLINE size_t hs_drawn_place(hs_drawn d, uint64_t seed, size_t j)
{
    size_t least = d.count / d.k, longer = d.count % d.k;
    return j * least + (j < longer ? j : longer) + hs_random(seed, j) % (least + (j < longer));
}

/* ---- QSGD: each entry is ±level·norm/levels. A word holds 32/bits codes from its low end, and a
 * code is twice the level, plus 1 for an entry below 0 ---- */

typedef struct {
    float *norm;
    uint32_t *words;
    uint32_t levels; /* from 1 to 32767 */
} hs_levels;

HS_INLINE uint32_t hs_code_bits(uint32_t levels)
{
    return levels < 2 ? 2 : levels < 8 ? 4 : levels < 128 ? 8 : 16;
}

HS_INLINE size_t hs_code_words(uint32_t levels, size_t count)
{
    size_t each = 32 / hs_code_bits(levels);
    return (count + each - 1) / each;
}

/* Rounds up with the probability of the fraction. Entry i takes 16 bits of random number i / 4. */
HS_INLINE uint32_t hs_code_word(const float *x, const float *base, size_t count, size_t word,
                                uint32_t bits, float norm, uint32_t levels, uint64_t seed)
{
    uint32_t codes = 0;
    size_t first = word * (32 / bits);
    uint64_t luck = 0;
    for (size_t i = first; i < first + 32 / bits && i < count; i++) {
        if (i == first || i % 4 == 0)
            luck = hs_random(seed, i / 4);
        float value = x[i] - base[i], share = hs_from_bits(hs_magnitude(value)) / norm;
        float exact = share <= 1 ? share * (float)levels : 0; /* not 0/0, nor any other NaN */
        uint32_t level = (uint32_t)exact;
        level += exact - (float)level > (float)(luck >> 16 * (i % 4) & 0xffff) * 0x1p-16F;
        codes |= (2 * level + (value < 0)) << bits * (uint32_t)(i - first);
    }
    return codes;
}

/* `step` is what one level is worth. */
HS_INLINE float hs_code_value(const uint32_t *words, uint32_t bits, size_t i, float step)
{
    uint32_t code = words[i * bits / 32] >> i * bits % 32 & ((1U << bits) - 1);
    return hs_from_bits(hs_bits((float)(code >> 1) * step) ^ code << 31);
}
