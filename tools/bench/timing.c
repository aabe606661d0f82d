/* Repeated timings: how many repetitions all ranks make, and their median and range. */
#include "base/clock.h"
#include "tools/bench/bench.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

hearsay_status hs_bench_repetitions(hearsay_session *h, const hs_bench *b, double once,
                                    int *repetitions)
{
    HS_TRY(hearsay_average(h, &once, 1));
    *repetitions = (int)fmax(3, fmin(b->seconds / once, HS_MAX_REPETITIONS)) | 1;
    return HEARSAY_OK;
}

hearsay_status hs_bench_summarise(hearsay_session *h, double *times, int count, double summary[3])
{
    qsort(times, (size_t)count, sizeof *times, hs_compare_doubles);
    summary[0] = times[count / 2];
    summary[1] = times[0];
    summary[2] = times[count - 1];
    return hearsay_average(h, summary, 3);
}

hearsay_status hs_bench_time_row(hearsay_session *h, const hs_bench *b, hs_bench_row *row)
{
    double times[HS_MAX_REPETITIONS], summary[3], began = hs_now();
    int repetitions;
    HS_TRY(row->time(row->context, 0, &times[0]));
    HS_TRY(hs_bench_repetitions(h, b, hs_now() - began, &repetitions));
    for (int repetition = 0; repetition < repetitions; repetition++)
        HS_TRY(row->time(row->context, 1 + (size_t)repetition, &times[repetition]));
    hearsay_collective slowest = {HEARSAY_ALLREDUCE,   "times",         times,
                                  (size_t)repetitions, HEARSAY_FLOAT64, HEARSAY_MAX};
    HS_TRY(hearsay_begin(h, &slowest, NULL));
    HS_TRY(hs_bench_summarise(h, times, repetitions, summary));
    if (row->median)
        *row->median = summary[0];
    if (hearsay_rank(h) == 0)
        printf("| %s | %zu | %.1f | %.1f to %.1f | %.4g |\n", row->label, row->bytes,
               summary[0] * 1e6, summary[1] * 1e6, summary[2] * 1e6, row->sent / summary[0] / 1e6);
    fflush(stdout);
    return HEARSAY_OK;
}

hearsay_status hs_bench_wrong_result(hearsay_session *h, const char *label, size_t bytes)
{
    hs_set_error("%s of %zu bytes gave a wrong result", label, bytes);
    return hs_engine_fail(h->engine, HEARSAY_ERROR_SYSTEM);
}
