/* The GPU's `norm` and `moments`. One warp sums each run of HS_NORM_RUN entries, and then one block
 * adds up the runs of each sum. */
#include "gpu/threads.cuh"

DEVICE double reduce_warp(double sum)
{
    for (unsigned half = WARP / 2; half > 0; half /= 2)
        sum += __shfl_down_sync(ALL_LANES, sum, half);
    return sum;
}

/* Computes both sums of hs_moments_add for each run. `firsts` is NULL if only the second is
 * wanted. */
static __global__ void tally_runs(hs_difference v, float threshold, double *firsts, double *seconds)
{
    size_t run = this_thread() / WARP, start = run * HS_NORM_RUN;
    if (start >= v.count)
        return;
    double first = 0, second = 0;
#pragma unroll 8
    for (size_t i = start + this_lane(); i < lesser(start + HS_NORM_RUN, v.count); i += WARP)
        hs_moments_add(v.base ? __fsub_rn(v.x[i], v.base[i]) : v.x[i], threshold, &first, &second);
    first = reduce_warp(first);
    second = reduce_warp(second);
    if (this_lane() == 0)
        seconds[run] = second;
    if (this_lane() == 0 && firsts)
        firsts[run] = first;
}

static __global__ void find_norm(const double *run_sums, size_t runs, float *norm)
{
    double total = total_of_runs(run_sums, runs);
    if (threadIdx.x == 0)
        *norm = (float)sqrt(total);
}

static __global__ void find_sums(const double *run_sums, size_t runs, double *sums)
{
    double total = total_of_runs(run_sums + blockIdx.x * runs, runs);
    if (threadIdx.x == 0)
        sums[blockIdx.x] = total;
}

void hs_gpu_norm(hs_device *device, hs_difference v, float *norm, void *scratch)
{
    size_t runs = hs_divide_up(v.count, HS_NORM_RUN);
    double *run_sums = (double *)scratch;
    LAUNCH(device, tally_runs, hs_divide_up(runs, WARPS), v, NAN, (double *)NULL, run_sums);
    LAUNCH(device, find_norm, 1, run_sums, runs, norm);
}

void hs_gpu_moments(hs_device *device, hs_difference v, float threshold, double sums[2],
                    void *scratch)
{
    size_t runs = hs_divide_up(v.count, HS_NORM_RUN);
    double *run_sums = (double *)scratch;
    LAUNCH(device, tally_runs, hs_divide_up(runs, WARPS), v, threshold, run_sums, run_sums + runs);
    LAUNCH(device, find_sums, 2, run_sums, runs, sums);
}
