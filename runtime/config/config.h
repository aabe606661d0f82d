/* An experiment, resolved: every option has a value, and the algorithm has made its plan. */
#pragma once

#include "algorithms/compressors/compressor.h"
#include "algorithms/graphs/graph.h"
#include "base/log.h"
#include "base/memory.h"
#include "runtime/config/edge_list.h"
#include "runtime/config/options.h"
#include "runtime/config/patterns.h"
#include "runtime/config/registry.h"
#include "runtime/config/schedule.h"

typedef struct {
    const hearsay_option *option;
    const hs_ini_entry *entry; /* that set it, or NULL for the default */
    double number;
    const char *text; /* one spelling for each value; NULL if it is unset */
    hs_decimal digits;
    bool applies; /* to this algorithm */
} hs_setting;

/* It points into itself, so it must not move. */
typedef struct {
    hs_ini ini;
    hs_registry registry;
    hearsay_option name_option, method_option; /* whose choices are the menu's */
    /* The common ones, then the algorithm's own, then the compressor's. */
    hs_setting settings[HS_COMMON_OPTIONS + 2 * HEARSAY_MAX_OPTIONS];
    int setting_count, own_count;

    const hearsay_algorithm *algorithm;
    hearsay_plan plan;
    hs_schedule schedule;
    hs_text schedule_text;
    hs_edge_list edges;
    hs_graph graph; /* complete, for an algorithm that has none */

    hs_compressor compressor; /* with no parts, device or scratch */
    double compressor_options[HEARSAY_MAX_OPTIONS];
    hs_patterns patterns;
    bool by_tensor; /* tensors may differ in their treatment */
    bool narrow;    /* a dense round travels in that method's coding */
    bool gathers;   /* a mean is made of every rank's compressed message */
    bool low_rank;  /* the gradients' matrices travel as factors */

    int replica_size; /* the plan's and the graph's ranks are replicas */
    bool sharded;

    int64_t overlap;    /* 0 where it does not apply */
    bool blends;        /* a round lands as x ← blend·x + (1 − blend)·result */
    int64_t every;      /* steps between checkpoints, or 0 */
    int64_t dump_every; /* or 0 */
    bool preemptible;
} hs_config;

/* Reads the file, then HEARSAY_SET, then the overrides. Call hs_config_free whatever the result. */
hearsay_status hs_config_read(hs_config *, const char *path, int count, char *const *overrides);

/* Completes it for that many ranks. `hosts` has their hosts' names, or is NULL for one host. */
hearsay_status hs_config_plan(hs_config *, int ranks, const char *const *hosts);

/* Both, on one host. */
hearsay_status hs_config_load(hs_config *, const char *path, int count, char *const *overrides,
                              int ranks);
void hs_config_free(hs_config *);

/* Declares the plan anew for another number of replicas. The settings stay, since the program may
 * hold their strings. So does the plan, if that fails. */
hearsay_status hs_config_replan(hs_config *, int ranks);

/* Puts the setting and its place before this thread's error, which completes "it is …, but". */
hearsay_status hs_config_fail(const hs_config *, const hs_setting *);

/* The setting of this key, or NULL if it is not Hearsay's. */
const hs_setting *hs_config_find(const hs_config *, const char *key);

/* What a rank sends to one other, or gives to a sum, for a vector of that many entries. */
double hs_config_payload_bytes(const hs_config *, size_t count);

/* With no model at hand, `lowrank` is reckoned for square matrices of this side. The share is of
 * their entries, and 1 under any other method. */
enum { HS_USUAL_SIDE = 1024 };
double hs_config_lowrank_ratio(const hs_config *);

static inline bool hs_uses_graph(const hearsay_plan *plan)
{
    return plan->exchange >= HEARSAY_EXCHANGE_NEIGHBOURS;
}

static inline bool hs_swaps(const hs_config *c)
{
    return c->plan.exchange == HEARSAY_EXCHANGE_SWAP;
}

static inline bool hs_compresses_gradients(const hs_config *c)
{
    return c->low_rank || (c->gathers && c->plan.exchange == HEARSAY_EXCHANGE_NONE);
}

/* Whether the algorithm's `send` makes the message. */
static inline bool hs_asks_for_compressor(const hs_config *c)
{
    return c->plan.exchange == HEARSAY_EXCHANGE_COMPRESSED ||
           (c->plan.exchange == HEARSAY_EXCHANGE_NONE && c->algorithm->send);
}

/* Whether a compressed mean has error feedback that is not the algorithm's own. */
static inline bool hs_keeps_residual(const hs_config *c)
{
    return c->low_rank || (c->gathers && !hs_asks_for_compressor(c));
}

/* Whether what travels is a compressor's messages, which stay whole until all have arrived. */
static inline bool hs_sends_messages(const hs_config *c)
{
    return c->plan.exchange == HEARSAY_EXCHANGE_COMPRESSED || c->gathers;
}

/* ---- Telling of it: report.c ---- */

/* By what ranks, and a run and its checkpoint, compare a setting. A derived default is as the plan
 * now has it, a file is its contents, and one that does not apply is at its default. */
typedef struct {
    char text[40 * HS_MOST_CHANGES];
} hs_effective_value;
hs_effective_value hs_config_effective_value(const hs_config *, const hs_setting *);

/* What a setting that is not recorded stands for. */
hs_effective_value hs_config_effective_default(const hs_setting *);

/* Warns of each key that is set and has no effect under this algorithm, and of risky ones. */
void hs_config_warn(const hs_config *, const hs_logger *);

/* An experiment file that gives this same run, with every default spelt out. */
void hs_config_write(const hs_config *, hs_text *);
