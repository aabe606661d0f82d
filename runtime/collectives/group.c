#include "runtime/collectives/group.h"

#include "base/memory.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int by_ranks(const void *left, const void *right)
{
    const hs_named_group *a = left, *b = right;
    if (a->count != b->count)
        return a->count < b->count ? -1 : 1;
    return a->count ? memcmp(a->ranks, b->ranks, a->count * sizeof(int)) : 0;
}

/* Three tables follow a group: the members' ranks, and the survivors' group and dense ranks. */
static int *table(hs_named_group *g, size_t index)
{
    return (int *)(g + 1) + index * g->count;
}

hs_named_group *hs_named_group_find(void **groups, const int *ranks, size_t count)
{
    hs_named_group key; /* Zeroing the rest would take longer than the search. */
    key.ranks = ranks;
    key.count = count;
    hs_named_group **found = tfind(&key, groups, by_ranks);
    if (found)
        return *found;
    hs_named_group *g = calloc(1, sizeof *g + 3 * count * sizeof(int));
    if (!g)
        return NULL;
    g->count = count;
    g->ranks = memcpy(table(g, 0), ranks, count * sizeof(int));
    if (tsearch(g, groups, by_ranks))
        return g; // NOLINT(clang-analyzer-unix.Malloc): the tree owns it
    free(g);
    return NULL;
}

static void find_survivors(hs_named_group *g, const hs_rank_map *job)
{
    if (g->count == 0) {
        g->survivors = (hs_rank_map){NULL, job->ranks, job->count, job->dense_rank};
        return;
    }
    hs_rank_map *s = &g->survivors;
    int *dense_ranks = table(g, 2);
    *s = (hs_rank_map){NULL, table(g, 1)};
    for (size_t i = 0; i < g->count; i++) {
        dense_ranks[s->count] = hs_rank_map_dense_rank(job, g->ranks[i]);
        s->ranks[s->count] = (int)i;
        s->dense_rank = dense_ranks[s->count] == job->dense_rank ? s->count : s->dense_rank;
        s->count += dense_ranks[s->count] >= 0;
    }
    g->dense_ranks = dense_ranks;
}

/* ---- The tree. Ranks here are indices among the survivors ---- */

typedef struct {
    int first, end;
} run;

static int count_parts(run r)
{
    return r.end - r.first < HS_RADIX ? r.end - r.first : HS_RADIX;
}

static run part_of(run r, int index)
{
    int length = r.end - r.first, parts = count_parts(r);
    return (run){r.first + length * index / parts, r.first + length * (index + 1) / parts};
}

static run part_with(run r, int rank)
{
    int index = 0;
    while (part_of(r, index).end <= rank)
        index++;
    return part_of(r, index);
}

static run below(run r)
{
    return (run){r.first + 1, r.end};
}

static void add_neighbour(hs_named_group *g, int rank, run r)
{
    g->neighbours[g->degree++] = (hs_neighbour){
        g->dense_ranks ? g->dense_ranks[rank] : rank,
        (size_t)hs_rank_map_rank(&g->survivors, r.first),
        (size_t)hs_rank_map_rank(&g->survivors, r.end - 1) + 1, .is_parent = rank != r.first,
        .is_leaf = rank == r.first && r.end == rank + 1};
}

static void add_parts(hs_named_group *g, run r)
{
    for (int i = 0; i < count_parts(r); i++)
        if (part_of(r, i).first != g->survivors.dense_rank)
            add_neighbour(g, part_of(r, i).first, part_of(r, i));
}

static void find_neighbours(hs_named_group *g)
{
    int rank = g->survivors.dense_rank, parent = -1;
    run all = {0, g->survivors.count}, own = part_with(all, rank);
    for (; own.first != rank; own = part_with(below(own), rank))
        parent = own.first;
    g->degree = 0;
    add_parts(g, below(own));
    g->children = g->degree;
    if (parent >= 0)
        add_neighbour(g, parent, own);
    else
        add_parts(g, all);
}

void hs_named_group_enter(hs_named_group *g, const hs_epoch *e)
{
    if (g->epoch == e->id && g->survivors.count > 0)
        return;
    g->epoch = e->id;
    find_survivors(g, &e->rank_map);
    find_neighbours(g);
}

int hs_named_group_neighbour(const hs_named_group *g, int dense_rank)
{
    int index = g->degree - 1;
    while (index >= 0 && g->neighbours[index].dense_rank != dense_rank)
        index--;
    return index;
}
