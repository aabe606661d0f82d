/* The transport (transport.h) over one reliable-datagram endpoint of libfabric. With the shm
 * provider it adds try-locks (shm/locks.h), cross-memory attach (shm/cma.h) and the collectives'
 * shared pages. */
#pragma once

#include "transport/ofi/provider.h"
#include "transport/transport.h"

enum { HS_MAX_ADDRESS = 256 };

/* `peers` is how many of the `size` ranks the endpoint will reach, this rank included. Whatever the
 * result, the caller closes *transport unless it is NULL. */
hearsay_status hs_endpoint_open(hs_transport **transport, const hs_provider_list *,
                                struct fi_info *, uint64_t job, int rank, int size, int peers);

/* Copies out the endpoint's opaque address, and returns its length. */
size_t hs_endpoint_address(const hs_transport *, char address[HS_MAX_ADDRESS]);

hearsay_status hs_endpoint_add_peer(hs_transport *, int rank, const void *address);

/* Once every peer has been reached, removes the endpoint's files from /dev/shm, so that none
 * outlives a killed rank. */
void hs_endpoint_unlink(hs_transport *);
