/* The rank map says which ranks are still in the job.
 *
 * A rank keeps the number that the launcher gave it. Its *dense rank* is its index among the ranks
 * that are left. The transport, the collectives and the graph know only dense ranks.
 */
#pragma once

#include <hearsay.h>

enum { HS_HOST_BYTES = 256 };

typedef struct {
    const char *const *hosts; /* host names, by rank; borrowed */
    int *ranks;               /* by dense rank, ascending; NULL while no rank has been lost */
    int count;
    int dense_rank; /* of this rank */
} hs_rank_map;

int hs_rank_map_rank(const hs_rank_map *, int dense_rank);

/* Returns -1 for a rank that is gone. */
int hs_rank_map_dense_rank(const hs_rank_map *, int rank);

/* A name for error messages, such as "rank 3 on node04". */
typedef struct {
    char text[HS_HOST_BYTES + 24];
} hs_rank_name;
hs_rank_name hs_rank_map_name(const hs_rank_map *, int dense_rank);

/* `to` must be zeroed or hold an earlier copy. The caller frees `to->ranks`. */
hearsay_status hs_rank_map_copy(hs_rank_map *to, const hs_rank_map *from);
