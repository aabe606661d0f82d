/* The ranges of a collective's own host memory that a stream has registered, so that a provider
 * which needs regions can move the data without a copy.
 *
 * A registration outlives an munmap, and the adapter would then use pages that the program no
 * longer sees. So the cache keeps only what is known to stay mapped. Any other range is registered
 * for one collective, which a provider's own cache can make cheap, because the provider watches for
 * munmap. Whatever cannot be registered is staged, which the other ranks do not notice.
 */
#pragma once

#include "transport/collectives/collective.h"

/* Starts zeroed, except for the first field. */
typedef struct {
    hs_transport *transport;
    struct hs_registration *first;
} hs_registrations;

/* Registers the collective's buffers, unless they are registered already, and returns whether they
 * all are. They are `cached` until hs_registrations_close, or else kept until the next release. */
bool hs_registrations_cover(hs_registrations *, const hs_collective *, bool cached);

/* Returns NULL unless one region holds all those bytes. */
const hs_memory_region *hs_registrations_find(const hs_registrations *, const void *, size_t bytes);

/* No message may be using the regions. After either call the stream may register again. */
void hs_registrations_release(hs_registrations *);
void hs_registrations_close(hs_registrations *);
