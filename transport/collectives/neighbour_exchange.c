/* The neighbour exchange of gossip algorithms: a rank sends its vector to each of its receivers,
 * and gets a copy from each of its senders. The collective's `merge` callback consumes the copies
 * chunk by chunk. This is the only algorithm for HS_NEIGHBOUR_EXCHANGE. */
#include "transport/collectives/algorithms.h"

static void exchange(hs_pipeline *p, hs_slot *s)
{
    for (int j = 0; j < p->op.degree; j++)
        hs_pipeline_receive(p, s, HS_FIRST_PHASE, p->op.senders[j],
                            hs_pipeline_destination(p, s, j), s->count);
    for (int j = 0; j < p->op.receiver_count; j++)
        hs_pipeline_send(p, s, HS_FIRST_PHASE, p->op.receivers[j], s->data, s->count);
}

/* Both ends of a link must cut the same chunks, so their size depends on the greatest degree of any
 * rank, not on this rank's. */
hs_collective_algorithm hs_neighbour_exchange(const hs_transport *transport,
                                              const hs_collective *op)
{
    size_t chunk = hs_pipeline_message_elements(transport, op, (size_t)op->greatest_degree);
    size_t senders = (size_t)op->degree, peers = hs_max(senders, (size_t)op->receiver_count);
    return (hs_collective_algorithm){
        exchange,      .reads = true, .chunk = chunk, .message = chunk, .receive_buffers = senders,
        .peers = peers};
}
