#include "runtime/checkpoint/state_dict.h"

#include "cpu/cpu.h"
#include "gpu/gpu.h"
#include "runtime/model/nonfinite.h"

#include <stdlib.h>

/* ---- Listing ---- */

static void add(hs_state_dict *dict, hs_tensor_entry entry, void *memory, char kind)
{
    bool is_on_gpu = dict->arena->gpu && entry.count > 0 && hs_gpu_of(memory) >= 0;
    dict->tensors[dict->count] = entry;
    dict->locations[dict->count] =
        (hs_tensor_location){memory, is_on_gpu ? dict->arena->gpu : dict->arena->cpu};
    dict->kinds[dict->count++] = kind;
}

/* Adds a vector of Hearsay's own, if it exists. The dictionary owns the name. */
static hearsay_status add_internal(hs_state_dict *dict, const char *prefix, hs_tensor_entry entry,
                                   float *vector)
{
    if (!vector || entry.count == 0)
        return HEARSAY_OK;
    entry.name = strdup(hs_path_of("%s%s", prefix, entry.name).text);
    entry.type = HEARSAY_FLOAT32;
    if (!entry.name)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the table of tensors");
    add(dict, entry, vector, HS_IS_INTERNAL);
    return HEARSAY_OK;
}

static hearsay_status add_tensors(hs_state_dict *dict, const hs_model *model)
{
    static const char kinds[] = {[HEARSAY_PARAMETER] = HS_IS_PARAMETER,
                                 [HEARSAY_STATISTIC] = HS_IS_STATISTIC,
                                 [HEARSAY_STATE] = HS_IS_USER_STATE};
    for (const hearsay_tensor *t = model->tensors; t < model->tensors + model->count; t++) {
        hs_tensor_entry entry = {t->name, t->type, t->count};
        memcpy(entry.shape, t->shape, sizeof entry.shape);
        add(dict, entry, t->data, kinds[t->kind]);
        HS_TRY(add_internal(dict, HS_MASTER_PREFIX, entry, t->master));
    }
    return HEARSAY_OK;
}

hearsay_status hs_state_dict_open(hs_state_dict *dict, hs_model *model,
                                  const hs_saved_vector *saved)
{
    size_t most = 2 * model->count + HS_MAX_SAVED_VECTORS;
    *dict = (hs_state_dict){.arena = &model->arena};
    HS_TRY(HS_ALLOCATE(dict->tensors, most, "the table of tensors"));
    HS_TRY(HS_ALLOCATE(dict->locations, most, "the table of tensors"));
    HS_TRY(HS_ALLOCATE(dict->kinds, most + 1, "the table of tensors"));
    HS_TRY(add_tensors(dict, model));
    for (; saved->name; saved++)
        HS_TRY(add_internal(dict, hs_path_of(HS_OWN_PREFIX "%s", saved->prefix).text,
                            (hs_tensor_entry){saved->name, .count = saved->count}, saved->data));
    dict->bytes = hs_safetensors_assign_offsets(dict->tensors, dict->count);
    return HEARSAY_OK;
}

void hs_state_dict_close(hs_state_dict *dict)
{
    for (size_t i = 0; i < dict->count; i++)
        if (dict->kinds[i] == HS_IS_INTERNAL)
            free((char *)dict->tensors[i].name);
    free(dict->tensors);
    free(dict->locations);
    free(dict->kinds);
}

/* ---- Copying ---- */

static hearsay_status copy_out(const hs_tensor_entry *entry, hs_tensor_location location, char *to)
{
    size_t bytes = hs_safetensors_bytes(entry);
    bool copies_apart = location.device->copy_engine || entry->type == HEARSAY_BYTES;
    if (copies_apart)
        HS_TRY(location.device->copy(location.device, to, location.memory, bytes));
    if (entry->type == HEARSAY_BYTES || hs_cpu_is_finite(copies_apart ? to : location.memory, bytes,
                                                         entry->type, copies_apart ? NULL : to))
        return HEARSAY_OK;
    return hs_nonfinite_fail_in(entry->name, to, entry->count, entry->type);
}

hearsay_status hs_state_dict_snapshot(const hs_state_dict *dict, char *snapshot)
{
    HS_TRY(hs_arena_await_program(dict->arena));
    for (size_t i = 0; i < dict->count; i++)
        HS_TRY(copy_out(&dict->tensors[i], dict->locations[i], snapshot + dict->tensors[i].offset));
    return HEARSAY_OK;
}

static hearsay_status fail_for_extra_tensor(const hs_state_dict *dict, const hs_shard *shard)
{
    const hs_safetensors_header *h = &shard->header;
    bool *is_known;
    HS_TRY(HS_ALLOCATE(is_known, h->tensor_count, "the table of tensors"));
    for (size_t i = 0; i < dict->count; i++)
        is_known[hs_safetensors_find_tensor(h, dict->tensors[i].name) - h->tensors] = true;
    size_t extra = 0;
    while (is_known[extra])
        extra++;
    free(is_known);
    return hs_fail(HEARSAY_ERROR_MISMATCH, "it has a tensor '%s', and this program has not",
                   h->tensors[extra].name);
}

hearsay_status hs_state_dict_check(const hs_state_dict *dict, const hs_shard *shard)
{
    const hs_tensor_entry *previous = NULL;
    for (size_t i = 0; i < dict->count; i++) {
        const hs_tensor_entry *ours = &dict->tensors[i],
                              *saved = hs_safetensors_find_tensor(&shard->header, ours->name);
        if (!saved)
            return hs_fail(HEARSAY_ERROR_MISMATCH, "it has no tensor '%s'", ours->name);
        if (strcmp(hs_safetensors_dtype_and_shape(saved).text,
                   hs_safetensors_dtype_and_shape(ours).text) != 0)
            return hs_fail(HEARSAY_ERROR_MISMATCH,
                           "its tensor '%s' is %s, and this program's is %s", ours->name,
                           hs_safetensors_dtype_and_shape(saved).text,
                           hs_safetensors_dtype_and_shape(ours).text);
        /* The algorithm's vectors follow the order of the model. */
        bool is_ordered = dict->kinds[i] != HS_IS_USER_STATE;
        if (shard->kinds[saved - shard->header.tensors] != dict->kinds[i] ||
            (is_ordered && previous && saved < previous))
            return hs_fail(HEARSAY_ERROR_MISMATCH,
                           "its tensor '%s' is of another kind, or was added in another order",
                           ours->name);
        previous = is_ordered ? saved : previous;
    }
    return shard->header.tensor_count > dict->count ? fail_for_extra_tensor(dict, shard)
                                                    : HEARSAY_OK;
}

hearsay_status hs_state_dict_load(const hs_state_dict *dict, const hs_shard *shard, char *snapshot)
{
    for (const hs_tensor_entry *entry = dict->tensors; entry < dict->tensors + dict->count; entry++)
        HS_TRY(hs_shard_read(shard, hs_safetensors_find_tensor(&shard->header, entry->name), 0,
                             hs_safetensors_bytes(entry), snapshot + entry->offset));
    HS_TRY(hs_arena_await_program(dict->arena));
    for (size_t i = 0; i < dict->count; i++) {
        hs_tensor_location location = dict->locations[i];
        HS_TRY(location.device->copy(location.device, location.memory,
                                     snapshot + dict->tensors[i].offset,
                                     hs_safetensors_bytes(&dict->tensors[i])));
    }
    return HEARSAY_OK;
}
