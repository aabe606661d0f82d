/* The option table, and how a value is read against it. Each algorithm adds its own rows. */
#pragma once

#include "base/option.h"
#include "runtime/ini.h"

enum {
    HS_NAME,
    HS_PERIOD,
    HS_OVERLAP,
    HS_GRAPH,
    HS_METHOD,
    HS_DENSITY,
    HS_SCOPE,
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
    HS_LOG,
    HS_COMMON_OPTIONS
};

enum { HS_WHOLE_MODEL, HS_EACH_TENSOR };
enum { HS_ALL_STOP, HS_OTHERS_CONTINUE };

extern const hs_option hs_common_options[HS_COMMON_OPTIONS];

/* What the option allows, in words. */
void hs_describe_values(hs_text *, const hs_option *);

typedef struct {
    double number; /* a switch is 0 or 1, and a choice is its index */
    int64_t whole; /* exact, for HS_WHOLE */
} hs_value;

/* The error names the entry's place and what is allowed. Any text is a good HS_TEXT. */
hearsay_status hs_read_value(const hs_option *, const hs_entry *, hs_value *);
