/* The transport (transport.h) over one reliable-datagram endpoint of libfabric. */
#pragma once

#include "transport/ofi/provider.h"
#include "transport/transport.h"

enum { HS_MAX_ADDRESS = 256 };

/* Whatever the result, the caller closes *transport unless it is NULL. */
hearsay_status hs_endpoint_open(hs_transport **transport, const hs_provider_list *,
                                struct fi_info *, int rank, int size);

/* Copies out the endpoint's opaque address, and returns its length. */
size_t hs_endpoint_address(const hs_transport *, char address[HS_MAX_ADDRESS]);

hearsay_status hs_endpoint_add_peer(hs_transport *, int rank, const void *address);
