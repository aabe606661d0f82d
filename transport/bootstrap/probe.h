/* A first message each way, to see that a new transport really reaches the other ranks. */
#pragma once

#include "transport/transport.h"

typedef struct {
    hs_transport *transport;
    hs_memory_region words;
    hs_message *requests;
    int count;
} hs_greeting;

/* Greets the ranks that `these` marks; or for NULL, the neighbours on the control overlay, which
 * connects them all. */
hearsay_status hs_greet(hs_greeting *, hs_transport *, uint64_t secret, const bool *these,
                        double seconds);

/* Keeps the transport moving for the ranks that are still greeting. It takes an hs_greeting. */
void hs_greeting_idle(void *greeting);

/* After a failed greeting, stop the transport first. Closing a zeroed one does nothing. */
void hs_greeting_close(hs_greeting *);
