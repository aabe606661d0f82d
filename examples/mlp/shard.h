/* A rank's share of the training set. All shares are equally large. */
#pragma once

#include "dataset.h"

typedef struct {
    const dataset *data;
    bool by_label; /* so that a rank sees only a few of the classes */
    uint64_t seed;
    int *samples; /* with room for the whole set */
    int count;
} shard;

/* Takes share `place` of `shares`, in the order of that epoch. It keeps nothing from earlier calls,
 * so a run can resume, or lose a rank, at any step. */
void deal_shard(shard *, int place, int shares, int64_t epoch);
