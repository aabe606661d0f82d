/* The model that a checkpoint holds, as an ordinary safetensors file: the mean of the ranks'
 * parameters and statistics, the constants, the buffers, and a copy of a tensor for each tie. */
#pragma once

#include "runtime/checkpoint/shard.h"

/* The whole file, for hs_safetensors_write. Starts zeroed. */
typedef struct {
    hs_text header;
    char *data;
    size_t bytes;
    size_t count; /* of its tensors */
} hs_export;

/* `first` is rank 0's shard, and all shards must have been verified. Call hs_export_free whatever
 * the result. */
hearsay_status hs_export_build(hs_export *, const hs_shard *first, const char *checkpoint);
void hs_export_free(hs_export *);
