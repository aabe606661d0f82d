/* A few parameters, the same on every rank, that go into the metrics now and then. A reader finds
 * how far the ranks disagree from those, so measuring it takes no traffic and no waiting. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/model/model.h"

enum { HS_CONSENSUS_PROBE_ENTRIES = 64 };

/* A zeroed one is never due. */
typedef struct {
    hs_flat_buffer vector;
    int64_t due; /* in this step */
} hs_consensus_probe;

/* The model is laid out, and has done that many steps. */
hearsay_status hs_consensus_probe_open(hs_consensus_probe *, const hs_config *, hs_model *,
                                       int64_t steps_done);

/* When it is due. */
hearsay_status hs_consensus_probe_take(hs_consensus_probe *, const hs_config *,
                                       float values[HS_CONSENSUS_PROBE_ENTRIES]);
