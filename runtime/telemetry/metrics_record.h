/* One line of a metrics file. The format is in docs/experiments.md. */
#pragma once

#include "runtime/telemetry/consensus_probe.h"

/* What it lacks is 0 or "". The strings lie in the line. */
typedef struct {
    const char *kind, *name, *host;
    double step, seconds, value, ranks;
    double bytes, compression, waiting, mixing;
    double values[HS_CONSENSUS_PROBE_ENTRIES];
    int value_count;
} hs_metrics_record;

/* It changes the line. Fields that it does not know are passed over. */
bool hs_metrics_record_parse(char *line, hs_metrics_record *);
