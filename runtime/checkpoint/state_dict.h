/* What a rank saves: the program's tensors, and every vector that the rounds keep between them. */
#pragma once

#include "runtime/checkpoint/shard.h"
#include "runtime/rounds/rounds.h"

typedef struct {
    void *memory;
    hs_device *device;
} hs_tensor_location;

/* Three arrays of `count`. */
typedef struct {
    hs_tensor_entry *tensors;
    hs_tensor_location *locations;
    char *kinds;
    size_t count;
    size_t bytes; /* of all the data */
    hs_arena *arena;
} hs_state_dict;

/* Call hs_state_dict_close whatever the result. */
hearsay_status hs_state_dict_open(hs_state_dict *, hs_model *, const hs_saved_vector *);
void hs_state_dict_close(hs_state_dict *);

/* Copies them to their offsets in the host's memory. It fails on a NaN or an Inf. */
hearsay_status hs_state_dict_snapshot(const hs_state_dict *, char *snapshot);

/* Fails unless the part has these very tensors. */
hearsay_status hs_state_dict_check(const hs_state_dict *, const hs_shard *);

/* `snapshot` is scratch. */
hearsay_status hs_state_dict_load(const hs_state_dict *, const hs_shard *, char *snapshot);
