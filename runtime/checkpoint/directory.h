/* The checkpoint directory.
 *
 *     step-000001000/rank-0.safetensors ...    a checkpoint
 *     partial-1000-RANKS-SAVE/                 one that is being written
 *
 * Each rank puts its durable part in the partial folder, and whichever then sees all of them
 * renames it. So a save commits with no message, and whatever the program does meanwhile.
 */
#pragma once

#include "base/files.h"
#include "base/log.h"
#include "runtime/checkpoint/safetensors.h"

/* One save, of which all ranks have the same idea. */
typedef struct {
    int64_t step;
    int ranks;
    uint64_t id;
} hs_save;

hs_path hs_directory_checkpoint_path(const char *directory, int64_t step);

/* The step of the latest checkpoint before `limit`, or -1 if there is none. */
hearsay_status hs_directory_latest_step(const char *directory, int64_t limit, int64_t *step);

int hs_directory_count_shards(const char *checkpoint);

/* Writes a part. If it is the last, commits the checkpoint and leaves the latest `keep`. */
hearsay_status hs_directory_write_shard(const char *directory, hs_save, int rank,
                                        const hs_text *header, const void *data, size_t bytes,
                                        int64_t keep, const hs_logger *);

/* Removes what other ranks wrote of a save that cannot be completed. */
void hs_directory_abandon_save(const char *directory, hs_save);

/* Makes the directory this run's own for as long as `*lock` is open. It waits that long for
 * another. */
hearsay_status hs_directory_lock(const char *directory, double seconds, int *lock);

/* Rank 0 locks the directory, and leaves `token` in it. Of the saves that a dead run left, it
 * commits the whole ones and removes the rest.
 * `*unfinished` is the latest step of those, or -1. */
hearsay_status hs_directory_claim(const char *directory, uint64_t token, int *lock,
                                  int64_t *unfinished);

/* Fails unless this rank sees that token there within that time. */
hearsay_status hs_directory_check_shared(const char *directory, uint64_t token, double seconds);

/* Gives a checkpoint a name by which no run finds or removes it. */
hearsay_status hs_directory_set_aside(const char *directory, int64_t step);
