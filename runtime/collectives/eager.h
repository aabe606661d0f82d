/* An eager collective is short, and its data travels in the members' summaries (matching.h). Every
 * member computes its own result as soon as it has matched the collective, so that takes one hop,
 * and needs no credit, no stream and no place in the order of the other collectives.
 *
 * Each member decides alone whether to send its data, and the collective is eager if all do. The
 * group must be one in which every member is every other's neighbour. A barrier has no data, and
 * is eager in any group. */
#pragma once

#include "runtime/collectives/matching.h"

/* A member sends each other member at most HS_EAGER_BYTES for one collective, and at most
 * HS_EAGER_ROOM for all that it has yet to match. That bounds what the others must keep. */
enum { HS_EAGER_BYTES = 4 << 10, HS_EAGER_ROOM = 64 << 10 };

/* The most bytes that the request would send to one member, or SIZE_MAX if it cannot be eager. */
size_t hs_eager_bytes(const hearsay_request *);

/* The bytes of the request's data that the member needs, or may need. */
hs_buffer hs_eager_bytes_for(const hearsay_request *, size_t group_rank);

/* Carries out the collective that hs_dispatch_request has made of the request. Returns the index of
 * a neighbour whose summary has the wrong amount of data, or -1. */
int hs_eager_run(const hs_transport *, const hs_collective *, const hs_summaries);
