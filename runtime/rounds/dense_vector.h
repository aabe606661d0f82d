/* What a dense round sends for a vector v: v itself, or under a narrow coding its packets.
 *
 *     packets = v − base + residual;   residual = what that loses;   v = base + the ranks' result
 *
 * `base` is a vector that all ranks hold alike, so that only progress is rounded. The result of a
 * sum is rounded once more, and all ranks decode the same packets. That error is not fed back: the
 * rank that makes it depends on the route, and the bits must not.
 */
#pragma once

#include "runtime/model/flat_buffer.h"
#include "transport/collectives/collective.h"

/* One of so many stretches of a vector, as equal as can be. */
hs_range hs_fragment_of(size_t count, int64_t fragment, int64_t fragments);

typedef struct {
    hs_device *device;
    float *v;
    size_t count;
    hs_range part; /* that travels; at first, all of it */
    const hs_flat_buffer
        *guarded; /* whose tensors are named for poison in v; NULL lets it through */

    void *blocks; /* NULL if v travels as it is */
    hs_quantization quantization;
    float *base, *residual; /* either may be NULL */
    bool keeps_base;        /* as the latest result */
} hs_wire;

/* For v, which is laid out as that vector is. */
hs_wire hs_wire_for(const hs_flat_buffer *, float *v);

void hs_wire_narrow(hs_wire *, hs_arena *, hs_quantization);

/* Gives it a residual and that base. An exchange with neighbours needs neither. */
void hs_wire_feed_back(hs_wire *, hs_arena *, hearsay_base, float *first_state);

/* Its sum or its mean over all ranks; for neighbours, the caller adds who they are. The elements
 * are entries or packets, and `self` is unused. */
hs_collective hs_wire_collective(hs_wire *, hearsay_exchange);

/* From the first rank, of a wire that is not narrow. */
hs_collective hs_wire_broadcast(hs_wire *);

/* The entries of v in a range of that collective's elements. */
hs_range hs_wire_entries(const hs_wire *, size_t first, size_t count);

/* Before they leave, and when their sum is back. Neither does anything unless the wire is narrow.
 */
void hs_wire_pack(const hs_wire *, hs_range);
void hs_wire_unpack(const hs_wire *, hs_range);

/* NULL unless it is narrow. */
void *hs_wire_packets(const hs_wire *, hs_range);
