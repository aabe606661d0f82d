/* Presents two transports as one: shared memory for the ranks on this host, and a fabric for the
 * rest. The limits and memory registration are the fabric's. */
#pragma once

#include "transport/transport.h"

/* Replaces `*remote` by the multiplexer, which then owns both transports. */
hearsay_status hs_multiplex_open(hs_transport **remote, hs_transport *local);
