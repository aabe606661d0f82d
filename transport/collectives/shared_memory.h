/* The shared pages, through which the ranks of one host run a collective without messages. The
 * all-reduce (allreduce_shared_memory.c), the broadcast (broadcast.c) and the all-gather
 * (alltoallv.c) build on them. The group must be all the ranks of the transport, and all must give
 * the same count.
 *
 * Each rank has an area for each stream, which only that rank writes. For every chunk a rank
 * signals the first phase when it has published its data, even if it has none, and the second phase
 * when it has read the others' data.
 *
 * An area has HS_MIN_WINDOW slots, so chunk i + HS_MIN_WINDOW reuses the slot of chunk i. That is
 * safe for published data, because chunk i leaves this rank's pipeline only after every rank has
 * read it. It is safe for a reduced result, because a rank writes the result of chunk i +
 * HS_MIN_WINDOW only after all ranks have published that chunk, which they do only once they have
 * finished with chunk i.
 */
#pragma once

#include "transport/collectives/pipeline.h"

#include <stdatomic.h>

enum { HS_SHARED_CHUNK_BYTES = 64 << 10 };

typedef struct {
    _Alignas(64) atomic_uint_least64_t passed[2]; /* chunks through each phase since the start */
    bool no_contribution[HS_MIN_WINDOW];
    _Alignas(64) char chunks[HS_MIN_WINDOW][HS_SHARED_CHUNK_BYTES];
    char results[HS_MIN_WINDOW][HS_SHARED_CHUNK_BYTES];
} hs_shared_area;

static inline hs_shared_area *hs_shared_memory_area(const hs_pipeline *p, int rank)
{
    return (hs_shared_area *)p->transport->shared_pages + (size_t)rank * HS_STREAM_COUNT +
           p->first_channel / HS_STREAM_CHANNELS;
}

/* Where `rank` publishes the slot's chunk. */
static inline char *hs_shared_memory_chunk(const hs_pipeline *p, const hs_slot *s, int rank)
{
    return hs_shared_memory_area(p, rank)->chunks[s->number % HS_MIN_WINDOW];
}

/* Tells the other ranks that this rank has finished that phase of the chunk. */
static inline void hs_shared_memory_signal(const hs_pipeline *p, const hs_slot *s, int phase)
{
    hs_shared_area *own = hs_shared_memory_area(p, p->transport->rank);
    atomic_store_explicit(&own->passed[phase], s->number + 1, memory_order_release);
}

/* An algorithm that waits for the ranks' signals. `begin` must signal the first phase, and `relay`
 * the second. */
hs_collective_algorithm hs_shared_memory_base(const hs_transport *, const hs_collective *,
                                              hs_chunk_step *begin, hs_chunk_step *relay);

/* Numbers the chunk, copies `count` elements to this rank's area, and signals the first phase. */
void hs_shared_memory_publish(hs_pipeline *, hs_slot *, const void *data, size_t count);

/* Copies out the chunk that rank `from` has published. */
void hs_shared_memory_copy(hs_pipeline *, const hs_slot *, int from, void *to, size_t count);
