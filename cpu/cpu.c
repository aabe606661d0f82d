/* The CPU's device table, around the loops of one instruction set. */
#include "cpu/cpu.h"

#include "base/floats.h"
#include "base/memory.h"
#include "cpu/loops.h"

#include <stdlib.h>

/* Fused work takes turns over a strip this long, which stays in the first-level cache. */
enum { STRIP = 512 };

static void *allocate(hs_device *device, size_t bytes, const char *what)
{
    return hs_allocate(bytes, 1, what);
}

static void release(hs_device *device, void *memory)
{
    free(memory);
}

static hearsay_status copy(hs_device *device, void *to, const void *from, size_t bytes)
{
    if (bytes > 0)
        memcpy(to, from, bytes);
    return HEARSAY_OK;
}

static hearsay_status wait(hs_device *device)
{
    return HEARSAY_OK;
}

static void flatten(hs_device *device, float *flat, size_t count, const hs_segment *table, size_t n)
{
    for (const hs_segment *s = table; s < table + n; s++) {
        if (!s->data) {
            memset(flat + s->first, 0, s->count * sizeof(float));
            continue;
        }
        if (s->type == HEARSAY_FLOAT32) {
            memcpy(flat + s->first, s->data, s->count * sizeof(float));
            continue;
        }
        for (size_t i = 0; i < s->count; i++) {
            uint16_t half;
            memcpy(&half, (const char *)s->data + i * sizeof half, sizeof half);
            flat[s->first + i] = hs_widen(half, s->type);
        }
    }
}

static void unflatten(hs_device *device, const float *flat, size_t count, const hs_segment *table,
                      size_t n)
{
    for (const hs_segment *s = table; s < table + n; s++) {
        if (!s->data)
            continue;
        if (s->type == HEARSAY_FLOAT32) {
            memcpy(s->data, flat + s->first, s->count * sizeof(float));
            continue;
        }
        for (size_t i = 0; i < s->count; i++) {
            uint16_t half = hs_narrow(flat[s->first + i], s->type);
            memcpy((char *)s->data + i * sizeof half, &half, sizeof half);
        }
    }
}

static void mix(hs_device *device, const hs_mix *mixes, int n, size_t count)
{
    const hs_loops *loops = hs_loops_of(device);
    for (size_t first = 0; first < count; first += STRIP)
        for (int i = 0; i < n; i++)
            loops->mix(&mixes[i], first, hs_min(first + STRIP, count));
}

static bool is_sound(hs_sparse q, size_t k, size_t count)
{
    size_t blocks = hs_blocks(count);
    if (q.starts[0] != 0 || q.starts[blocks] != k)
        return false;
    for (size_t block = 0; block < blocks; block++) {
        size_t first = q.starts[block], end = q.starts[block + 1];
        if (end < first || end > k)
            return false;
        unsigned disorder = 0;
        for (size_t i = first + 1; i < end; i++)
            disorder |= q.offsets[i] <= q.offsets[i - 1];
        if (disorder || (end > first && block * HS_BLOCK + q.offsets[end - 1] >= count))
            return false;
    }
    return true;
}

static void check_sparse(hs_device *device, hs_sparse q, size_t k, size_t count, uint32_t *damaged)
{
    if (!is_sound(q, k, count))
        *damaged = 1;
}

static void add_sparse(hs_device *device, float *out, size_t count, float weight, hs_sparse q)
{
    for (size_t block = 0; block < hs_blocks(count); block++)
        for (size_t i = q.starts[block]; i < q.starts[block + 1]; i++)
            out[block * HS_BLOCK + q.offsets[i]] += weight * q.values[i];
}

static size_t sign_scratch(size_t count)
{
    return 0;
}

static void sign(hs_device *device, hs_difference v, hs_signs out, void *scratch)
{
    const hs_loops *loops = hs_loops_of(device);
    double totals[HS_NORM_TOTALS] = {0};
    for (size_t first = 0; first < v.count; first += HS_NORM_RUN)
        totals[first / HS_NORM_RUN % HS_NORM_TOTALS] +=
            loops->sign_run(v, first, hs_min(first + HS_NORM_RUN, v.count), out.bits);
    for (int half = HS_NORM_TOTALS / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            totals[i] += totals[i + half];
    *out.scale = (float)(totals[0] / (double)v.count);
}

static void add_signs(hs_device *device, float *out, size_t count, float weight, hs_signs q)
{
    hs_loops_of(device)->add_signs(out, count, weight * *q.scale, q.bits);
}

#define TABLE(its_name)                                                                            \
    {                                                                                              \
        .name = (its_name), .allocate = allocate, .release = release, .copy = copy, .wait = wait,  \
        .flatten = flatten, .unflatten = unflatten, .mix = mix,                                    \
        .topk_scratch = hs_cpu_topk_scratch, .topk = hs_cpu_topk, .check_sparse = check_sparse,    \
        .add_sparse = add_sparse, .sign_scratch = sign_scratch, .sign = sign,                      \
        .add_signs = add_signs,                                                                    \
    }

hs_device *hs_cpu_plain(void)
{
    static hs_cpu cpu = {TABLE("plain"), &hs_plain_loops};
    return &cpu.device;
}

hs_device *hs_cpu_avx2(void)
{
#ifdef __x86_64__
    static hs_cpu cpu = {TABLE("avx2"), &hs_avx2_loops};
    if (__builtin_cpu_supports("avx2"))
        return &cpu.device;
#endif
    return NULL;
}

hs_device *hs_cpu_fastest(void)
{
    return hs_cpu_avx2() ? hs_cpu_avx2() : hs_cpu_plain();
}

void hs_cpu_sum(float *out, const float *const *parts, int n, float divisor, size_t count)
{
    const hs_loops *loops = hs_loops_of(hs_cpu_fastest());
    for (size_t first = 0; first < count; first += STRIP) {
        size_t length = hs_min(STRIP, count - first);
        float strip[STRIP];
        const float *sum = parts[0] + first;
        for (int i = 1; i < n; i++) {
            loops->mix(&(hs_mix){strip, 1, sum, 1, parts[i] + first, NULL}, 0, length);
            sum = strip;
        }
        for (size_t i = 0; i < length; i++)
            out[first + i] = sum[i] / divisor;
    }
}
