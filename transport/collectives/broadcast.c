/* The broadcast, in three forms. select.c chooses shared memory when the group's ranks share pages,
 * a chain where a chain would suit an all-reduce (allreduce_chain.c), and otherwise a binary tree.
 *
 * In the chain and the tree, a rank receives each chunk from one rank and forwards it to at most
 * two. The chain and tree all-reduces return their results in the same way. In shared memory the
 * root publishes each chunk, and the other ranks copy it.
 */
#include "transport/collectives/algorithms.h"
#include "transport/collectives/shared_memory.h"

/* ---- Along a chain or down a tree ---- */

static void receive(hs_pipeline *p, hs_slot *s)
{
    if (p->algorithm.from >= 0)
        hs_pipeline_receive(p, s, p->algorithm.phase, p->algorithm.from, s->data, s->count);
    s->awaited = s->used;
}

static void forward(hs_pipeline *p, hs_slot *s)
{
    for (int i = 0; i < 2; i++)
        if (p->algorithm.to[i] >= 0 && p->algorithm.to[i] < p->op.group.size)
            hs_pipeline_send(p, s, p->algorithm.phase, p->algorithm.to[i], s->data, s->count);
}

hs_collective_algorithm hs_broadcast_hop(size_t chunk, int phase, int from, int to, int also_to)
{
    return (hs_collective_algorithm){
        receive,    forward,        .reads = from < 0, .writes = from >= 0, .chunk = chunk,
        .peers = 1, .phase = phase, .from = from,      .to = {to, also_to}};
}

hs_collective_algorithm hs_broadcast_tree_hop(size_t chunk, int phase, int rank)
{
    return hs_broadcast_hop(chunk, phase, rank ? (rank - 1) / 2 : -1, 2 * rank + 1, 2 * rank + 2);
}

/* Half the usual message fills the chain sooner, and leaves room for the all-reduce's trailer. */
size_t hs_broadcast_chain_chunk(const hs_transport *transport, const hs_collective *op)
{
    return hs_max(1, hs_pipeline_message_elements(transport, op, 1) / 2);
}

/* For a long vector, twice the usual message if the transport allows. When data flows only one way,
 * nothing but a longer window can fill the wait for a credit. */
static size_t tree_chunk(const hs_transport *transport, const hs_collective *op)
{
    size_t usual = hs_pipeline_message_elements(transport, op, 1);
    bool fits = 2 * usual * op->width <= transport->max_message;
    return fits && op->count > 2 * usual * HS_MIN_WINDOW ? 2 * usual : usual;
}

/* Converts a rank that is counted from the root into a group rank, or -1. */
static int group_rank(int rank, const hs_collective *op)
{
    return rank < 0 || rank >= op->group.size ? -1 : (rank + op->root) % op->group.size;
}

hs_collective_algorithm hs_broadcast(const hs_transport *transport, const hs_collective *op,
                                     bool chain)
{
    int rank = (op->group.own + op->group.size - op->root) % op->group.size;
    size_t chunk = chain ? hs_broadcast_chain_chunk(transport, op) : tree_chunk(transport, op);
    hs_collective_algorithm hop =
        chain ? hs_broadcast_hop(chunk, HS_FIRST_PHASE, rank - 1, rank + 1, -1)
              : hs_broadcast_tree_hop(chunk, HS_FIRST_PHASE, rank);
    hop.from = group_rank(hop.from, op);
    hop.to[0] = group_rank(hop.to[0], op);
    hop.to[1] = group_rank(hop.to[1], op);
    return hop;
}

/* ---- Through shared memory ---- */

static void publish(hs_pipeline *p, hs_slot *s)
{
    hs_shared_memory_publish(p, s, s->data, p->algorithm.reads ? s->count : 0);
}

static void copy_from_root(hs_pipeline *p, hs_slot *s)
{
    if (p->algorithm.writes)
        hs_shared_memory_copy(p, s, p->op.root, s->data, s->count);
    hs_shared_memory_signal(p, HS_SECOND_PHASE);
}

hs_collective_algorithm hs_broadcast_shared_memory(const hs_transport *transport,
                                                   const hs_collective *op)
{
    hs_collective_algorithm algorithm = hs_shared_memory_base(op, publish, copy_from_root);
    algorithm.reads = op->root == op->group.own;
    algorithm.writes = !algorithm.reads;
    return algorithm;
}
