/* An experiment, resolved: every option has a value, and the algorithm has made its plan. */
#pragma once

#include "algorithms/algorithm.h"
#include "algorithms/graph.h"
#include "base/log.h"
#include "runtime/options.h"

typedef struct {
    const hs_option *option;
    const hs_entry *entry; /* that set it, or NULL for the default */
    double number;
    const char *text; /* one spelling for each value; NULL if it is unset */
    hs_decimal digits;
    bool applies; /* to this algorithm */
} hs_setting;

/* It points into itself, so it must not move. */
typedef struct {
    hs_ini ini;
    hs_setting settings[HS_COMMON_OPTIONS + HS_MAX_OPTIONS]; /* then the algorithm's own */
    int setting_count;

    const hs_algorithm *algorithm;
    hs_plan plan;
    hs_graph graph;
    hs_compressor compressor; /* its method and density alone */
    bool narrow;              /* a dense round travels in that method's coding */
    int64_t overlap;          /* 0 where it does not apply */
    int64_t every;            /* steps between checkpoints, or 0 */
    bool preemptible;
} hs_config;

/* Reads the file, then HEARSAY_SET, then the overrides. Call hs_config_free whatever the result. */
hearsay_status hs_config_load(hs_config *, const char *path, int count, char *const *overrides,
                              int ranks);
void hs_config_free(hs_config *);

/* Declares the plan and the graph anew for the ranks that are left. The settings stay, since the
 * program may hold their strings. */
hearsay_status hs_config_replan(hs_config *, int ranks);

/* Of a setting that is not text, with a default that is worked out as the plan now has it. */
hs_decimal hs_value_in_force(const hs_config *, const hs_setting *);

/* Warns of each key that is set and has no effect under this algorithm, and of a risky overlap. */
void hs_config_warn(const hs_config *, const hs_logger *);

/* An experiment file that gives this same run, with every default spelt out. */
void hs_config_write(const hs_config *, hs_text *);

/* The setting of this key, or NULL if it is not Hearsay's. */
const hs_setting *hs_find_setting(const hs_config *, const char *key);

static inline bool hs_uses_graph(const hs_plan *plan)
{
    return plan->exchange == HS_NEIGHBOURS || plan->exchange == HS_COMPRESSED;
}
