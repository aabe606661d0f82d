/* Random-k, and QSGD's stochastic rounding. */
#include "gpu/threads.cuh"

/* ---- Random-k: a thread to an entry that is drawn. No two share a place ---- */

static __global__ void draw(hs_difference v, uint64_t seed, hs_drawn out)
{
    if (this_thread() == 0)
        *out.seed = seed;
    if (this_thread() >= out.k)
        return;
    size_t i = hs_drawn_place(out, seed, this_thread());
    out.values[this_thread()] = __fsub_rn(v.x[i], v.base[i]);
}

static __global__ void add_drawn(float *out, float weight, hs_drawn q)
{
    if (this_thread() >= q.k)
        return;
    float *entry = out + hs_drawn_place(q, *q.seed, this_thread());
    *entry = __fadd_rn(*entry, __fmul_rn(weight, q.values[this_thread()]));
}

void hs_gpu_draw(hs_device *device, hs_difference v, uint64_t seed, hs_drawn out)
{
    LAUNCH(device, draw, hs_divide_up(out.k, THREADS), v, seed, out);
}

void hs_gpu_add_drawn(hs_device *device, float *out, float weight, hs_drawn q)
{
    LAUNCH(device, add_drawn, hs_divide_up(q.k, THREADS), out, weight, q);
}

/* ---- QSGD ---- */

/* A thread to a word. */
static __global__ void round_to_levels(hs_difference v, uint64_t seed, hs_levels out)
{
    uint32_t bits = hs_code_bits(out.levels), codes = 0;
    size_t first = this_thread() * (32 / bits);
    for (size_t i = first; i < lesser(first + 32 / bits, v.count); i++)
        codes |= hs_code_of(__fsub_rn(v.x[i], v.base[i]), *out.norm, out.levels,
                            hs_luck_of(hs_random(seed, i / 4), i))
                 << bits * (uint32_t)(i - first);
    if (first < v.count)
        out.words[this_thread()] = codes;
}

static __global__ void add_levels(float *out, pieces all, float weight, hs_levels q)
{
    piece mine = piece_at(all, this_thread());
    if (mine.length == 0)
        return;
    quad values = load_quad(out + mine.first, mine.length);
    float step = __fmul_rn(weight, *q.norm) / (float)q.levels;
#pragma unroll
    for (unsigned i = 0; i < QUAD; i++)
        if (i < mine.length)
            values.at[i] = __fadd_rn(
                values.at[i],
                hs_code_value(hs_code_at(q.words, hs_code_bits(q.levels), mine.first + i), step));
    store_quad(out + mine.first, mine.length, values);
}

void hs_gpu_round_to_levels(hs_device *device, hs_difference v, uint64_t seed, hs_levels out)
{
    LAUNCH(device, round_to_levels, hs_divide_up(hs_code_words(out.levels, v.count), THREADS), v,
           seed, out);
}

void hs_gpu_add_levels(hs_device *device, float *out, size_t count, float weight, hs_levels q)
{
    pieces all = pieces_of(out, count);
    LAUNCH(device, add_levels, blocks_for(all, 1), out, all, weight, q);
}
