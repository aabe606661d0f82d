#include "runtime/collectives/use_counts.h"

#include "base/siphash.h"

#include <search.h>
#include <stdlib.h>

/* A hash stands for the name, since a program may use a new name in every step. */
typedef struct {
    uint64_t hash, count;
} use_count;

static int by_hash(const void *left, const void *right)
{
    uint64_t a = ((const use_count *)left)->hash, b = ((const use_count *)right)->hash;
    return (a > b) - (a < b);
}

uint64_t *hs_use_count_find(void **counts, const hs_protocol_request *m)
{
    uint64_t key[2] = {hs_protocol_direction(m), m->member_count};
    use_count wanted = {hs_siphash(key, hs_protocol_ranks(m), hs_protocol_key_bytes(m))};
    use_count **found = tfind(&wanted, counts, by_hash), *added = NULL;
    if (!found && (added = malloc(sizeof *added))) {
        *added = wanted;
        found = tsearch(added, counts, by_hash);
    }
    if (!found)
        free(added);
    return found ? &(*found)->count : NULL; // NOLINT(clang-analyzer-unix.Malloc): the tree owns it
}
