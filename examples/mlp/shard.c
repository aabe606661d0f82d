#include "shard.h"

#include "random.h"

#include <string.h>

static void shuffle(int *samples, int count, uint64_t *random)
{
    for (int i = count - 1; i > 0; i--) {
        int j = (int)(next_random(random) % (uint64_t)(i + 1)), sample = samples[i];
        samples[i] = samples[j];
        samples[j] = sample;
    }
}

void deal_shard(shard *s, int place, int shares, int64_t epoch)
{
    /* Every rank puts the whole set in the same order, and keeps its own stretch of that. */
    uint64_t random = ~s->seed;
    int all = 0;
    for (int label = 0; label < CLASSES; label++)
        for (int i = 0; i < s->data->count; i++)
            if (s->data->labels[i] == label)
                s->samples[all++] = i;
    if (!s->by_label)
        shuffle(s->samples, all, &random);
    s->count = all / shares;
    memmove(s->samples, s->samples + place * s->count, (size_t)s->count * sizeof(int));
    random = next_random(&random) ^ (uint64_t)place << 32;
    for (int64_t i = 0; i <= epoch; i++)
        shuffle(s->samples, s->count, &random);
}
