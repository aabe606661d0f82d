/* Random numbers that leave the host's generators alone. */
#pragma once

#include "base/inline.h"

#include <hearsay.h>

/* Number `counter` of the stream `seed`: SplitMix64, which needs no state. */
HS_INLINE uint64_t hs_random(uint64_t seed, uint64_t counter)
{
    uint64_t z = seed + (counter + 1) * 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

/* In [0, 1). Here the seed is mixed first, so that near ones give unrelated streams. */
static inline double hs_random_uniform(uint64_t seed, uint64_t counter)
{
    return (double)(hs_random(hs_random(seed, 0), counter) >> 11) * 0x1p-53;
}

/* The same in [-1, 1). */
HS_INLINE float hs_random_signed(uint64_t seed, uint64_t counter)
{
    return (float)(hs_random(hs_random(seed, 0), counter) >> 40) * 0x1p-23F - 1;
}

/* Up to 256 unguessable bytes from the kernel. */
hearsay_status hs_entropy(void *out, size_t bytes);
