/* The group of a named collective: its members, those of them that survive, and the tree along
 * which they exchange records (protocol.h). A session keeps one for each list of ranks that the
 * program has used.
 *
 * The survivors are cut into at most HS_RADIX runs, and the first rank of each run is a root. The
 * rest of a run is cut in the same way, and the first rank of each part is a child of that root,
 * and so on. A value is reduced over the group by passing it up to the roots, from every root to
 * every other, and down again. That takes one hop in a group of up to HS_RADIX, three up to 72
 * ranks, and five up to 584. No rank has more than HS_MAX_NEIGHBOURS to talk to.
 */
#pragma once

#include "runtime/engine/epoch.h"

enum { HS_RADIX = 8, HS_MAX_NEIGHBOURS = 2 * HS_RADIX - 1 };

typedef struct {
    int dense_rank;
    /* The group ranks of the neighbour and those below it, from `first` up to `end`. For a parent
     * they are instead those of this rank and below. */
    size_t first, end;
    bool is_parent;
    bool is_leaf;
} hs_neighbour;

typedef struct {
    const int *ranks; /* of the members, ascending */
    size_t count;     /* 0 for all the ranks of the job */

    /* These hold in `epoch`. */
    uint64_t epoch;
    hs_rank_map survivors;  /* its ranks are group ranks, and it has no hosts */
    const int *dense_ranks; /* of the survivors; NULL if the group is all the ranks */
    hs_neighbour neighbours[HS_MAX_NEIGHBOURS]; /* the children, then the parent or other roots */
    int children, degree;
} hs_named_group;

/* Finds the group of those ranks in a search tree that starts as NULL, or adds it. Returns NULL if
 * memory has run out. Free the tree with tdestroy and `free`. */
hs_named_group *hs_named_group_find(void **groups, const int *ranks, size_t count);

/* Brings the group up to the epoch. It does nothing if the group is there already. */
void hs_named_group_enter(hs_named_group *, const hs_epoch *);

/* The index of that rank in `neighbours`, or -1. */
int hs_named_group_neighbour(const hs_named_group *, int dense_rank);

/* Whether the way to that member leads through the neighbour. */
static inline bool hs_neighbour_leads_to(const hs_neighbour *n, size_t group_rank)
{
    return (n->first <= group_rank && group_rank < n->end) != n->is_parent;
}

/* Sets of neighbours, with a bit for each index. */
static inline unsigned hs_named_group_children(const hs_named_group *g)
{
    return (1U << g->children) - 1;
}

static inline unsigned hs_named_group_neighbours(const hs_named_group *g)
{
    return (1U << g->degree) - 1;
}
