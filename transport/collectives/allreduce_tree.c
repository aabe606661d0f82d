/* The all-reduce on a binary tree. Each rank reduces its own part with its children's results and
 * sends that to its parent. Rank 0 then broadcasts the result down the same tree.
 *
 * The tree is the control plane's, so the all-reduce opens no further connections. It moves one
 * element at a time, does not keep rank order, and needs a part from every rank. select.c chooses
 * it for HS_HINT_TREE in a large group, as in a barrier.
 */
#include "transport/collectives/algorithms.h"

static void receive_from_children(hs_pipeline *p, hs_slot *s)
{
    for (int i = 0, child = 2 * p->op.group.own + 1; i < 2 && child < p->op.group.size; i++)
        hs_pipeline_receive(p, s, HS_FIRST_PHASE, child++, hs_pipeline_receive_buffer(p, s, i),
                            s->count);
    s->awaited = s->used;
}

static void reduce_to_parent(hs_pipeline *p, hs_slot *s)
{
    const void *parts[] = {s->data, hs_pipeline_receive_buffer(p, s, 0),
                           hs_pipeline_receive_buffer(p, s, 1)};
    p->op.reduce(p->op.reduce_context, (hs_reduce_args){s->data, parts, 1 + s->awaited, s->count});
    if (p->algorithm.to[0] >= 0)
        hs_pipeline_send(p, s, HS_FIRST_PHASE, p->algorithm.to[0], s->data, s->count);
}

int hs_allreduce_tree(const hs_collective *op, hs_collective_algorithm algorithms[2])
{
    algorithms[1] = hs_broadcast_tree_hop(1, HS_SECOND_PHASE, op->group.own);
    algorithms[0] = (hs_collective_algorithm){
        receive_from_children,        reduce_to_parent, .reads = true,
        .writes = op->group.own == 0, .chunk = 1,       .message = 1,
        .receive_buffers = 2,         .peers = 1,       .to = {algorithms[1].from}};
    return 2;
}
