/* Bit-level access to float32, and its conversions to and from fp16 and bf16. CPU and CUDA kernels
 * share these functions, so both round alike. */
#pragma once

#include "base/inline.h"

#include <hearsay.h>
#include <stdbool.h>
#include <string.h>

HS_INLINE uint32_t hs_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

HS_INLINE float hs_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Orders floats by absolute value, as 31-bit integers. NaN comes above infinity. */
HS_INLINE uint32_t hs_magnitude(float value)
{
    return hs_bits(value) & 0x7fffffffU;
}

/* Unlike isfinite, this test survives compiler flags such as -ffast-math. */
HS_INLINE bool hs_is_finite(float value)
{
    return hs_magnitude(value) < 0x7f800000U;
}

/* The bytes in an element of float32, fp16 or bf16. */
HS_INLINE size_t hs_width(hearsay_type type)
{
    return type == HEARSAY_FLOAT32 ? 4 : 2;
}

HS_INLINE float hs_widen(uint16_t half, hearsay_type type)
{
    if (type == HEARSAY_BFLOAT16)
        return hs_from_bits((uint32_t)half << 16);
    uint32_t sign = (uint32_t)(half & 0x8000U) << 16, rest = half & 0x7fffU;
    if (rest >= 0x7c00U)
        return hs_from_bits(sign | 0x7f800000U | rest << 13);
    if (rest >= 0x0400U)
        return hs_from_bits(sign | ((rest << 13) + (112U << 23)));
    return hs_from_bits(sign | hs_bits((float)rest * 0x1p-24F));
}

/* Drops the low `shift` bits, rounding to the nearest and ties to even. */
HS_INLINE uint32_t hs_shift_rounding(uint32_t bits, int shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

/* Converts to fp16 or bf16, rounding to the nearest and ties to even. */
HS_INLINE uint16_t hs_narrow(float value, hearsay_type type)
{
    uint32_t sign = hs_bits(value) >> 16 & 0x8000U, size = hs_magnitude(value), rest;
    if (size > 0x7f800000U)
        rest = 0x7fffU; /* a NaN in either type */
    else if (type == HEARSAY_BFLOAT16)
        rest = hs_shift_rounding(size, 16);
    else if (size >= hs_bits(65520.0F))
        rest = 0x7c00U;
    else if (size >= hs_bits(0x1p-14F))
        rest = hs_shift_rounding(size - (112U << 23), 13);
    else /* Floats from 0.5 up are 2^-24 apart, as fp16's subnormals are: let the sum round. */
        rest = hs_bits(hs_from_bits(size) + 0.5F) - hs_bits(0.5F);
    return (uint16_t)(sign | rest);
}
