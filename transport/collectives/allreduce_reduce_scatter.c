/* The all-reduce by reduce-scatter and all-gather. Each rank owns one share of every chunk. In the
 * first phase the owner receives all ranks' copies of its share and reduces them. In the second
 * phase it sends the result to all ranks.
 *
 * A rank sends 2(n − 1)/n of the vector, which is the least possible, but it talks to every other
 * rank. This is the default: select.c chooses it when no other all-reduce applies.
 */
#include "transport/collectives/algorithms.h"

static void scatter(hs_pipeline *p, hs_slot *s)
{
    int rank = p->op.group.own, size = p->op.group.size;
    hs_allreduce_receive_parts(p, s, hs_pipeline_share_of(p, s, rank).count);
    for (int i = 1; i < size; i++) {
        int owner = (rank + i) % size;
        hs_share theirs = hs_pipeline_share_of(p, s, owner);
        if (theirs.count == 0 || !hs_pipeline_validate(p, s, theirs, NULL))
            continue;
        hs_pipeline_send_part(p, s, owner, s->data + theirs.offset, theirs.count,
                              !p->op.no_contribution);
        /* The result cannot arrive before the owner has this rank's copy, so the send and the
         * receive may share a buffer. */
        hs_pipeline_receive(p, s, HS_SECOND_PHASE, owner, s->data + theirs.offset, theirs.count);
    }
}

static void reduce_and_send(hs_pipeline *p, hs_slot *s)
{
    int rank = p->op.group.own, size = p->op.group.size;
    hs_share mine = hs_pipeline_share_of(p, s, rank);
    char *own = s->data + mine.offset;
    if (mine.count == 0 ||
        !hs_pipeline_reduce(p, s, mine, hs_allreduce_parts(p, s, own, mine.count)))
        return;
    for (int i = 1; i < size; i++)
        hs_pipeline_send(p, s, HS_SECOND_PHASE, (rank + i) % size, own, mine.count);
}

hs_collective_algorithm hs_allreduce_reduce_scatter(const hs_transport *transport,
                                                    const hs_collective *op)
{
    size_t size = (size_t)op->group.size;
    size_t share = hs_pipeline_message_elements(transport, op, size - 1);
    return (hs_collective_algorithm){scatter,
                                     reduce_and_send,
                                     .reads = !op->no_contribution,
                                     .writes = true,
                                     .chunk = hs_min(share * size, op->count),
                                     .message = share,
                                     .receive_buffers = size - 1,
                                     .peers = size,
                                     .validates = true};
}
