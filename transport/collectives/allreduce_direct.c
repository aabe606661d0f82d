/* The direct all-reduce: every rank sends its whole vector to every other rank, and each rank
 * reduces all the copies itself.
 *
 * It takes a single phase, so it has the lowest latency, but a rank sends n − 1 times the vector.
 * select.c chooses it for a short vector in a small group that has no shared pages.
 */
#include "transport/collectives/algorithms.h"

static void send_to_all(hs_pipeline *p, hs_slot *s)
{
    int rank = p->op.group.own, size = p->op.group.size;
    hs_allreduce_receive_parts(p, s, s->count);
    for (int i = 1; i < size; i++)
        hs_pipeline_send_part(p, s, (rank + i) % size, s->data, s->count, !p->op.no_contribution);
    s->awaited = s->used; /* the result overwrites what is being sent */
}

static void reduce_all(hs_pipeline *p, hs_slot *s)
{
    hs_reduce_args reduce = hs_allreduce_parts(p, s, s->data, s->count);
    if (reduce.n > 0)
        hs_pipeline_combine(p, reduce);
}

hs_collective_algorithm hs_allreduce_direct(const hs_transport *transport, const hs_collective *op)
{
    size_t size = (size_t)op->group.size;
    size_t chunk = hs_pipeline_message_elements(transport, op, size - 1);
    return (hs_collective_algorithm){
        send_to_all,    reduce_all,       .reads = !op->no_contribution, .writes = true,
        .chunk = chunk, .message = chunk, .receive_buffers = size - 1,   .peers = size};
}
