/* The state dictionary lists what a rank saves: the program's tensors, unclaimed state, and the
 * vectors that outlast a round. It copies them to a snapshot in host memory, and back from a shard.
 * Tensors come, go and move between the program's calls, so a dictionary serves for one call. */
#pragma once

#include "runtime/checkpoint/late_state.h"
#include "runtime/rounds/rounds.h"

/* The three arrays each have `count` entries. */
typedef struct {
    hs_tensor_entry *tensors;
    hs_array *arrays;
    char *kinds;
    size_t count;
    size_t bytes; /* of all the data */
    hs_model *model;
    const hs_late_state *late;
    bool has_vectors;
} hs_state_dict;

/* Constants are stored once. This gives the number of the shard that holds those of this dense
 * rank: the first, or for slices the shard with the same place in the first replica. */
int hs_state_dict_shard_of_constants(const hs_model *, int replica_size, int dense_rank);

/* If `vectors` is NULL, the dictionary has none and passes over a shard's. Call hs_state_dict_close
 * whatever the result. */
hearsay_status hs_state_dict_open(hs_state_dict *, hs_model *, const hs_late_state *,
                                  const hs_saved_vector *vectors, bool has_constants);
void hs_state_dict_close(hs_state_dict *);

/* The name under which a shard holds a vector, and whether a shard's tensor is such a vector. */
hs_path hs_state_dict_vector_name(const hs_saved_vector *);
bool hs_state_dict_is_vector(const hs_shard *, size_t entry);

/* The earliest format version that can hold these tensors. */
int hs_state_dict_version(const hs_state_dict *);

/* Adds the metadata that describes the tensors, and ends the header. */
void hs_state_dict_end_header(const hs_state_dict *, hs_text *);

/* Copies each tensor to its offset in the snapshot. It fails on a NaN or an Inf, except in
 * constants and buffers. */
hearsay_status hs_state_dict_snapshot(const hs_state_dict *, char *snapshot);

/* Fails unless the two shards, which may be the same, hold these tensors with the same types,
 * shapes and kinds. Beyond them they may hold only late state. */
hearsay_status hs_state_dict_check(const hs_state_dict *, const hs_shard *own,
                                   const hs_shard *of_constants);

/* The shards must have passed hs_state_dict_check. */
hearsay_status hs_state_dict_load(const hs_state_dict *, const hs_shard *own,
                                  const hs_shard *of_constants);
