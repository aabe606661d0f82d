/* Where a rank's slice (`slice_of`) lies in its whole tensor, and how a shard records that.
 *
 * A shard stores a slice as a tensor of the slice's own shape. Its metadata has the key
 * "slice/NAME", whose value is the whole's shape and the offset, such as "50,60 at 25,0". A slice
 * with one dimension is a range of the flattened whole.
 */
#pragma once

#include "runtime/checkpoint/shard.h"

#define HS_SLICE_PREFIX "slice/"

/* A tensor that is no slice is described as all of itself, so one loop serves both. */
typedef struct {
    bool is_slice;
    hs_tensor_entry own, whole;
    size_t offset[HEARSAY_MAX_DIMENSIONS];
} hs_slice;

hs_slice hs_slice_of(const hearsay_tensor *);

/* Returns HS_DAMAGED if the record makes no sense, or the slice ends outside its whole. */
hearsay_status hs_slice_read(hs_slice *, const hs_shard *, const hs_tensor_entry *);

hs_path hs_slice_key(const char *tensor);

/* The metadata's value. It is empty for a tensor that is no slice. */
typedef struct {
    char text[2 * HEARSAY_MAX_DIMENSIONS * 21 + 4];
} hs_slice_text;
hs_slice_text hs_slice_print(const hs_slice *);

/* Returns HEARSAY_ERROR_MISMATCH unless two such values are equal. */
hearsay_status hs_slice_compare(const char *tensor, const char *saved, const char *ours);

/* A slice consists of runs of this many elements, each of which is consecutive in the whole. */
size_t hs_slice_run_length(const hs_slice *);

/* The index in the flattened whole of the slice's element `index`. */
size_t hs_slice_index_in_whole(const hs_slice *, size_t index);

/* How many consecutive shards divide a model among them: the ranks of an external replica, or 1. */
int hs_slice_places(const hs_shard *);
