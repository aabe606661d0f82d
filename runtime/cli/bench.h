/* The two halves of `hearsay bench`. Every rank runs them, and rank 0 prints a Markdown table. */
#pragma once

#include "runtime/session.h"

enum { HS_MOST_SIZES = 32 };

typedef struct {
    int64_t sizes[HS_MOST_SIZES]; /* of the collectives, in bytes */
    int size_count;
    int64_t parameters, tensors;
    double seconds; /* to spend on each figure, roughly */
} hs_bench;

/* Before hearsay_start. */
hearsay_status hs_bench_collectives(hearsay_session *, const hs_bench *);

/* It starts and finishes the session. */
hearsay_status hs_bench_rounds(hearsay_session *, const hs_bench *);

enum { HS_MOST_TURNS = 101 };

/* How often all ranks are to repeat something that took this one `once` seconds. */
hearsay_status hs_agree_on_turns(hearsay_session *, const hs_bench *, double once, int *turns);

/* The median, the least and the greatest, each as its mean over the ranks. It sorts `times`. */
hearsay_status hs_summarise(hearsay_session *, double *times, int count, double summary[3]);
