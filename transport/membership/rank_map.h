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
    int dense_rank; /* of this rank */
} hs_rank_map;

int hs_rank_map_rank(const hs_rank_map *, int dense_rank);

/* Or -1, for a rank that is gone. */
int hs_rank_map_dense_rank(const hs_rank_map *, int rank);

/* Such as "rank 3 on node04". */
typedef struct {
    char text[HS_HOST_BYTES + 24];
} hs_rank_name;
hs_rank_name hs_rank_map_name(const hs_rank_map *, int dense_rank);

/* `to` is zeroed or an earlier copy, and its `ranks` is for `free`. */
hearsay_status hs_rank_map_copy(hs_rank_map *to, const hs_rank_map *from);
