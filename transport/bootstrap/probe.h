/* A first message each way, to see that a new transport really reaches the other ranks. */
#pragma once

#include "transport/transport.h"

typedef struct {
    hs_transport *transport;
    hs_memory_region words;
    hs_message *requests;
    int count;
} hs_probe;

/* Greets the ranks that `these` marks; or for NULL, the neighbours on the control overlay, which
 * connects them all. */
hearsay_status hs_probe_run(hs_probe *, hs_transport *, uint64_t secret, const bool *these,
                            double seconds);

/* Keeps the transport moving for the ranks that are still greeting. It takes an hs_probe. */
void hs_probe_progress(void *greeting);

/* After a failed greeting, stop the transport first. Closing a zeroed one does nothing. */
void hs_probe_close(hs_probe *);
