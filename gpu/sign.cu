/* Sign compression on the GPU. In the order of summation that base/device.h fixes, the lanes of a
 * warp are the float lanes, and the threads of a block are the double lanes. */
#include "gpu/threads.cuh"

static_assert((int)HS_NORM_LANES == WARP && (int)HS_NORM_TOTALS == THREADS, "the norm's order");
static_assert(HS_NORM_RUN == WARP * WARP, "each lane keeps one word of a run's bits");

/* One warp per run of HS_NORM_RUN entries. */
static __global__ void sign_runs(hs_difference v, uint32_t *bits, float *run_sums)
{
    size_t run = this_thread() / WARP, first = run * HS_NORM_RUN;
    if (first >= v.count)
        return;
    /* All the loads come before the first vote, so that they are in flight together. */
    float values[WARP];
#pragma unroll
    for (unsigned row = 0; row < WARP; row++) {
        size_t i = first + row * WARP + this_lane();
        values[row] = __fsub_rn(i < v.count ? v.x[i] : 0, i < v.count ? v.base[i] : 0);
    }
    float sum = 0;
    uint32_t my_word = 0;
#pragma unroll
    for (unsigned row = 0; row < WARP; row++) {
        sum = __fadd_rn(sum, fabsf(values[row]));
        uint32_t word = __ballot_sync(ALL_LANES, values[row] < 0);
        if (row == this_lane())
            my_word = word;
    }
    if (first + this_lane() * WARP < v.count)
        bits[first / WARP + this_lane()] = my_word;
    for (unsigned half = WARP / 2; half > 0; half /= 2)
        sum = __fadd_rn(sum, __shfl_down_sync(ALL_LANES, sum, half));
    if (this_lane() == 0)
        run_sums[run] = sum;
}

/* Launched with one block. */
static __global__ void find_scale(const float *run_sums, size_t runs, size_t count, float *scale)
{
    double total = total_of_runs(run_sums, runs);
    if (threadIdx.x == 0)
        *scale = (float)(total / (double)count);
}

static __global__ void add_signs(float *out, quads all, float weight, hs_signs q)
{
    quad_ref mine = quad_at(all, this_thread());
    if (mine.length == 0)
        return;
    quad values = load_quad(out + mine.first, mine.length);
    /* The quad's bits may straddle two words. */
    uint64_t low = q.bits[mine.first / 32], high = q.bits[(mine.first + mine.length - 1) / 32];
    uint64_t bits = (high << 32 | low) >> mine.first % 32;
    float size = __fmul_rn(weight, *q.scale);
#pragma unroll
    for (unsigned i = 0; i < QUAD; i++)
        values.at[i] = __fadd_rn(values.at[i], bits >> i & 1 ? -size : size);
    store_quad(out + mine.first, mine.length, values);
}

void hs_gpu_sign(hs_device *device, hs_difference v, hs_signs out, void *scratch)
{
    size_t runs = hs_divide_up(v.count, HS_NORM_RUN);
    float *run_sums = (float *)scratch;
    LAUNCH(device, sign_runs, hs_divide_up(runs, WARPS), v, out.bits, run_sums);
    LAUNCH(device, find_scale, 1, run_sums, runs, v.count, out.scale);
}

void hs_gpu_add_signs(hs_device *device, float *out, size_t count, float weight, hs_signs q)
{
    quads all = quads_of(out, count);
    LAUNCH(device, add_signs, blocks_for(all, 1), out, all, weight, q);
}
