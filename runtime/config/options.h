/* The option table, and how a value is read against it. Each algorithm adds its own rows. */
#pragma once

#include "runtime/config/ini.h"

#include <hearsay/algorithm.h>

/* A type that only the common options have. */
#define HS_TEXT ((hearsay_option_type)(HEARSAY_CHOICE + 1))

enum {
    HS_NAME,
    HS_ALGORITHM_PLUGIN,
    HS_PERIOD,
    HS_SCHEDULE,
    HS_OVERLAP,
    HS_FRAGMENTS,
    HS_BLEND,
    HS_GRAPH,
    HS_DEGREE,
    HS_EDGE_FILE,
    HS_BUDGET,
    HS_REPLICA_SIZE,
    HS_SHARDED,
    HS_METHOD,
    HS_COMPRESSOR_PLUGIN,
    HS_DENSITY,
    HS_LEVELS,
    HS_FIT_STAGES,
    HS_FACTOR_RANK,
    HS_SCOPE,
    HS_TENSORS,
    HS_DENSE_BELOW,
    HS_PROVIDER,
    HS_INTERFACE,
    HS_PEER_TIMEOUT,
    HS_STALL_TIMEOUT,
    HS_START_TIMEOUT,
    HS_ON_FAILURE,
    HS_LOSS_SCALING,
    HS_DIRECTORY,
    HS_EVERY,
    HS_KEEP,
    HS_PREEMPTIBLE,
    HS_MARGIN,
    HS_SEED,
    HS_THREADS,
    HS_OUTPUT,
    HS_TENSORBOARD,
    HS_TIMELINE,
    HS_DUMP,
    HS_DUMP_EVERY,
    HS_LOG,
    HS_COMMON_OPTIONS
};

enum { HS_WHOLE_MODEL, HS_EACH_TENSOR, HS_EACH_CHUNK };
enum { HS_CHUNK_ENTRIES = 4096 };
enum { HS_ALL_STOP, HS_OTHERS_CONTINUE };

/* The name and the method get their choices from a menu. */
extern const hearsay_option hs_common_options[HS_COMMON_OPTIONS];

/* What the option allows, in words. */
void hs_option_describe_values(hs_text *, const hearsay_option *);

/* Whether it is such as "(0, 1]". */
bool hs_option_is_range(const char *);

/* For an option that is not text: whether it allows the number, and the one way to type that. */
bool hs_option_allows(const hearsay_option *, double number);
hs_decimal hs_option_format(const hearsay_option *, double number);

typedef struct {
    double number; /* a switch is 0 or 1, and a choice is its index */
    int64_t whole; /* exact, for HEARSAY_WHOLE */
} hs_option_value;

/* The error names the entry's place and what is allowed. Any text is a good HS_TEXT. */
hearsay_status hs_option_read(const hearsay_option *, const hs_ini_entry *, hs_option_value *);
