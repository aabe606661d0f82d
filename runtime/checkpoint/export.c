#include "runtime/checkpoint/export.h"

#include "base/memory.h"
#include "cpu/cpu.h"
#include "runtime/checkpoint/mean_model.h"
#include "runtime/checkpoint/slices.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    const hs_shard *first;
    const char *checkpoint;
    hs_export *out;
    /* The export's tensors: those of the model in the first shard's order, and then the ties. */
    hs_tensor_entry *tensors;
    hs_tensor_entry **exported; /* for each tensor of the first shard: its entry there, or NULL */
    int places;                 /* in a replica, if the program runs it */
    bool has_slices;
    size_t *covered; /* for each of the export's tensors: the elements that the shards give it */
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
            hs_slice slice;
            HS_TRY(hs_slice_read(&slice, e->first, &h->tensors[i]));
            e->has_slices |= slice.is_slice;
            e->exported[i] = &e->tensors[(*count)++];
            *e->exported[i] = slice.whole;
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

/* ---- Filling ----
 * Each place in an external replica gives its slices, and the first place also gives the tensors
 * that are whole. `lowest` is the lowest shard with that place. Other runs have one place.
 */

/* `*whole` is the export's entry for a tensor of the shard, or NULL if this place does not give it.
 */
static hearsay_status locate(const exporter *e, const hs_shard *shard, const hs_tensor_entry *saved,
                             hs_slice *slice, const hs_tensor_entry **whole)
{
    *whole = NULL;
    HS_TRY(hs_slice_read(slice, shard, saved));
    if (!slice->is_slice && shard->rank % e->places > 0)
        return HEARSAY_OK;
    *whole = exported_as(e, saved->name);
    if (*whole && hs_safetensors_compare(&slice->whole, *whole) == HEARSAY_OK)
        return HEARSAY_OK;
    return hs_fail(HS_DAMAGED, "%s: tensor '%s' is unlike rank 0's", shard->path.text, saved->name);
}

/* Where the run that begins at the slice's element `index` belongs. */
static char *run_in(const exporter *e, const hs_tensor_entry *whole, const hs_slice *slice,
                    size_t index)
{
    return e->out->data + whole->offset +
           hs_slice_index_in_whole(slice, index) * hs_element_bytes(whole->type);
}

static hearsay_status put_means(const exporter *e, const hs_shard *lowest, const float *mean)
{
    for (size_t i = 0; i < lowest->header.tensor_count; i++) {
        if (!hs_shard_is_averaged(lowest, i))
            continue;
        hs_slice slice;
        const hs_tensor_entry *whole, *saved = &lowest->header.tensors[i];
        HS_TRY(locate(e, lowest, saved, &slice, &whole));
        for (size_t at = 0, run = hs_slice_run_length(&slice); whole && at < saved->count;
             at += run)
            hs_cpu_narrow(run_in(e, whole, &slice, at), mean + at, run, whole->type);
        mean += saved->count;
    }
    return HEARSAY_OK;
}

static hearsay_status fill_means(const exporter *e, const hs_shard *lowest)
{
    float *means;
    hearsay_status status = hs_mean_model_read(lowest, e->checkpoint, &means);
    if (status == HEARSAY_OK)
        status = put_means(e, lowest, means);
    free(means);
    return status;
}

/* Copies the tensors of one kind that `lowest` has, as they are in this shard. */
static hearsay_status fill_kind(const exporter *e, const hs_shard *lowest, const hs_shard *shard,
                                char kind)
{
    for (size_t i = 0; i < lowest->header.tensor_count; i++) {
        const char *name = lowest->header.tensors[i].name;
        if (lowest->kinds[i] != kind)
            continue;
        const hs_tensor_entry *whole, *saved = hs_safetensors_find_tensor(&shard->header, name);
        if (!saved)
            return hs_fail(HS_DAMAGED, "%s: tensor '%s' is missing", shard->path.text, name);
        hs_slice slice;
        HS_TRY(locate(e, shard, saved, &slice, &whole));
        size_t width = hs_element_bytes(saved->type), run = hs_slice_run_length(&slice);
        for (size_t at = 0; whole && at < saved->count; at += run)
            HS_TRY(
                hs_shard_read(shard, saved, at * width, run * width, run_in(e, whole, &slice, at)));
    }
    return HEARSAY_OK;
}

