/* An experiment, resolved: every option has a value, the algorithm has declared its plan, and the
 * kinds of round and payload are chosen.
 *
 * The configuration is immutable once hs_config_plan has returned. What changes with the members of
 * a run is the live plan, hs_plan in runtime/rounds/algorithm_state.h.
 */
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

/* When the rounds run, and on what. Each kind is a file in runtime/rounds/. */
typedef enum {
    HS_ROUND_GRADIENTS,  /* never on the model: at most the gradients are averaged */
    HS_ROUND_BLOCKING,   /* on the model, while the program waits */
    HS_ROUND_BACKGROUND, /* on the algorithm's state, behind the next period */
    HS_ROUND_OVERLAPPED, /* on a copy of the model; so is the next kind */
    HS_ROUND_ASYNC       /* between two ranks, whenever they happen to pair up */
} hs_round_kind;

/* The form in which a round's data travels. From HS_PAYLOAD_LOWRANK on, the whole vector is
 * compressed before any of it leaves. */
typedef enum {
    HS_PAYLOAD_DENSE,
    HS_PAYLOAD_QUANTIZED,          /* bf16, fp16 or int8, encoded chunk by chunk */
    HS_PAYLOAD_LOWRANK,            /* PowerSGD's factors of the gradients */
    HS_PAYLOAD_NEIGHBOUR_MESSAGES, /* a compressor's message, to the neighbours on a graph */
    HS_PAYLOAD_GATHERED_MESSAGES   /* a compressor's message, to all ranks, for a mean */
} hs_payload_kind;

/* It points into itself, so it must not move. */
typedef struct {
    hs_ini ini;
    hs_registry registry;
    hearsay_option name_option, method_option; /* whose choices are the registry's */
    /* The common settings, then the algorithm's `own_count`, then the compressor's. */
    hs_setting settings[HS_COMMON_OPTIONS + 2 * HEARSAY_MAX_OPTIONS];
    int setting_count, own_count;

    const hearsay_algorithm *algorithm;
    hs_round_kind round;
    hs_schedule schedule;
    hs_text schedule_text;

    /* Both are for the ranks at the launch. A running session follows an hs_plan instead. */
    hearsay_plan plan;
    hs_graph graph; /* the complete graph, unless the algorithm `uses_graph` */
    bool uses_graph;
    hs_edge_list edges;

    hs_payload_kind payload;
    hs_compressor compressor; /* with no parts, device or scratch */
    double compressor_options[HEARSAY_MAX_OPTIONS];
    hs_patterns patterns;
    bool by_tensor;            /* tensors may differ in their method or density */
    bool algorithm_compresses; /* the algorithm's `send` makes the message */
    bool error_feedback;       /* Hearsay keeps what compression loses, and sends it later */

    int replica_size; /* the plan's and the graph's ranks are replicas of this size */
    bool sharded;

    int64_t overlap;    /* steps until a round is applied, or 0 */
    bool blends;        /* a round is applied as x ← blend·x + (1 − blend)·result */
    int64_t every;      /* steps between checkpoints, or 0 */
    int64_t dump_every; /* steps between dumps of the gradients, or 0 */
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

/* Has the algorithm declare its plan for another number of replicas. On entry `plan` is an earlier
 * plan, which a failure leaves as it is. */
hearsay_status hs_config_declare(const hs_config *, int ranks, hearsay_plan *plan);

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

/* The first half-step after this one at which a periodic checkpoint is due, or INT64_MAX. */
static inline int64_t hs_config_next_save(const hs_config *c, int64_t half_step)
{
    return c->every > 0 ? 2 * (half_step / 2 / c->every + 1) * c->every : INT64_MAX;
}

static inline bool hs_config_sends_messages(const hs_config *c)
{
    return c->payload >= HS_PAYLOAD_NEIGHBOUR_MESSAGES;
}

/* ---- Telling of it: report.c ---- */

/* By what ranks, and a run and its checkpoint, compare a setting. A derived default is as the plan
 * now has it, a file is its contents, and one that does not apply is at its default. */
typedef struct {
    char text[40 * HS_MOST_CHANGES];
} hs_effective_value;
hs_effective_value hs_config_effective_value(const hs_config *, const hearsay_plan *,
                                             const hs_setting *);

/* What a setting that is not recorded stands for. */
hs_effective_value hs_config_effective_default(const hs_setting *);

/* Warns of each key that is set and has no effect under this algorithm, and of risky ones. */
void hs_config_warn(const hs_config *, const hs_logger *);

/* An experiment file that gives this same run, with every default spelt out. */
void hs_config_write(const hs_config *, hs_text *);
