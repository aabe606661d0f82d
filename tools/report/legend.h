/* Runs side by side: their short labels, and a colour for each group that differs by its seed
 * alone. */
#pragma once

#include "tools/report/svg.h"

typedef struct {
    const hs_run_data *runs;
    size_t count;
    hs_curve *curves; /* one for each run */
    size_t *leaders;  /* the first run of each one's group */
    hs_text *labels;
} hs_legend;

/* Close it even if this fails. */
hearsay_status hs_legend_open(hs_legend *, const hs_run_data *, size_t count);
void hs_legend_close(hs_legend *);

hs_path hs_group_label(const hs_legend *, size_t leader);

/* Gives the curves that scalar, or the disagreement if `name` is NULL. */
void hs_choose_series(const hs_legend *, const char *name);

/* Empty if the run does not have it. */
const char *hs_setting_of(const hs_run_data *, const char *key);

/* Whether it is a key for which every run has a value of its own. */
bool hs_is_a_place(const char *key);
