#include "transport/collectives/shared_memory.h"

const size_t HS_SHARED_PAGES_BYTES = HS_STREAM_COUNT * sizeof(hs_shared_area);

static int slowest_rank(const hs_pipeline *p, const hs_slot *s, int phase)
{
    for (int rank = 0; rank < p->transport->size; rank++)
        if (atomic_load_explicit(&hs_shared_memory_area(p, rank)->passed[phase],
                                 memory_order_acquire) <= s->number)
            return rank;
    return -1;
}

hs_collective_algorithm hs_shared_memory_base(const hs_transport *transport,
                                              const hs_collective *op, hs_chunk_step *begin,
                                              hs_chunk_step *relay)
{
    size_t chunk = hs_max(1, hs_min(HS_SHARED_CHUNK_BYTES / op->width, op->count));
    return (hs_collective_algorithm){begin, relay, .chunk = chunk, .peers = (size_t)transport->size,
                                     .slowest_rank = slowest_rank};
}

void hs_shared_memory_publish(hs_pipeline *p, hs_slot *s, const void *data, size_t count)
{
    int rank = p->transport->rank;
    size_t bytes = count * p->op.width;
    s->number = hs_shared_memory_area(p, rank)->passed[HS_FIRST_PHASE];
    if (count > 0)
        hs_copy_cached(hs_shared_memory_chunk(p, s, rank), data, bytes);
    hs_shared_memory_signal(p, s, HS_FIRST_PHASE);
    hs_flow_control_traffic(p->flow_control)->sent += bytes * (size_t)(p->transport->size - 1);
}

void hs_shared_memory_copy(hs_pipeline *p, const hs_slot *s, int from, void *to, size_t count)
{
    hs_copy_cached(to, hs_shared_memory_chunk(p, s, from), count * p->op.width);
    hs_flow_control_traffic(p->flow_control)->received += count * p->op.width;
}
