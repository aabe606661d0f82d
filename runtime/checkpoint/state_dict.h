/* What a rank saves: the program's tensors, and every vector that the rounds keep between them. */
#pragma once

#include "runtime/checkpoint/shard.h"
#include "runtime/rounds/rounds.h"

typedef struct {
    void *memory;
    hs_device *device;
} hs_home;

/* Three arrays of `count`. */
typedef struct {
    hs_item *items;
    hs_home *homes;
    char *kinds;
    size_t count;
    size_t bytes; /* of all the data */
    hs_arena *arena;
} hs_contents;

/* Call hs_contents_close whatever the result. */
hearsay_status hs_contents_open(hs_contents *, const hs_rounds *);
void hs_contents_close(hs_contents *);

/* Copies them to their offsets in the host's memory. It fails on a NaN or an Inf. */
hearsay_status hs_take_snapshot(const hs_contents *, char *snapshot);

/* Fails unless the part has these very tensors. */
hearsay_status hs_check_contents(const hs_contents *, const hs_part *);

/* `snapshot` is scratch. */
hearsay_status hs_load_contents(const hs_contents *, const hs_part *, char *snapshot);
