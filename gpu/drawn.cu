/* Random-k, the 2-norm, and QSGD's stochastic rounding. */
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

/* ---- The norm: a warp to a run, and then one block ---- */

static __global__ void square_runs(hs_difference v, double *run_sums)
{
    size_t run = this_thread() / WARP, first = run * HS_NORM_RUN;
    if (first >= v.count)
        return;
    double sum = 0;
#pragma unroll 8
    for (size_t i = first + this_lane(); i < lesser(first + HS_NORM_RUN, v.count); i += WARP) {
        double value = v.base ? __fsub_rn(v.x[i], v.base[i]) : v.x[i];
        sum += value * value;
    }
    for (unsigned half = WARP / 2; half > 0; half /= 2)
        sum += __shfl_down_sync(ALL_LANES, sum, half);
    if (this_lane() == 0)
        run_sums[run] = sum;
}

static __global__ void find_norm(const double *run_sums, size_t runs, float *norm)
{
    double total = total_of_runs(run_sums, runs);
    if (threadIdx.x == 0)
        *norm = (float)sqrt(total);
}

void hs_gpu_norm(hs_device *device, hs_difference v, float *norm, void *scratch)
{
    size_t runs = hs_divide_up(v.count, HS_NORM_RUN);
    double *run_sums = (double *)scratch;
    LAUNCH(device, square_runs, hs_divide_up(runs, WARPS), v, run_sums);
    LAUNCH(device, find_norm, 1, run_sums, runs, norm);
}

/* ---- QSGD ---- */

/* A thread to a word. */
static __global__ void round_to_levels(hs_difference v, uint64_t seed, hs_levels out)
{
    if (this_thread() < hs_code_words(out.levels, v.count))
        out.words[this_thread()] =
            hs_code_word(v.x, v.base, v.count, this_thread(), hs_code_bits(out.levels), *out.norm,
                         out.levels, seed);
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
                values.at[i], hs_code_value(q.words, hs_code_bits(q.levels), mine.first + i, step));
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
