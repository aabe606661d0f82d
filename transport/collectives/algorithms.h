/* The collective algorithms, from which select.c chooses. Each is in the file of its name, and
 * returns the table that drives a pipeline (pipeline.h) on this rank. All ranks must cut the vector
 * into the same chunks. Every all-reduce but the tree reduces its parts in the transport's order of
 * sums (sum_order.h), so they all give the same bits. The chain serves only rank order, and the
 * halving only tree order. */
#pragma once

#include "transport/collectives/pipeline.h"

hs_collective_algorithm hs_allreduce_direct(const hs_transport *, const hs_collective *);
hs_collective_algorithm hs_allreduce_halving(const hs_transport *, const hs_collective *);
hs_collective_algorithm hs_allreduce_reduce_scatter(const hs_transport *, const hs_collective *);
hs_collective_algorithm hs_allreduce_shared_memory(const hs_transport *, const hs_collective *);
hs_collective_algorithm hs_alltoallv(const hs_transport *, const hs_collective *);
hs_collective_algorithm hs_neighbour_exchange(const hs_transport *, const hs_collective *);

/* Each fills in a reduction and then the broadcast of its result, and returns 2. */
int hs_allreduce_chain(const hs_transport *, const hs_collective *, hs_collective_algorithm[2]);
int hs_allreduce_tree(const hs_collective *, hs_collective_algorithm[2]);

/* Goes down a binary tree, unless `chain` is set. */
hs_collective_algorithm hs_broadcast(const hs_transport *, const hs_collective *, bool chain);
hs_collective_algorithm hs_broadcast_shared_memory(const hs_transport *, const hs_collective *);

/* ---- Building blocks that several algorithms share ---- */

/* This rank's part in a broadcast: receive each chunk from one rank, and forward it to at most two.
 * A rank outside the group, such as -1, stands for none. */
hs_collective_algorithm hs_broadcast_hop(size_t chunk, int phase, int from, int to, int also_to);

/* The hop of `rank` in a binary tree whose root is rank 0. */
hs_collective_algorithm hs_broadcast_tree_hop(size_t chunk, int phase, int rank);

/* The elements in a chunk that travels along a chain. */
size_t hs_broadcast_chain_chunk(const hs_transport *, const hs_collective *);

/* Posts a receive of `count` elements from every other rank, as the chunk's first requests. */
static inline void hs_allreduce_receive_parts(hs_pipeline *p, hs_slot *s, size_t count)
{
    int rank = p->op.group.own;
    for (int i = 0; count > 0 && i < p->op.group.size - 1; i++)
        hs_pipeline_receive(p, s, HS_FIRST_PHASE, i + (i >= rank),
                            hs_pipeline_receive_buffer(p, s, i), count);
    s->awaited = s->used;
}

/* The reduction of those parts and of `own`, into `own`. A rank that contributes nothing has sent
 * an empty message. */
static inline hs_reduce_args hs_allreduce_parts(hs_pipeline *p, hs_slot *s, char *own, size_t count)
{
    int rank = p->op.group.own;
    for (int i = 0; i < p->op.group.size - 1; i++)
        p->pointers[i + (i >= rank)] = s->requests[i].length > 0 ? s->requests[i].buffer : NULL;
    p->pointers[rank] = p->op.no_contribution ? NULL : own;
    return hs_pipeline_parts(p, own, count);
}
