/* The transport over one libfabric reliable-datagram endpoint. */
#pragma once

#include "transport/ofi/provider.h"
#include "transport/transport.h"

enum { HS_MAX_ADDRESS = 256 };

/* Whatever the result, the caller closes *transport unless it is NULL. */
hearsay_status hs_endpoint_open(hs_transport **transport, const hs_provider_list *,
                                struct fi_info *, uint64_t job, int rank, int size, int peers);

/* This endpoint's opaque address. It returns the length. */
size_t hs_endpoint_address(const hs_transport *, char address[HS_MAX_ADDRESS]);

hearsay_status hs_endpoint_add_peer(hs_transport *, int rank, const void *address);

/* Once every peer has been reached, removes the endpoint's files from /dev/shm, so that none
 * outlives a killed rank. */
void hs_endpoint_unlink(hs_transport *);
