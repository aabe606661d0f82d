/* Two transports as one: shared memory to the ranks on this host, and a fabric to the rest. */
#pragma once

#include "transport/transport.h"

/* Replaces `*far` by the junction, which owns both from then on. */
hearsay_status hs_multiplex_open(hs_transport **far, hs_transport *near, const bool *is_local);
