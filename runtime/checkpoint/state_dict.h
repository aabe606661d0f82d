/* The state dictionary lists what a rank saves: the program's tensors, and the vectors that outlast
 * a round. It copies them to a snapshot in host memory, and back from a shard. */
#pragma once

#include "runtime/checkpoint/shard.h"
#include "runtime/rounds/rounds.h"

typedef struct {
    void *memory;
    hs_device *device;
} hs_tensor_location;

/* The three arrays each have `count` entries. */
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

/* Copies each tensor to its offset in the snapshot. It fails on a NaN or an Inf. */
hearsay_status hs_state_dict_snapshot(const hs_state_dict *, char *snapshot);

/* Fails unless the shard has exactly these tensors, with the same types, shapes and kinds. */
hearsay_status hs_state_dict_check(const hs_state_dict *, const hs_shard *);

/* Reads the whole shard into `snapshot` first, so that a failed read changes no tensor. */
hearsay_status hs_state_dict_load(const hs_state_dict *, const hs_shard *, char *snapshot);
