#include "transport/membership/rank_map.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>

int hs_rank_map_rank(const hs_rank_map *map, int dense_rank)
{
    return map->ranks ? map->ranks[dense_rank] : dense_rank;
}

static int compare_ranks(const void *a, const void *b)
{
    return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}

int hs_rank_map_dense_rank(const hs_rank_map *map, int rank)
{
    if (!map->ranks)
        return 0 <= rank && rank < map->count ? rank : -1;
    const int *found = bsearch(&rank, map->ranks, (size_t)map->count, sizeof rank, compare_ranks);
    return found ? (int)(found - map->ranks) : -1;
}

hs_rank_name hs_rank_map_name(const hs_rank_map *map, int dense_rank)
{
    hs_rank_name name;
    int rank = hs_rank_map_rank(map, dense_rank);
    hs_format(name.text, sizeof name.text, "rank %d on %s", rank, map->hosts[rank]);
    return name;
}

hearsay_status hs_rank_map_copy(hs_rank_map *to, const hs_rank_map *from)
{
    int *ranks = NULL;
    if (from->ranks)
        HS_TRY(HS_ALLOCATE(ranks, (size_t)from->count, "the table of ranks"));
    for (int dense_rank = 0; ranks && dense_rank < from->count; dense_rank++)
        ranks[dense_rank] = from->ranks[dense_rank];
    free(to->ranks);
    *to = *from;
    to->ranks = ranks;
    return HEARSAY_OK;
}
