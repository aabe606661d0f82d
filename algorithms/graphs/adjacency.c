#include "algorithms/graphs/adjacency.h"

#include "base/memory.h"

#include <stdlib.h>

static int by_ends(const void *left, const void *right)
{
    const hs_arc *a = left, *b = right;
    return a->from != b->from ? a->from - b->from : a->to - b->to;
}

size_t hs_adjacency_sort_arcs(hs_arc *arcs, size_t count)
{
    size_t kept = 0;
    if (count > 0)
        qsort(arcs, count, sizeof *arcs, by_ends);
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || by_ends(&arcs[kept - 1], &arcs[i]) != 0)
            arcs[kept++] = arcs[i];
    return kept;
}

void hs_adjacency_free(hs_adjacency *a)
{
    free(a->starts);
    free(a->ends);
    *a = (hs_adjacency){0};
}

static hearsay_status fill(hs_adjacency *a, int ranks, const hs_arc *sorted, size_t count)
{
    hs_adjacency_free(a);
    a->ranks = ranks;
    HS_TRY(HS_ALLOCATE(a->starts, (size_t)ranks + 1, "the graph"));
    HS_TRY(HS_ALLOCATE(a->ends, count, "the graph"));
    for (size_t i = 0; i < count; i++) {
        a->starts[sorted[i].from + 1]++;
        a->ends[i] = sorted[i].to;
    }
    for (int rank = 0; rank < ranks; rank++)
        a->starts[rank + 1] += a->starts[rank];
    return HEARSAY_OK;
}

hearsay_status hs_adjacency_build(hs_adjacency *out, hs_adjacency *in, int ranks, hs_arc *arcs,
                                  size_t count)
{
    count = hs_adjacency_sort_arcs(arcs, count);
    HS_TRY(fill(out, ranks, arcs, count));
    for (size_t i = 0; i < count; i++)
        arcs[i] = (hs_arc){arcs[i].to, arcs[i].from};
    return fill(in, ranks, arcs, hs_adjacency_sort_arcs(arcs, count));
}

hearsay_status hs_adjacency_find_unreachable(const hs_adjacency *a, int *rank)
{
    int *queue;
    HS_TRY(HS_ALLOCATE(queue, 2 * (size_t)a->ranks, "the graph"));
    int *is_reached = queue + a->ranks, length = 1;
    is_reached[0] = true;
    for (int done = 0; done < length; done++) {
        for (size_t i = a->starts[queue[done]]; i < a->starts[queue[done] + 1]; i++) {
            if (!is_reached[a->ends[i]])
                queue[length++] = a->ends[i];
            is_reached[a->ends[i]] = true;
        }
    }
    *rank = length < a->ranks ? 0 : -1;
    while (*rank >= 0 && is_reached[*rank])
        ++*rank;
    free(queue);
    return HEARSAY_OK;
}
