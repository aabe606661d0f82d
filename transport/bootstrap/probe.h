/* The probe: a first message each way between peers, by which connection set-up (connect.h) checks
 * that a new transport really reaches the other ranks. It runs on the bare transport, before flow
 * control is opened. */
#pragma once

#include "transport/transport.h"

typedef struct {
    hs_transport *transport;
    hs_memory_region buffers;
    hs_message *messages; /* a receive for each peer, then a send for each */
    int count;
} hs_probe;

/* Probes the ranks for which `selected` is true. If `selected` is NULL, probes the neighbours on
 * the control plane, whose links connect all ranks. Call hs_probe_close whatever the result. */
hearsay_status hs_probe_run(hs_probe *, hs_transport *, uint64_t secret, const bool *selected,
                            double seconds);

/* Keeps the transport progressing for the ranks that are still probing. `probe` is an hs_probe. */
void hs_probe_progress(void *probe);

/* After a failed probe, stop the transport first. Closing a zeroed probe does nothing. */
void hs_probe_close(hs_probe *);
