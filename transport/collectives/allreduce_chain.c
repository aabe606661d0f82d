/* The all-reduce along a chain. A running sum travels from rank 0 to the last rank, and each rank
 * adds its part on the way. The result is then broadcast back along the chain.
 *
 * A rank talks only to its two neighbours. Where a host's ranks are consecutive, the sum and the
 * result each cross the host's link once, however many ranks the host has. select.c chooses the
 * chain for a long vector on such a placement, or for HS_HINT_CHAIN in a large group. The reduction
 * must accept partial results.
 */
#include "transport/collectives/algorithms.h"

#include <string.h>

/* One more element follows the running sum. It holds the number of ranks in the sum, since some may
 * contribute nothing. */
static void receive_sum(hs_pipeline *p, hs_slot *s)
{
    if (p->algorithm.from >= 0)
        hs_pipeline_receive(p, s, HS_FIRST_PHASE, p->algorithm.from,
                            hs_pipeline_receive_buffer(p, s, 0), s->count + 1);
    s->awaited = s->used;
}

static void add_own_part(hs_pipeline *p, hs_slot *s)
{
    char *sum = hs_pipeline_receive_buffer(p, s, 0), *trailer = sum + s->count * p->op.width;
    bool last = p->algorithm.writes;
    int32_t ranks = 0, n = 0;
    if (p->algorithm.from >= 0)
        memcpy(&ranks, trailer, sizeof ranks);
    const void *parts[2];
    if (ranks > 0)
        parts[n++] = sum;
    if (!p->op.no_contribution)
        parts[n++] = s->data;
    ranks += !p->op.no_contribution;
    hs_reduce_args reduce = {last ? s->data : sum, parts, n, s->count, last ? ranks : 0};
    if (!hs_pipeline_reduce(p, s, (hs_share){0, s->count}, reduce))
        return;
    memcpy(trailer, &ranks, sizeof ranks);
    if (!last)
        hs_pipeline_send(p, s, HS_FIRST_PHASE, p->op.group.own + 1, sum, s->count + 1);
}

int hs_allreduce_chain(const hs_transport *transport, const hs_collective *op,
                       hs_collective_algorithm algorithms[2])
{
    int rank = op->group.own;
    bool last = rank == op->group.size - 1;
    size_t chunk = hs_broadcast_chain_chunk(transport, op);
    algorithms[0] = (hs_collective_algorithm){
        receive_sum,       add_own_part,         .reads = !op->no_contribution, .writes = last,
        .chunk = chunk,    .message = chunk + 1, .receive_buffers = 1,          .peers = 1,
        .validates = true, .from = rank - 1};
    algorithms[1] = hs_broadcast_hop(chunk, HS_SECOND_PHASE, last ? -1 : rank + 1, rank - 1, -1);
    return 2;
}
