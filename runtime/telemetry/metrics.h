/* What a run writes under run.output. The format is in docs/experiments.md. */
#pragma once

#include "base/files.h"
#include "runtime/config/config.h"
#include "runtime/engine/engine.h"
#include "runtime/telemetry/tensorboard.h"

enum { HS_METRICS_VERSION = 1 };

/* A zeroed one writes nothing. */
typedef struct {
    bool is_open;
    int file;
    const hs_logger *logger;
    double began;
    int64_t rounds;
    hs_counters at_start, before;
    hs_text line;
    int64_t resumed_at;
    hs_text recorded; /* the scalars of that step, by an earlier attempt */

    hs_tensorboard board;
    int64_t plotted_step;
    hs_counters plotted; /* for the rounds of that step */
} hs_metrics;

/* The first run has run.output itself, and later ones run-2, run-3 and so on within it. */
hs_path hs_output_folder(const hs_config *, int number);

/* Rank 0 writes the resolved configuration where no earlier run has, and so numbers this run. One
 * that resumes keeps its `number` if that output is there. */
hearsay_status hs_output_claim(const hs_config *, const hs_logger *, int *number);

typedef struct {
    int number, rank, ranks;
    size_t parameters;
    int64_t step; /* from which it goes on; later records are dropped */
} hs_run;

/* Gives the timeline, if there is one, its file in that run's folder. */
hearsay_status hs_output_attach_timeline(hs_timeline *, const hs_config *, const hs_network *,
                                         hs_run);

hearsay_status hs_metrics_open(hs_metrics *, const hs_config *, const hs_network *,
                               const hs_logger *, hs_run, hs_counters);
void hs_metrics_close(hs_metrics *);

/* Costs are totals. A file that cannot be written draws one warning, and training goes on. */
void hs_metrics_round(hs_metrics *, int64_t step, hs_counters);
void hs_metrics_finish(hs_metrics *, int64_t step, hs_counters);
/* Fails only for a name that JSON cannot hold. */
hearsay_status hs_metrics_scalar(hs_metrics *, int64_t step, const char *name, double value);
void hs_metrics_sample(hs_metrics *, int64_t step, const float *values, size_t count);