/* As at hearsay_finish, buffers are those of the lowest of the ranks that took the most steps. */
static hearsay_status fill_buffers(const exporter *e, const hs_shard *lowest)
{
    hearsay_status status = HEARSAY_OK;
    int64_t most = -1;
    for (int rank = (int)lowest->rank; rank < lowest->ranks && most < lowest->step && status >= 0;
         rank += e->places) {
        hs_shard shard;
        status = hs_shard_open(&shard, e->checkpoint, rank);
        if (status == HEARSAY_OK && shard.steps_done > most) {
            most = shard.steps_done;
            status = fill_kind(e, lowest, &shard, HS_IS_BUFFER);
        }
        hs_shard_close(&shard);
    }
    return status;
}

static hearsay_status fill_place(const exporter *e, const hs_shard *lowest)
{
    HS_TRY(fill_means(e, lowest));
    HS_TRY(fill_kind(e, lowest, lowest, HS_IS_CONSTANT));
    return fill_buffers(e, lowest);
}

static hearsay_status count_place(const exporter *e, const hs_shard *lowest)
{
    for (size_t i = 0; i < lowest->header.tensor_count; i++) {
        hs_slice slice;
        const hs_tensor_entry *whole = NULL, *saved = &lowest->header.tensors[i];
        if (is_of_model(lowest, i))
            HS_TRY(locate(e, lowest, saved, &slice, &whole));
        if (whole)
            e->covered[whole - e->tensors] += saved->count;
    }
    return HEARSAY_OK;
}

/* The places go in falling order, so that the lowest of the ranks with the same slice has the last
 * word, as at hearsay_finish. */
static hearsay_status visit_places(const exporter *e,
                                   hearsay_status (*visit)(const exporter *, const hs_shard *))
{
    hearsay_status status = HEARSAY_OK;
    for (int place = e->has_slices ? e->places - 1 : 0; place > 0 && status >= 0; place--) {
        hs_shard lowest;
        status = hs_shard_open(&lowest, e->checkpoint, place);
        if (status == HEARSAY_OK)
            status = visit(e, &lowest);
        hs_shard_close(&lowest);
    }
    return status < 0 ? status : visit(e, e->first);
}

/* This also keeps a damaged shape from asking for more memory than the shards have data. */
static hearsay_status check_covered(exporter *e)
{
    HS_TRY(HS_ALLOCATE(e->covered, e->out->count, "the table of tensors"));
    HS_TRY(visit_places(e, count_place));
    for (size_t i = 0; i < e->first->header.tensor_count; i++) {
        const hs_tensor_entry *whole = e->exported[i];
        if (whole && e->covered[whole - e->tensors] < whole->count)
            return hs_fail(HS_DAMAGED, "%s: the slices of tensor '%s' leave a gap", e->checkpoint,
                           whole->name);
    }
    return HEARSAY_OK;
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
    HS_TRY(check_covered(e));
    out->bytes = hs_safetensors_assign_offsets(e->tensors, out->count);
    HS_TRY(HS_ALLOCATE(out->data, out->bytes, "the model"));
    HS_TRY(visit_places(e, fill_place));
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
    exporter e = {first, checkpoint, out, .places = hs_slice_places(first)};
    hearsay_status status = build(&e);
    free(e.tensors);
    free(e.exported);
    free(e.covered);
    return status;
}

void hs_export_free(hs_export *out)
{
    hs_text_free(&out->header);
    free(out->data);
}
