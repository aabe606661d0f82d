/* A rank's share of the training set. All shares are equally large, so steps are too. */
#pragma once

#include "dataset.h"

typedef struct {
    int *samples, count;
    uint64_t random;
} shard;

/* With `by_label`, a rank sees only a few of the classes. False if memory runs out. */
bool take_shard(shard *, const dataset *, bool by_label, uint64_t seed, int rank, int ranks);
void shuffle_shard(shard *);
