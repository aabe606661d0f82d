/* Chooses the algorithm for a collective. The choice depends only on what is the same on every
 * rank: the kind of collective, its size and hint, the group, the placement of the ranks, and the
 * order of sums. */
#include "transport/collectives/algorithms.h"
#include "transport/collectives/shared_memory.h"
#include "transport/collectives/sum_order.h"

/* A chain has a hop for each rank, so it is faster only for a vector that can keep all the ranks
 * busy. With HS_HINT_CHAIN it is chosen to save memory and connections. */
static bool suits_chain(const hs_transport *transport, const hs_collective *op)
{
    /* With fewer receives, the chain's two pipelines would queue for them and starve each other. */
    enum { MIN_RECEIVES = 80, MIN_BYTES_PER_RANK = 32 << 10 };
    bool faster = transport->grouped && !op->group.dense_ranks &&
                  op->count * op->width >= (size_t)op->group.size * MIN_BYTES_PER_RANK;
    bool hinted = op->hint == HS_HINT_CHAIN && op->group.size >= HS_MANY_RANKS;
    return (faster || hinted) && transport->max_receives >= MIN_RECEIVES;
}

static bool suits_direct(const hs_transport *transport, const hs_collective *op)
{
    enum { MAX_RANKS = 8, MAX_BYTES_SENT = 16 << 10 };
    size_t size = (size_t)op->group.size, width = hs_pipeline_scaled_width(transport, op);
    return size <= MAX_RANKS && op->count * width * (size - 1) <= MAX_BYTES_SENT;
}

/* A few ranks that each have a host of their own are better served in two hops. */
static bool suits_halving(const hs_transport *transport, const hs_collective *op)
{
    bool has_ranks_to_pair = transport->grouped && !op->group.dense_ranks && op->group.size > 3;
    return op->group.size >= HS_MANY_RANKS || has_ranks_to_pair;
}

int hs_select_algorithms(const hs_transport *transport, const hs_collective *op,
                         hs_collective_algorithm algorithms[2])
{
    bool shares_pages = hs_shared_memory_serves(transport, op->group);
    bool in_tree_order = hs_sum_order_is_tree(transport, op);
    if (op->type == HS_NEIGHBOUR_EXCHANGE)
        algorithms[0] = hs_neighbour_exchange(transport, op);
    else if (op->type == HS_ALLTOALLV)
        algorithms[0] = hs_alltoallv(transport, op);
    else if (op->type == HS_BROADCAST)
        algorithms[0] = shares_pages ? hs_broadcast_shared_memory(transport, op)
                                     : hs_broadcast(transport, op, suits_chain(transport, op));
    else if (op->hint == HS_HINT_TREE && op->group.size >= HS_MANY_RANKS)
        return hs_allreduce_tree(op, algorithms);
    else if (shares_pages)
        algorithms[0] = hs_allreduce_shared_memory(transport, op);
    else if (!in_tree_order && suits_chain(transport, op) && op->reduces_incrementally)
        return hs_allreduce_chain(transport, op, algorithms);
    else if (suits_direct(transport, op))
        algorithms[0] = hs_allreduce_direct(transport, op);
    else if (in_tree_order && suits_halving(transport, op))
        algorithms[0] = hs_allreduce_halving(transport, op);
    else
        algorithms[0] = hs_allreduce_reduce_scatter(transport, op);
    return 1;
}
