/* Who is in the job.
 *
 * A rank keeps the number that the launcher gave it. Its *place* is its index among those that are
 * left, and the transport, the collectives and the graph know only places.
 */
#pragma once

#include <hearsay.h>

enum { HS_HOST_BYTES = 256 };

typedef struct {
    const char *const *hosts; /* by rank; borrowed */
    int *ranks;               /* by place, rising; NULL while nobody has been lost */
    int count;
    int place; /* of this rank */
} hs_roster;

int hs_rank_at(const hs_roster *, int place);

/* Or -1, for a rank that is gone. */
int hs_place_of_rank(const hs_roster *, int rank);

/* Such as "rank 3 on node04". */
typedef struct {
    char text[HS_HOST_BYTES + 24];
} hs_who;
hs_who hs_who_is(const hs_roster *, int place);

/* `to` is zeroed or an earlier copy, and its `ranks` is for `free`. */
hearsay_status hs_roster_copy(hs_roster *to, const hs_roster *from);
