/* The values that the benchmarks send. A vector repeats a cycle of small whole numbers, so that
 * every sum is exact and quick to check. The Open MPI benchmark, tests/bench/mpi.c, includes this
 * file too, so that both leave the CPU's caches in the same state. */
#pragma once

#include "base/memory.h"

#include <stdbool.h>
#include <string.h>

enum { HS_CYCLE = 61 };

/* The barriers before each repetition. A rank that has slept in the first barrier leaves it late,
 * but is awake for the second. */
enum { HS_BARRIERS = 2 };

/* Entry i is scale·((phase + i) mod HS_CYCLE) + offset. The phase moves on with each repetition. */
typedef struct {
    size_t phase;
    float scale, offset;
} hs_values;

/* The ranks' offsets cancel in a sum. None is 0, so no rank's own values pass for the mean. */
static inline hs_values hs_values_of(int rank, int size, size_t phase)
{
    return (hs_values){phase, 1, rank == 0 ? (float)(1 - size) : 1};
}

static inline void hs_make_cycle(float cycle[HS_CYCLE], hs_values v)
{
    for (size_t i = 0; i < HS_CYCLE; i++)
        cycle[i] = v.scale * (float)((v.phase + i) % HS_CYCLE) + v.offset;
}

static inline void hs_put_values(float *x, size_t count, hs_values v)
{
    float cycle[HS_CYCLE];
    hs_make_cycle(cycle, v);
    for (size_t i = 0; i < count; i += HS_CYCLE)
        memcpy(x + i, cycle, hs_min(HS_CYCLE, count - i) * sizeof *x);
}

static inline bool hs_has_values(const float *x, size_t count, hs_values v)
{
    float cycle[HS_CYCLE];
    hs_make_cycle(cycle, v);
    bool right = true;
    for (size_t i = 0; i < count; i += HS_CYCLE)
        right &= memcmp(x + i, cycle, hs_min(HS_CYCLE, count - i) * sizeof *x) == 0;
    return right;
}

/* Ranks leave a barrier some microseconds apart, so a short collective is timed many times in a
 * row. One whose root might run ahead of the others is not. */
static inline size_t hs_repeats(size_t count, bool may_run_ahead)
{
    return count <= 4096 && !may_run_ahead ? 32 : 1;
}
