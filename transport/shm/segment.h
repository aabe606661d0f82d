/* Zeroed memory that the ranks of one job on one host share, with equal parts for each rank. */
#pragma once

#include <hearsay.h>

enum { HS_CACHE_LINE = 64 };

typedef struct {
    void *parts;
    int size;
    size_t bytes;
    char name[48];
} hs_shm_segment;

/* Every rank opens the same `kind` of board. Call hs_shm_segment_close whatever the result.
 * The other two do nothing with a zeroed one. */
hearsay_status hs_shm_segment_open(hs_shm_segment *, const char *kind, uint64_t job, int size,
                                   size_t part);
/* Removes its name, once all have. */
void hs_shm_segment_unlink(const hs_shm_segment *);
void hs_shm_segment_close(hs_shm_segment *);
