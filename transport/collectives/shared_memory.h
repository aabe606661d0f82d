/* The shared pages, through which the ranks of one host run a collective without messages. The
 * all-reduce (allreduce_shared_memory.c), the broadcast (broadcast.c) and the all-gather
 * (alltoallv.c) build on them. The group's ranks must all be on this host, and must all give
 * the same count.
 *
 * Each rank has an area for each stream, which only that rank writes. For every chunk a rank
 * signals the first phase when it has published its data, even if it has none, and the second when
 * it has read the others' data. An all-reduce signals a last phase when it has read the results.
 * Groups may overlap, so the signals are counters for each pair of ranks.
 *
 * An area has HS_MIN_WINDOW slots, so chunk i + HS_MIN_WINDOW reuses the slot of chunk i, and the
 * next collective reuses them all. That is safe for published data, because a chunk leaves this
 * rank's pipeline only after every rank has read it. It is safe for a reduced result, because a
 * rank writes that only after the group's ranks have published the slot's new chunk, which they do
 * only once they have finished with the old one, and after the ranks of earlier groups have
 * signalled their last phase.
 */
#pragma once

#include "transport/collectives/pipeline.h"

enum { HS_SHARED_CHUNK_BYTES = 64 << 10 };

/* `rank` is a group rank here and below. */
typedef struct {
    bool no_contribution[HS_MIN_WINDOW];
    _Alignas(64) char chunks[HS_MIN_WINDOW][HS_SHARED_CHUNK_BYTES];
    char results[HS_MIN_WINDOW][HS_SHARED_CHUNK_BYTES];
} hs_shared_area;

hs_shared_area *hs_shared_memory_area(const hs_pipeline *, int rank);

/* Whether all the ranks of the group map the same pages. */
bool hs_shared_memory_serves(const hs_transport *, hs_group);

/* Where `rank` publishes the slot's chunk. */
static inline char *hs_shared_memory_chunk(const hs_pipeline *p, const hs_slot *s, int rank)
{
    return hs_shared_memory_area(p, rank)->chunks[s->number % HS_MIN_WINDOW];
}

enum { HS_LAST_PHASE = HS_SECOND_PHASE + 1, HS_SHARED_PHASES };

/* Tells the group that this rank has finished that phase of its next chunk. */
void hs_shared_memory_signal(const hs_pipeline *, int phase);

/* An algorithm that waits for the ranks' signals. `begin` must number the chunk and signal the
 * first phase, and `relay` the second. An algorithm with results signals the last in `conclude`. */
hs_collective_algorithm hs_shared_memory_base(const hs_collective *, hs_chunk_step *begin,
                                              hs_chunk_step *relay);

static inline void hs_shared_memory_number(const hs_pipeline *p, hs_slot *s)
{
    s->number = p->passed[HS_BEGIN];
}

/* Numbers the chunk, copies `count` elements to this rank's area, and signals the first phase. */
void hs_shared_memory_publish(hs_pipeline *, hs_slot *, const void *data, size_t count);

/* Copies out the chunk that rank `from` has published. */
void hs_shared_memory_copy(hs_pipeline *, const hs_slot *, int from, void *to, size_t count);
