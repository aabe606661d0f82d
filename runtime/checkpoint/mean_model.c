#include "runtime/checkpoint/mean_model.h"

#include "base/memory.h"
#include "cpu/cpu.h"
#include "runtime/checkpoint/float_values.h"
#include "runtime/checkpoint/slices.h"

#include <stdlib.h>

static hearsay_status add_tensor(const hs_shard *shard, const hs_tensor_entry *wanted, float *sum,
                                 bool is_first)
{
    enum { CHUNK = 1 << 12 };
    const hs_tensor_entry *entry = hs_safetensors_find_tensor(
        &shard->header, hs_path_of(HS_MASTER_PREFIX "%s", wanted->name).text);
    entry = entry ? entry : hs_safetensors_find_tensor(&shard->header, wanted->name);
    if (!entry || entry->count != wanted->count || !hs_is_trainable_type(entry->type) ||
        !hs_is_trainable_type(wanted->type))
        return hs_fail(HS_DAMAGED, "%s: tensor '%s' is missing, or unlike rank 0's",
                       shard->path.text, wanted->name);
    float stored[CHUNK], wide[CHUNK];
    for (size_t done = 0, width = hs_width(entry->type); done < entry->count; done += CHUNK) {
        size_t count = hs_min(CHUNK, entry->count - done);
        HS_TRY(hs_shard_read(shard, entry, done * width, count * width, stored));
        hs_cpu_widen(is_first ? sum + done : wide, stored, count, entry->type);
        if (!is_first)
            hs_cpu_sum(sum + done, (const float *[]){sum + done, wide}, 2, 1, count);
    }
    return HEARSAY_OK;
}

/* The shards that have been added: all of them, and those with the first one's place. */
typedef struct {
    int all, of_place;
} tally;

/* In an external replica, only the ranks with the same place hold the same parameters. */
static int *tally_for(tally *summed, char kind)
{
    return kind == HS_IS_PARAMETER ? &summed->of_place : &summed->all;
}

/* If rounds do not mix the model, a rank that finished early is behind, and is left out. */
static hearsay_status add_shard(const hs_shard *first, const hs_shard *shard, float *sum,
                                tally *summed)
{
    if (strcmp(hs_shard_metadata(first, "goes_stale"), "yes") == 0 &&
        shard->steps_done < shard->step)
        return HEARSAY_OK;
    bool has_place = shard->rank % hs_slice_places(first) == first->rank;
    for (size_t i = 0; i < first->header.tensor_count; i++) {
        if (!hs_shard_is_averaged(first, i))
            continue;
        const hs_tensor_entry *entry = &first->header.tensors[i];
        if (has_place || first->kinds[i] == HS_IS_STATISTIC)
            HS_TRY(add_tensor(shard, entry, sum, *tally_for(summed, first->kinds[i]) == 0));
        sum += entry->count;
    }
    summed->all++;
    summed->of_place += has_place;
    return HEARSAY_OK;
}

static void divide(const hs_shard *first, float *sum, tally summed)
{
    for (size_t i = 0; i < first->header.tensor_count; i++) {
        size_t count = hs_shard_is_averaged(first, i) ? first->header.tensors[i].count : 0;
        if (count > 0)
            hs_cpu_sum(sum, (const float *[]){sum}, 1, (float)*tally_for(&summed, first->kinds[i]),
                       count);
        sum += count;
    }
}

hearsay_status hs_mean_model_read(const hs_shard *first, const char *checkpoint, float **mean)
{
    size_t count = 0;
    for (size_t i = 0; i < first->header.tensor_count; i++)
        count += hs_shard_is_averaged(first, i) ? first->header.tensors[i].count : 0;
    *mean = hs_allocate(count, sizeof(float), "the mean of a checkpoint");
    hearsay_status status = *mean ? HEARSAY_OK : HEARSAY_ERROR_SYSTEM;
    tally summed = {0};
    int stride = first->rank > 0 ? hs_slice_places(first) : 1;
    for (int rank = (int)first->rank; rank < first->ranks && status == HEARSAY_OK; rank += stride) {
        hs_shard shard;
        status = hs_shard_open(&shard, checkpoint, rank);
        if (status == HEARSAY_OK)
            status = add_shard(first, &shard, *mean, &summed);
        hs_shard_close(&shard);
    }
    HS_TRY(status);
    if (summed.of_place == 0)
        return hs_fail(HS_DAMAGED, "%s: no rank has reached the checkpoint's step", checkpoint);
    divide(first, *mean, summed);
    return HEARSAY_OK;
}

static hearsay_status put_means(const hs_shard *first, const float *mean, hs_model *model)
{
    HS_TRY(hs_arena_await_program(&model->arena));
    for (size_t i = 0; i < first->header.tensor_count; i++) {
        if (!hs_shard_is_averaged(first, i))
            continue;
        const hearsay_tensor *t =
            &model->tensors[hs_model_lookup(model, first->header.tensors[i].name)->tensor];
        HS_TRY(hs_float_values_write(&model->arena, t, (hs_range){0, t->count}, mean));
        mean += t->count;
    }
    return HEARSAY_OK;
}

hearsay_status hs_mean_model_load(const hs_shard *first, const char *checkpoint, hs_model *model)
{
    float *mean;
    hearsay_status status = hs_mean_model_read(first, checkpoint, &mean);
    if (status == HEARSAY_OK)
        status = put_means(first, mean, model);
    free(mean);
    return status;
}
