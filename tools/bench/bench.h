/* The parts of `hearsay bench`. Every rank runs them, and rank 0 prints a Markdown table. */
#pragma once

#include "runtime/lifecycle/session.h"

enum { HS_MOST_SIZES = 32 };

typedef struct {
    int64_t sizes[HS_MOST_SIZES]; /* of the collectives, in bytes */
    int size_count;
    int64_t parameters, tensors;
    double seconds;   /* to spend on each figure, roughly */
    const char *only; /* NULL, or names set apart by commas */
} hs_bench;

/* The public collectives, and those that rounds are made of. Both come before hearsay_start. */
hearsay_status hs_bench_collectives(hearsay_session *, const hs_bench *);
hearsay_status hs_bench_patterns(hearsay_session *, const hs_bench *);

/* It starts and finishes the session. */
hearsay_status hs_bench_rounds(hearsay_session *, const hs_bench *);

/* What --only calls the rows of hs_bench_collectives; NULL past the last. */
const char *hs_bench_name(size_t index);
bool hs_bench_wants(const hs_bench *, const char *name);

/* A row of the table of collectives. */
typedef struct {
    const char *label;
    size_t bytes;
    double sent; /* bytes, by the busiest rank on the best route */
    /* Runs it once more, on other values, and checks the result. */
    hearsay_status (*time)(void *trial, size_t turn, double *seconds);
    void *trial;
    double median; /* is set */
} hs_figure;

/* A turn lasts as long as its slowest rank. */
hearsay_status hs_print_figure(hearsay_session *, const hs_bench *, hs_figure *);

/* Ends the job. */
hearsay_status hs_wrong_result(hearsay_session *, const char *label, size_t bytes);

enum { HS_MOST_TURNS = 101 };

/* How often all ranks are to repeat something that took this one `once` seconds. */
hearsay_status hs_agree_on_turns(hearsay_session *, const hs_bench *, double once, int *turns);

/* The median, the least and the greatest, each as its mean over the ranks. It sorts `times`. */
hearsay_status hs_summarise(hearsay_session *, double *times, int count, double summary[3]);
