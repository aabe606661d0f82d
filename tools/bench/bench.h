/* The benchmarks behind `hearsay bench`. Every rank runs them, and rank 0 prints a Markdown table.
 *
 * Each figure is the median of several repetitions. The results are checked, so that a collective
 * that is fast but wrong gives an error and no figure.
 */
#pragma once

#include "runtime/lifecycle/session.h"

#include <hearsay/collectives.h>

enum { HS_MAX_SIZES = 32, HS_MAX_REPETITIONS = 101 };

/* The names that --only takes: one for each hearsay_operation, and then one for the transport's own
 * collectives. A receive is timed with its send, so the many small all-reduces have its index. */
enum { HS_BENCH_MANY = HEARSAY_RECEIVE, HS_BENCH_TRANSPORT = HEARSAY_SPARSE_ALLREDUCE + 1 };
enum { HS_BENCH_NAMES = HS_BENCH_TRANSPORT + 1 };
extern const char *const hs_bench_names[HS_BENCH_NAMES];

typedef struct {
    int64_t sizes[HS_MAX_SIZES]; /* of the collectives, in bytes */
    int size_count;
    int64_t parameters, tensors;
    double seconds;  /* to spend on each figure, roughly */
    unsigned chosen; /* bit i is set if hs_bench_names[i] is to be timed */
} hs_bench;

/* These time the public, named collectives, and the transport's collectives that rounds are made
 * of. Both take a session that has not been started. */
hearsay_status hs_bench_named(hearsay_session *, const hs_bench *);
hearsay_status hs_bench_transport(hearsay_session *, const hs_bench *);

/* Times the rounds of the session's experiment. It starts and finishes the session itself. */
hearsay_status hs_bench_rounds(hearsay_session *, const hs_bench *);

/* ---- timing.c. Every call but hs_bench_wrong_result is collective ---- */

/* A row of the table of collectives. */
typedef struct {
    const char *label;
    size_t bytes;
    double sent; /* bytes, by the busiest rank under the best collective algorithm */
    /* Runs the collective once, on values that depend on `repetition`, and checks the result. */
    hearsay_status (*time)(void *context, size_t repetition, double *seconds);
    void *context;
    double *median; /* receives the median in seconds, unless it is NULL */
} hs_bench_row;

/* Times the row and prints it. Each repetition counts with the time of its slowest rank. */
hearsay_status hs_bench_time_row(hearsay_session *, const hs_bench *, hs_bench_row *);

/* Fails the whole job, so that no other rank is left waiting. */
hearsay_status hs_bench_wrong_result(hearsay_session *, const char *label, size_t bytes);

/* Agrees on an odd number of repetitions for work that took this rank `once` seconds. */
hearsay_status hs_bench_repetitions(hearsay_session *, const hs_bench *, double once, int *count);

/* Gives the median, the least and the greatest time, each averaged over the ranks. Sorts `times`.
 */
hearsay_status hs_bench_summarise(hearsay_session *, double *times, int count, double summary[3]);
