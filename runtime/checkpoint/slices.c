#include "runtime/checkpoint/slices.h"

#include "base/memory.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char SEPARATOR[] = " at ";

static int own_dimensions(const hs_slice *s)
{
    return s->own.count > 0 ? hs_shape_dimensions(s->own.shape) : 0;
}

static bool is_box(const hs_slice *s)
{
    return s->is_slice && own_dimensions(s) > 1;
}

/* Offsets that mean nothing are left at 0, so that equal slices print alike. */
hs_slice hs_slice_of(const hearsay_tensor *t)
{
    hs_tensor_entry own = hs_safetensors_entry_of(t);
    hs_slice s = {t->slice_of && hs_tensor_whole_count(t) > 0, own, own};
    if (!s.is_slice)
        return s;
    s.whole.count = hs_tensor_whole_count(t);
    memcpy(s.whole.shape, t->slice_of->shape, sizeof s.whole.shape);
    size_t offsets = is_box(&s) ? (size_t)own_dimensions(&s) : t->count > 0;
    memcpy(s.offset, t->slice_of->offset, offsets * sizeof *s.offset);
    return s;
}

/* ---- The record ---- */

hs_path hs_slice_key(const char *tensor)
{
    return hs_path_of(HS_SLICE_PREFIX "%s", tensor);
}

hs_slice_text hs_slice_print(const hs_slice *s)
{
    hs_slice_text out = {""};
    if (!s->is_slice)
        return out;
    char *at = out.text, *end = out.text + sizeof out.text;
    for (int i = 0; i < hs_shape_dimensions(s->whole.shape); i++)
        at += hs_format(at, (size_t)(end - at), "%s%zu", i ? "," : "", s->whole.shape[i]);
    for (int i = 0; i < (is_box(s) ? own_dimensions(s) : 1); i++)
        at += hs_format(at, (size_t)(end - at), "%s%zu", i ? "," : SEPARATOR, s->offset[i]);
    return out;
}

hearsay_status hs_slice_compare(const char *tensor, const char *saved, const char *ours)
{
    static const char WHOLE[] = "whole", SLICE[] = "the slice of ";
    if (strcmp(saved, ours) == 0)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_MISMATCH,
                   "its tensor '%s' is %s%.255s, and this program's is %s%s. To cut a model in "
                   "another way, export it and start from the export with checkpoint.init_from",
                   tensor, *saved ? SLICE : WHOLE, saved, *ours ? SLICE : WHOLE, ours);
}

/* Reads numbers with commas between them, and returns the rest of the text. */
static const char *parse_list(const char *text, size_t list[HEARSAY_MAX_DIMENSIONS])
{
    for (int i = 0; i < HEARSAY_MAX_DIMENSIONS && isdigit((unsigned char)*text); i++) {
        char *rest;
        list[i] = strtoull(text, &rest, 10);
        text = rest + (*rest == ',');
    }
    return text;
}

/* A record is sound if it describes a tensor that a program could add, and prints as it was. */
hearsay_status hs_slice_read(hs_slice *s, const hs_shard *shard, const hs_tensor_entry *entry)
{
    *s = (hs_slice){false, *entry, *entry};
    const char *text = hs_safetensors_find_metadata(&shard->header, hs_slice_key(entry->name).text);
    if (!text)
        return HEARSAY_OK;
    hearsay_whole whole = {0};
    const char *offsets = hs_shard_after_prefix(parse_list(text, whole.shape), SEPARATOR);
    parse_list(offsets ? offsets : "", whole.offset);
    hearsay_tensor t = {
        entry->name, &whole, NULL, entry->count, entry->type, HEARSAY_CONSTANT, .slice_of = &whole};
    if (own_dimensions(s) > 1)
        memcpy(t.shape, entry->shape, sizeof t.shape);
    if (hs_tensor_check(&t) == HEARSAY_OK)
        *s = hs_slice_of(&t);
    if (s->is_slice && strcmp(hs_slice_print(s).text, text) == 0)
        return HEARSAY_OK;
    return hs_fail(HS_DAMAGED, "%s: tensor '%.255s' cannot be a slice of '%.255s'",
                   shard->path.text, entry->name, text);
}

int hs_slice_places(const hs_shard *shard)
{
    int64_t size = 1;
    if (strcmp(hs_shard_metadata(shard, "topology.external"), "yes") == 0)
        hs_parse_whole(hs_shard_metadata(shard, "topology.replica_size"), &size);
    return size > 1 && size <= shard->ranks ? (int)size : 1;
}

/* ---- Runs ---- */

size_t hs_slice_run_length(const hs_slice *s)
{
    if (!is_box(s))
        return s->own.count;
    size_t length = 1;
    for (int i = own_dimensions(s); i-- > 0;) {
        length *= s->own.shape[i];
        if (s->own.shape[i] < s->whole.shape[i])
            break;
    }
    return length;
}

size_t hs_slice_index_in_whole(const hs_slice *s, size_t index)
{
    if (!is_box(s))
        return s->offset[0] + index;
    size_t in_whole = 0, stride = 1;
    for (int i = own_dimensions(s); i-- > 0; stride *= s->whole.shape[i]) {
        in_whole += (s->offset[i] + index % s->own.shape[i]) * stride;
        index /= s->own.shape[i];
    }
    return in_whole;
}
