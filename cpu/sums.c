/* The CPU's `norm` and `moments`: sums over a vector in doubles, in the order that base/device.h
 * fixes. */
#include "base/memory.h"
#include "cpu/isa.h"

typedef enum { SQUARES, MOMENTS, TAIL } kind;

typedef struct {
    hs_difference v;
    kind kind;
    float threshold;
    double *run_sums; /* each run's second sum; for `moments`, then each run's first sum */
} job;

/* Zeros add nothing, so a short row is padded with them. */
static void add_row(const job *j, const float *row, double *first, double *second)
{
    if (j->kind == SQUARES)
        for (int i = 0; i < HS_NORM_LANES; i++)
            second[i] += (double)row[i] * row[i];
    else if (j->kind == MOMENTS)
        for (int i = 0; i < HS_NORM_LANES; i++)
            hs_moments_add(row[i], NAN, &first[i], &second[i]);
    else if (hs_magnitude(j->threshold) <= hs_magnitude(INFINITY))
        for (int i = 0; i < HS_NORM_LANES; i++)
            hs_moments_add(row[i], j->threshold, &first[i], &second[i]);
}

static void sum_runs(const void *self, size_t start, size_t end)
{
    const job j = *(const job *)self;
    for (; start < end; start += HS_NORM_RUN) {
        size_t count = hs_min(HS_NORM_RUN, end - start), run = start / HS_NORM_RUN;
        float workspace[HS_NORM_RUN], values[HS_NORM_RUN];
        hs_difference v = hs_difference_read(j.v, start, count, workspace);
        double first[HS_NORM_LANES] = {0}, second[HS_NORM_LANES] = {0};
        memset(values + count, 0, (HS_NORM_RUN - count) * sizeof(float));
        if (!v.base)
            memcpy(values, v.x, count * sizeof(float));
        for (size_t i = 0; v.base && i < count; i++)
            values[i] = v.x[i] - v.base[i];
        for (size_t row = 0; row < count; row += HS_NORM_LANES)
            add_row(&j, values + row, first, second);
        j.run_sums[run] = hs_cpu_reduce_double_lanes(second, HS_NORM_LANES);
        if (j.kind != SQUARES)
            j.run_sums[hs_divide_up(j.v.count, HS_NORM_RUN) + run] =
                hs_cpu_reduce_double_lanes(first, HS_NORM_LANES);
    }
}

static double total_of_runs(const double *run_sums, size_t runs)
{
    double totals[HS_NORM_TOTALS] = {0};
    for (size_t i = 0; i < runs; i++)
        totals[i % HS_NORM_TOTALS] += run_sums[i];
    return hs_cpu_reduce_double_lanes(totals, HS_NORM_TOTALS);
}

void hs_cpu_norm(hs_device *device, hs_difference v, float *norm, void *scratch)
{
    hs_cpu_run(device, sum_runs, &(job){v, SQUARES, 0, scratch}, v.count);
    *norm = (float)sqrt(total_of_runs(scratch, hs_divide_up(v.count, HS_NORM_RUN)));
}

void hs_cpu_moments(hs_device *device, hs_difference v, float threshold, double sums[2],
                    void *scratch)
{
    size_t runs = hs_divide_up(v.count, HS_NORM_RUN);
    job j = {v, isnan(threshold) ? MOMENTS : TAIL, threshold, scratch};
    hs_cpu_run(device, sum_runs, &j, v.count);
    sums[0] = total_of_runs(j.run_sums + runs, runs);
    sums[1] = total_of_runs(j.run_sums, runs);
}
