/* One rank's part of a checkpoint: a safetensors file with checksums. docs/checkpoints.md has the
 * format. */
#pragma once

#include "base/files.h"
#include "runtime/checkpoint/safetensors.h"
#include "runtime/model/model.h"

enum { HS_CHECKPOINT_VERSION = 1 };

#define HS_MASTER_PREFIX HS_OWN_PREFIX "master/"

/* The fact "kinds" has one of these for each tensor. */
enum { HS_IS_PARAMETER = 'p', HS_IS_STATISTIC = 's', HS_IS_PROGRAMS = 'u', HS_IS_OURS = 'h' };

/* Such as "rank-3.safetensors". */
hs_path hs_part_name(int rank);

/* Opens a header with room for the checksums. When it is closed, sealing fills them in. */
void hs_open_part_header(hs_text *);
void hs_seal_part_header(hs_text *, const void *data, size_t bytes);

typedef struct {
    hs_path path;
    int file;
    char *text;
    hs_header header;
    size_t data_at, data_bytes;
    const char *kinds;
    int64_t step;       /* of the checkpoint */
    int64_t steps_done; /* by this rank, which may have finished earlier */
    int64_t rank, ranks;
} hs_part;

/* Reads and checks the header. HS_DAMAGED is for a file that is missing or not as it was written.
 * Call hs_part_close whatever the result. */
hearsay_status hs_part_open(hs_part *, const char *checkpoint, int rank);
void hs_part_close(hs_part *);

/* "" if it has none. */
const char *hs_fact_of(const hs_part *, const char *key);

/* Bytes of an item, from byte `first`. */
hearsay_status hs_part_read(const hs_part *, const hs_item *, size_t first, size_t bytes, void *to);

/* Reads all of rank `rank`'s part, and checks it and that it belongs with the first. */
hearsay_status hs_verify_part(const hs_part *first, const char *checkpoint, int rank);
