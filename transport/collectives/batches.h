/* The batches of a stream, through which a vector passes if the network cannot use it where it is:
 * because it is in device memory, is not registered, or has to be flattened (hs_flattener).
 *
 * A batch is a run of consecutive chunks. It is flattened, prepared and copied to the host as one,
 * stays there while the pipelines move its chunks, and is then copied back, merged and unflattened
 * as one. On the host a batch is a single chunk, which so stays in the cache. On a device every
 * copy and kernel costs several calls of the driver, so a batch has 1 to 8 MiB. Each rank chooses
 * its own batches, since they do not change the messages.
 */
#pragma once

#include "transport/collectives/pipeline.h"

typedef struct hs_batch {
    struct hs_batch *next; /* the next in flight, or the next that is free */
    size_t first, count;
    size_t end;     /* the chunks in this batch and in those before it */
    char *elements; /* on the collective's device */
    char *data;     /* the same for the network: `elements`, or a copy in `staged` */

    char *staged, *received; /* in `pages`; `received` has room for each sender's copy */
    char *workspace, *device_received;
    const hs_memory_region *pages;
    hs_event *event;
    bool copying; /* a device copy is in flight until `event` completes */
} hs_batch;

/* Batches are added in blocks, so that none moves while it is in use. */
typedef struct hs_batch_block {
    hs_batch batches[HS_MIN_WINDOW];
    hs_staging staging;
    struct hs_batch_block *next;
} hs_batch_block;

/* Starts zeroed, except for the first field, and must not move. */
typedef struct hs_batches {
    hs_pipeline *pipelines; /* the stream's two, of which the collective has `used` */
    int used;

    hs_collective op;
    const hs_copy_engine *copy_engine; /* of the collective's device, or NULL */
    hearsay_status status;
    size_t chunk, capacity;            /* elements in a chunk, and in a full batch */
    size_t chunks, begun, ready, done; /* chunks in all; flattened; on the host; unflattened */

    /* The batches in flight are a queue from `oldest` to `newest`. The other pointers name the
     * first batch that has yet to pass a stage, or are NULL. */
    hs_batch *oldest, *newest, *arriving, *fetching[2], *travelling;
    hs_batch *free;

    hs_batch_block first, *last; /* the collective uses these and those between */
    size_t count, most;          /* batches that it has, and that it may grow to */
} hs_batches;

/* Whether a collective needs batches. An all-to-all-v stages its own buffers. */
bool hs_batches_are_needed(const hs_collective *);

/* Call it once the pipelines are prepared. With none, for a group of one rank, the batches are only
 * flattened and given to the callbacks. Allocates only when more room is needed than before. */
hearsay_status hs_batches_prepare(hs_batches *, const hs_collective *, int used);
void hs_batches_start(hs_batches *);
void hs_batches_close(hs_batches *);

/* These go before and after the pipelines' turn, and return whether there was work. The first
 * raises `ready`, the number of chunks that may enter the first pipeline. */
bool hs_batches_supply(hs_batches *);
bool hs_batches_retire(hs_batches *);

/* Points a slot at its chunk, which must be the next that this pipeline has to fetch. */
void hs_batches_fetch(hs_batches *, const hs_pipeline *, hs_slot *);

bool hs_batches_are_copying(const hs_batches *);
