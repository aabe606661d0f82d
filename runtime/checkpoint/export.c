#include "runtime/checkpoint/export.h"

#include "base/memory.h"
#include "cpu/cpu.h"
#include "runtime/checkpoint/mean_model.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    const hs_shard *first;
    const char *checkpoint;
    hs_export *out;
    /* The export's tensors: those of the model in the first shard's order, and then the ties. */
    hs_tensor_entry *tensors;
    hs_tensor_entry **exported; /* for each tensor of the first shard: its entry there, or NULL */
} exporter;

static bool is_of_model(const hs_shard *shard, size_t entry)
{
    return hs_shard_is_averaged(shard, entry) || shard->kinds[entry] == HS_IS_CONSTANT ||
           shard->kinds[entry] == HS_IS_BUFFER;
}

static hs_tensor_entry *exported_as(const exporter *e, const char *name)
{
    const hs_safetensors_header *h = &e->first->header;
    const hs_tensor_entry *saved = hs_safetensors_find_tensor(h, name);
    return saved ? e->exported[saved - h->tensors] : NULL;
}

static hearsay_status list_tensors(exporter *e)
{
    const hs_safetensors_header *h = &e->first->header;
    size_t *count = &e->out->count;
    HS_TRY(HS_ALLOCATE(e->tensors, h->tensor_count + h->metadata_count, "the table of tensors"));
    HS_TRY(HS_ALLOCATE(e->exported, h->tensor_count, "the table of tensors"));
    for (size_t i = 0; i < h->tensor_count; i++) {
        if (is_of_model(e->first, i)) {
            e->exported[i] = &e->tensors[(*count)++];
            *e->exported[i] = h->tensors[i];
        }
    }
    for (const hs_metadata *m = h->metadata; m < h->metadata + h->metadata_count; m++) {
        const char *tie = hs_shard_after_prefix(m->key, HS_TIE_PREFIX);
        if (!tie)
            continue;
        const hs_tensor_entry *target = exported_as(e, m->value);
        if (!target || exported_as(e, tie) || strcmp(tie, "__metadata__") == 0)
            return hs_fail(HS_DAMAGED, "%s: its tie '%.255s' makes no sense", e->first->path.text,
                           tie);
        e->tensors[*count] = *target;
        e->tensors[(*count)++].name = tie;
    }
    return HEARSAY_OK;
}

static hearsay_status fill_means(const exporter *e)
{
    float *means;
    hearsay_status status = hs_mean_model_read(e->first, e->checkpoint, &means);
    const float *mean = means;
    for (size_t i = 0; status == HEARSAY_OK && i < e->first->header.tensor_count; i++) {
        const hs_tensor_entry *entry = e->exported[i];
        if (hs_shard_is_averaged(e->first, i) && entry->count > 0) {
            hs_cpu_narrow(e->out->data + entry->offset, mean, entry->count, entry->type);
            mean += entry->count;
        }
    }
    free(means);
    return status;
}

/* Copies the tensors of one kind as they are in this shard. */
static hearsay_status fill_kind(const exporter *e, const hs_shard *shard, char kind)
{
    for (size_t i = 0; i < e->first->header.tensor_count; i++) {
        const hs_tensor_entry *entry = e->exported[i];
        if (e->first->kinds[i] != kind)
            continue;
        const hs_tensor_entry *saved = hs_safetensors_find_tensor(&shard->header, entry->name);
        if (!saved || hs_safetensors_compare(saved, entry) < 0)
            return hs_fail(HS_DAMAGED, "%s: tensor '%s' is missing, or unlike rank 0's",
                           shard->path.text, entry->name);
        HS_TRY(hs_shard_read(shard, saved, 0, hs_safetensors_bytes(saved),
                             e->out->data + entry->offset));
    }
    return HEARSAY_OK;
}

/* As at hearsay_finish, buffers are those of the lowest of the ranks that took the most steps. */
static hearsay_status fill_buffers(const exporter *e)
{
    hearsay_status status = HEARSAY_OK;
    int64_t most = -1;
    for (int rank = 0; rank < e->first->ranks && most < e->first->step && status >= 0; rank++) {
        hs_shard shard;
        status = hs_shard_open(&shard, e->checkpoint, rank);
        if (status == HEARSAY_OK && shard.steps_done > most) {
            most = shard.steps_done;
            status = fill_kind(e, &shard, HS_IS_BUFFER);
        }
        hs_shard_close(&shard);
    }
    return status;
}

/* The format cannot give two names the same bytes. The ties are the last tensors in the list. */
static void fill_ties(const exporter *e)
{
    const hs_safetensors_header *h = &e->first->header;
    const hs_tensor_entry *tie = e->tensors + e->out->count;
    for (size_t i = h->metadata_count; i-- > 0;) {
        if (!hs_shard_after_prefix(h->metadata[i].key, HS_TIE_PREFIX))
            continue;
        const hs_tensor_entry *target = exported_as(e, h->metadata[i].value);
        if (target)
            memcpy(e->out->data + (--tie)->offset, e->out->data + target->offset,
                   hs_safetensors_bytes(target));
    }
}

static hearsay_status build(exporter *e)
{
    hs_export *out = e->out;
    HS_TRY(list_tensors(e));
    out->bytes = hs_safetensors_assign_offsets(e->tensors, out->count);
    HS_TRY(HS_ALLOCATE(out->data, out->bytes, "the model"));
    HS_TRY(fill_means(e));
    HS_TRY(fill_kind(e, e->first, HS_IS_CONSTANT));
    HS_TRY(fill_buffers(e));
    fill_ties(e);
    /* The format is the layout, by the name that loaders look for. */
    hs_safetensors_begin_header(&out->header, "pt");
    hs_safetensors_add_metadata(&out->header, "step", "%" PRId64, e->first->step);
    hs_safetensors_add_metadata(&out->header, "ranks", "%" PRId64, e->first->ranks);
    hs_safetensors_end_header(&out->header, e->tensors, out->count);
    return hs_text_status(&out->header);
}

hearsay_status hs_export_build(hs_export *out, const hs_shard *first, const char *checkpoint)
{
    exporter e = {first, checkpoint, out};
    hearsay_status status = build(&e);
    free(e.tensors);
    free(e.exported);
    return status;
}

void hs_export_free(hs_export *out)
{
    hs_text_free(&out->header);
    free(out->data);
}
