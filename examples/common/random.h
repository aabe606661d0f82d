/* A seeded generator (SplitMix64), so that a run repeats on any machine. */
#pragma once

#include <stdint.h>

static inline uint64_t next_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

/* Uniform from −1 to 1. */
static inline float random_signed(uint64_t *state)
{
    return (float)(next_random(state) >> 40) * 0x1p-23F - 1;
}
