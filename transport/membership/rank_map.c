#include "transport/membership/rank_map.h"

#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>

int hs_rank_at(const hs_roster *r, int place)
{
    return r->ranks ? r->ranks[place] : place;
}

int hs_place_of_rank(const hs_roster *r, int rank)
{
    for (int place = 0; place < r->count; place++)
        if (hs_rank_at(r, place) == rank)
            return place;
    return -1;
}

hs_who hs_who_is(const hs_roster *r, int place)
{
    hs_who who;
    int rank = hs_rank_at(r, place);
    hs_format(who.text, sizeof who.text, "rank %d on %s", rank, r->hosts[rank]);
    return who;
}

hearsay_status hs_roster_copy(hs_roster *to, const hs_roster *from)
{
    int *ranks =
        from->ranks ? hs_allocate((size_t)from->count, sizeof *ranks, "the table of ranks") : NULL;
    if (from->ranks && !ranks)
        return HEARSAY_ERROR_SYSTEM;
    for (int place = 0; ranks && place < from->count; place++)
        ranks[place] = from->ranks[place];
    free(to->ranks);
    *to = *from;
    to->ranks = ranks;
    return HEARSAY_OK;
}
