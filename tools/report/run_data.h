/* What a run left under run.output, read back. It may still be running, or have been killed. */
#pragma once

#include "base/files.h"
#include "runtime/config/ini.h"

/* `bytes` is what a rank had sent by its latest round. */
typedef struct {
    double step, seconds, bytes, value;
} hs_point;

/* In order of steps, with the mean of the ranks at each. */
typedef struct {
    char *name;
    hs_point *points;
    size_t count, room;
    size_t folded;             /* points of the ranks that have been read */
    double sums[2], counts[2]; /* of ranks' last values: those that did not finish, and that did */
} hs_series;

/* The mean of each rank's own last value, over those that finished if there are any. */
double hs_last_value(const hs_series *);

/* One rank's totals, as of its last record of costs. */
typedef struct {
    char host[256];
    double step, seconds, bytes, compression, waiting, mixing;
    double last_step; /* in any record */
    bool has_finished;
} hs_rank_totals;

enum { HS_MOST_SERIES = 64 };

/* Starts zeroed. */
typedef struct {
    char *folder;
    hs_ini settings;
    hs_rank_totals *ranks;
    int rank_count;
    int declared_ranks; /* by rank 0, at its last start */
    hs_series scalars[HS_MOST_SERIES];
    int scalar_count;
    hs_series disagreement; /* the ranks' deviation from their mean model, over its size */
    size_t damaged, unkept; /* lines that cannot be read; scalars beyond the limit of names */
} hs_run_data;

bool hs_is_run(const char *folder);
bool hs_has_metrics(const char *folder);

/* The folder itself, or the last run-N in it. */
hs_path hs_latest_attempt(const char *folder);

/* Call hs_run_data_free whatever the result. */
hearsay_status hs_run_data_read(hs_run_data *, const char *folder);
void hs_run_data_free(hs_run_data *);

/* Or NULL. */
const hs_series *hs_series_named(const hs_run_data *, const char *name);

/* The scalars' names in these runs, each once. Returns how many, up to HS_MOST_SERIES. */
int hs_names_in(const hs_run_data *, size_t count, const char *names[HS_MOST_SERIES]);

int hs_count_unfinished(const hs_run_data *); /* ranks */

/* The longest time and the mean bytes of its ranks, and the last step. */
hs_point hs_totals_of(const hs_run_data *);
