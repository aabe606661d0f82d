/* The reference loops. */
#include "base/floats.h"
#include "cpu/loops.h"

#include <math.h>

static void mix(const hs_mix *m, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++) {
        float term = m->b * (m->r ? m->q[i] - m->r[i] : m->q[i]);
        m->out[i] = m->p ? m->a * m->p[i] + term : term;
    }
}

static size_t keep(hs_difference v, size_t first, size_t end, uint32_t least, float *values,
                   uint16_t *offsets)
{
    size_t kept = 0;
    for (size_t i = first; i < end; i++) {
        float value = v.x[i] - v.base[i];
        if (hs_magnitude(value) >= least) {
            values[kept] = value;
            offsets[kept++] = (uint16_t)i;
        }
    }
    return kept;
}

float hs_fold_lanes(float lanes[HS_NORM_LANES])
{
    for (int half = HS_NORM_LANES / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    return lanes[0];
}

static float sign_run(hs_difference v, size_t first, size_t end, uint32_t *bits)
{
    float lanes[HS_NORM_LANES] = {0};
    for (size_t i = first; i < end; i++) {
        float value = v.x[i] - v.base[i];
        lanes[i % HS_NORM_LANES] += fabsf(value);
        if (i % 32 == 0)
            bits[i / 32] = 0;
        bits[i / 32] |= (uint32_t)(value < 0) << i % 32;
    }
    return hs_fold_lanes(lanes);
}

static void add_signs(float *out, size_t count, float size, const uint32_t *bits)
{
    for (size_t i = 0; i < count; i++)
        out[i] += bits[i / 32] >> i % 32 & 1 ? -size : size;
}

const hs_loops hs_plain_loops = {mix, keep, sign_run, add_signs};
