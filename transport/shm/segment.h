/* A POSIX shared-memory segment that the ranks of one job on one host map. It starts zeroed, and
 * has an equal part for each rank. */
#pragma once

#include <hearsay.h>

enum { HS_CACHE_LINE = 64 };

typedef struct {
    void *base;
    int size; /* ranks */
    size_t bytes;
    char name[48];
} hs_shm_segment;

/* Ranks that give the same `kind` and `job` map the same segment. Call hs_shm_segment_close
 * whatever the result. Unlinking or closing a zeroed segment does nothing. */
hearsay_status hs_shm_segment_open(hs_shm_segment *, const char *kind, uint64_t job, int size,
                                   size_t bytes_per_rank);
/* Removes the name from /dev/shm. Call it once all the ranks have opened the segment. */
void hs_shm_segment_unlink(const hs_shm_segment *);
void hs_shm_segment_close(hs_shm_segment *);
