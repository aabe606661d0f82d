/* The loops in AVX2. Each leaves its ragged end to the plain loop. */
#include "cpu/loops.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,popcnt")))

enum { AHEAD = 512 }; /* entries to prefetch */

AVX2 static __m256 difference(const float *x, const float *base, size_t i)
{
    return _mm256_sub_ps(_mm256_loadu_ps(x + i), _mm256_loadu_ps(base + i));
}

AVX2 static __m256 absolute(__m256 value)
{
    return _mm256_andnot_ps(_mm256_set1_ps(-0.0F), value);
}

AVX2 static void mix(const hs_mix *given, size_t first, size_t end)
{
    const hs_mix m = *given; /* a copy cannot alias the stores, so the tests leave the loop */
    __m256 a = _mm256_set1_ps(m.a), b = _mm256_set1_ps(m.b);
    size_t i = first;
    for (; i + 8 <= end; i += 8) {
        __m256 sum = _mm256_mul_ps(b, m.r ? difference(m.q, m.r, i) : _mm256_loadu_ps(m.q + i));
        if (m.p)
            sum = _mm256_add_ps(_mm256_mul_ps(a, _mm256_loadu_ps(m.p + i)), sum);
        _mm256_storeu_ps(m.out + i, sum);
    }
    if (i < end)
        hs_plain_loops.mix(given, i, end);
}

/* Row m lists the positions of m's set bits, lowest first, one to a byte. */
#define BIT(m, i) ((uint64_t)(m) >> (i)&1)
#define PLACE(m, i) (BIT(m, i) * (i) << 8 * __builtin_popcount((m) & ((1 << (i)) - 1)))
#define ROW(m)                                                                                     \
    (PLACE(m, 1) | PLACE(m, 2) | PLACE(m, 3) | PLACE(m, 4) | PLACE(m, 5) | PLACE(m, 6) |           \
     PLACE(m, 7))
#define ROWS4(m) ROW(m), ROW((m) + 1), ROW((m) + 2), ROW((m) + 3)
#define ROWS16(m) ROWS4(m), ROWS4((m) + 4), ROWS4((m) + 8), ROWS4((m) + 12)
#define ROWS64(m) ROWS16(m), ROWS16((m) + 16), ROWS16((m) + 32), ROWS16((m) + 48)
static const uint64_t positions[256] = {ROWS64(0), ROWS64(64), ROWS64(128), ROWS64(192)};

/* No branch depends on the data, so the speed is that of memory whatever share survives. */
AVX2 static size_t keep(hs_difference v, size_t first, size_t end, uint32_t least, float *values,
                        uint16_t *offsets)
{
    __m256i below = _mm256_set1_epi32((int32_t)(least - 1));
    __m128i offset = _mm_set1_epi16((short)first);
    size_t kept = 0, i = first;
    for (; i + 8 <= end; i += 8) {
        /* Each store's address waits for the loads before it, which stalls the processor's own
         * reading ahead. */
        __builtin_prefetch(v.x + i + AHEAD);
        __builtin_prefetch(v.base + i + AHEAD);
        __m256 value = difference(v.x, v.base, i);
        __m256i above = _mm256_cmpgt_epi32(_mm256_castps_si256(absolute(value)), below);
        unsigned mask = (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(above));
        __m128i order = _mm_loadl_epi64((const __m128i *)&positions[mask]);
        _mm256_storeu_ps(values + kept,
                         _mm256_permutevar8x32_ps(value, _mm256_cvtepu8_epi32(order)));
        _mm_storeu_si128((__m128i *)(offsets + kept),
                         _mm_add_epi16(offset, _mm_cvtepu8_epi16(order)));
        kept += (size_t)__builtin_popcount(mask);
        offset = _mm_add_epi16(offset, _mm_set1_epi16(8));
    }
    return kept + hs_plain_loops.keep(v, i, end, least, values + kept, offsets + kept);
}

AVX2 static float sign_run(hs_difference v, size_t first, size_t end, uint32_t *bits)
{
    if (end - first < HS_NORM_RUN)
        return hs_plain_loops.sign_run(v, first, end, bits);
    __m256 zero = _mm256_setzero_ps(), sums[4] = {zero, zero, zero, zero};
    for (size_t i = first; i < end; i += 32) {
        uint32_t word = 0;
        for (size_t j = 0; j < 4; j++) {
            __m256 value = difference(v.x, v.base, i + 8 * j);
            sums[j] = _mm256_add_ps(sums[j], absolute(value));
            word |= (uint32_t)_mm256_movemask_ps(_mm256_cmp_ps(value, zero, _CMP_LT_OQ)) << 8 * j;
        }
        bits[i / 32] = word;
    }
    float lanes[HS_NORM_LANES];
    for (size_t j = 0; j < 4; j++)
        _mm256_storeu_ps(lanes + 8 * j, sums[j]);
    return hs_fold_lanes(lanes);
}

AVX2 static void add_signs(float *out, size_t count, float size, const uint32_t *bits)
{
    __m256i to_sign_bit = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
    size_t whole = count / 32 * 32;
    for (size_t i = 0; i < whole; i += 8) {
        __m256i byte = _mm256_set1_epi32((int32_t)(bits[i / 32] >> i % 32));
        __m256 shifted = _mm256_castsi256_ps(_mm256_sllv_epi32(byte, to_sign_bit));
        __m256 flip = _mm256_and_ps(shifted, _mm256_set1_ps(-0.0F));
        __m256 term = _mm256_xor_ps(_mm256_set1_ps(size), flip);
        _mm256_storeu_ps(out + i, _mm256_add_ps(_mm256_loadu_ps(out + i), term));
    }
    hs_plain_loops.add_signs(out + whole, count - whole, size, bits + whole / 32);
}

const hs_loops hs_avx2_loops = {mix, keep, sign_run, add_signs};

#endif
