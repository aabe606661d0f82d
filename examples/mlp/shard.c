#include "shard.h"

#include "random.h"

#include <stdlib.h>

void shuffle_shard(shard *s)
{
    for (int i = s->count - 1; i > 0; i--) {
        int j = (int)(next_random(&s->random) % (uint64_t)(i + 1)), sample = s->samples[i];
        s->samples[i] = s->samples[j];
        s->samples[j] = sample;
    }
}

bool take_shard(shard *s, const dataset *data, bool by_label, uint64_t seed, int rank, int ranks)
{
    /* Every rank puts the whole set in the same order, and keeps its own stretch of that. */
    shard all = {calloc((size_t)data->count, sizeof(int)), 0, ~seed};
    if (!all.samples)
        return false;
    for (int label = 0; label < CLASSES; label++)
        for (int i = 0; i < data->count; i++)
            if (data->labels[i] == label)
                all.samples[all.count++] = i;
    if (!by_label)
        shuffle_shard(&all);
    *s = (shard){all.samples, all.count / ranks, next_random(&all.random) ^ (uint64_t)rank << 32};
    for (int i = 0; i < s->count; i++)
        s->samples[i] = all.samples[rank * s->count + i];
    return true;
}
