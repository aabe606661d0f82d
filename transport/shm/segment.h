/* A POSIX shared-memory segment that the ranks of one job on one host map. It starts zeroed. */
#pragma once

#include <hearsay.h>

enum { HS_CACHE_LINE = 64 };

typedef struct {
    void *base;
    size_t bytes;
    char name[48];
} hs_shm_segment;

/* Ranks that give the same `job` and `lowest_rank` map the same segment. The latter tells hosts
 * apart that share /dev/shm. Call hs_shm_segment_close whatever the result. Unlinking or closing a
 * zeroed segment does nothing. */
hearsay_status hs_shm_segment_open(hs_shm_segment *, uint64_t job, int lowest_rank, size_t bytes);
/* Removes the name from /dev/shm. Call it once all the ranks have opened the segment. */
void hs_shm_segment_unlink(const hs_shm_segment *);
void hs_shm_segment_close(hs_shm_segment *);
