#include "runtime/checkpoint/safetensors.h"

#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "runtime/model/model.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are stored as they lie");

static const char *const TYPES[] = {[HEARSAY_FLOAT32] = "F32",
                                    [HEARSAY_FLOAT16] = "F16",
                                    [HEARSAY_BFLOAT16] = "BF16",
                                    [HEARSAY_BYTES] = "U8"};

size_t hs_safetensors_bytes(const hs_tensor_entry *entry)
{
    return entry->count * hs_element_bytes(entry->type);
}

hs_dtype_and_shape hs_safetensors_dtype_and_shape(const hs_tensor_entry *entry)
{
    hs_dtype_and_shape described;
    bool is_shaped = entry->count > 0 && entry->shape[0] > 0;
    int length = hs_format(described.text, sizeof described.text, "%s [%zu", TYPES[entry->type],
                           is_shaped ? entry->shape[0] : entry->count);
    for (int i = 1; is_shaped && i < HEARSAY_MAX_DIMENSIONS && entry->shape[i]; i++)
        length += hs_format(described.text + length, sizeof described.text - (size_t)length, ",%zu",
                            entry->shape[i]);
    hs_format(described.text + length, 2, "]");
    return described;
}

/* ---- Writing ---- */

size_t hs_safetensors_assign_offsets(hs_tensor_entry *tensors, size_t n)
{
    size_t bytes = 0;
    for (size_t width = sizeof(float); width > 0; width /= 2) {
        for (hs_tensor_entry *entry = tensors; entry < tensors + n; entry++) {
            if (hs_element_bytes(entry->type) == width) {
                entry->offset = bytes;
                bytes += hs_safetensors_bytes(entry);
            }
        }
    }
    return bytes;
}

void hs_safetensors_begin_header(hs_text *out, const char *format)
{
    hs_append(out, "{\"__metadata__\":{\"format\":\"%s\"", format);
}

void hs_safetensors_add_metadata(hs_text *out, const char *key, const char *format, ...)
{
    hs_append(out, ",\"%s\":\"", key);
    va_list arguments;
    va_start(arguments, format);
    hs_vappend(out, format, arguments);
    va_end(arguments);
    hs_append(out, "\"");
}

void hs_safetensors_end_header(hs_text *out, const hs_tensor_entry *tensors, size_t n)
{
    hs_append(out, "}");
    for (const hs_tensor_entry *entry = tensors; entry < tensors + n; entry++) {
        hs_dtype_and_shape described = hs_safetensors_dtype_and_shape(entry);
        hs_append(out, ",");
        hs_append_json(out, entry->name);
        hs_append(out, ":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%zu,%zu]}",
                  TYPES[entry->type], strchr(described.text, '['), entry->offset,
                  entry->offset + hs_safetensors_bytes(entry));
    }
    hs_append(out, "}%*s", (int)(-(out->length + 1) % 8), "");
}

bool hs_safetensors_write(int folder, const char *name, const hs_text *header, const void *data,
                          size_t bytes)
{
    errno = header->failed ? ENOMEM : EFBIG;
    if (header->failed || header->length > HS_MAX_HEADER_BYTES)
        return false;
    hs_path draft = hs_path_of("%s.draft", name);
    int file = openat(folder, draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (file < 0)
        return false;
    uint64_t length = header->length;
    bool written = hs_write_fully(file, &length, sizeof length) &&
                   hs_write_fully(file, header->data, length) &&
                   hs_write_fully(file, data, bytes) && fsync(file) == 0;
    int reason = errno;
    if (close(file) == 0 && written && renameat(folder, draft.text, folder, name) == 0)
        return true;
    reason = written ? errno : reason;
    unlinkat(folder, draft.text, 0);
    errno = reason;
    return false;
}

/* ---- Reading ---- */

static bool read_metadata(hs_safetensors_header *h, char **at)
{
    enum { MAX_PAIRS = 1000 };
    if (!hs_json_take(at, '{'))
        return false;
    do {
        hs_metadata pair = {hs_json_key(at)};
        pair.value = pair.key ? hs_json_string(at) : NULL;
        if (!pair.value || h->metadata_count == MAX_PAIRS ||
            hs_grow(&h->metadata, h->metadata_count, sizeof pair, "a header") < 0)
            return false;
        h->metadata[h->metadata_count++] = pair;
    } while (hs_json_take(at, ','));
    return hs_json_take(at, '}');
}

static bool read_type(hs_tensor_entry *entry, char **at)
{
    const char *word = hs_json_string(at);
    for (size_t type = 0; word && type < HS_COUNT(TYPES); type++) {
        entry->type = (hearsay_type)type;
        if (strcmp(word, TYPES[type]) == 0)
            return true;
    }
    return false;
}

static bool is_next(char **at, char separator, const char *key)
{
    const char *found = hs_json_take(at, separator) ? hs_json_key(at) : NULL;
    return found && strcmp(found, key) == 0;
}

/* The keys must be in the order in which both Hearsay and the format's own library write them. */
static bool read_tensor(hs_tensor_entry *entry, char **at, size_t data_bytes)
{
    size_t offsets[2];
    if (!is_next(at, '{', "dtype") || !read_type(entry, at) || !is_next(at, ',', "shape"))
        return false;
    int dimensions = hs_json_numbers(at, entry->shape, HEARSAY_MAX_DIMENSIONS);
    if (dimensions < 1 || !is_next(at, ',', "data_offsets") || hs_json_numbers(at, offsets, 2) != 2)
        return false;
    entry->count = 1;
    entry->offset = offsets[0];
    for (int i = 0; i < dimensions; i++)
        if (__builtin_mul_overflow(entry->count, entry->shape[i], &entry->count))
            return false;
    return entry->count <= data_bytes && offsets[0] <= offsets[1] && offsets[1] <= data_bytes &&
           offsets[1] - offsets[0] == hs_safetensors_bytes(entry) && hs_json_take(at, '}');
}

static bool read_entries(hs_safetensors_header *h, char **at, size_t data_bytes)
{
    if (!hs_json_take(at, '{'))
        return false;
    do {
        hs_tensor_entry entry = {hs_json_key(at)};
        if (!entry.name)
            return false;
        if (strcmp(entry.name, "__metadata__") == 0) {
            if (!read_metadata(h, at))
                return false;
            continue;
        }
        if (!read_tensor(&entry, at, data_bytes) ||
            hs_grow(&h->tensors, h->tensor_count, sizeof entry, "a header") < 0)
            return false;
        h->tensors[h->tensor_count++] = entry;
    } while (hs_json_take(at, ','));
    return hs_json_take(at, '}') && hs_json_take(at, '\0');
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(const hs_tensor_entry *const *)a)->name,
                  (*(const hs_tensor_entry *const *)b)->name);
}

hearsay_status hs_safetensors_parse_header(hs_safetensors_header *h, char *text, size_t data_bytes)
{
    *h = (hs_safetensors_header){0};
    char *at = text;
    if (!read_entries(h, &at, data_bytes))
        return hs_fail(
            HS_DAMAGED,
            "its header makes no sense, or tells of more than the file holds, at byte %td",
            at - text);
    HS_TRY(HS_ALLOCATE(h->by_name, h->tensor_count, "a checkpoint's header"));
    size_t left = data_bytes;
    bool fits = true;
    for (size_t i = 0; i < h->tensor_count; i++) {
        h->by_name[i] = &h->tensors[i];
        fits &= !__builtin_sub_overflow(left, hs_safetensors_bytes(&h->tensors[i]), &left);
    }
    qsort(h->by_name, h->tensor_count, sizeof(void *), by_name);
    for (size_t i = 1; i < h->tensor_count; i++)
        if (by_name(&h->by_name[i - 1], &h->by_name[i]) == 0)
            return hs_fail(HS_DAMAGED, "it has tensor '%.255s' twice", h->by_name[i]->name);
    return fits && left == 0 ? HEARSAY_OK
                             : hs_fail(HS_DAMAGED, "its length is not that of its tensors");
}

void hs_safetensors_free_header(hs_safetensors_header *h)
{
    free(h->tensors);
    free(h->metadata);
    free(h->by_name);
    *h = (hs_safetensors_header){0};
}

const hs_tensor_entry *hs_safetensors_find_tensor(const hs_safetensors_header *h, const char *name)
{
    const hs_tensor_entry *wanted = &(hs_tensor_entry){name};
    const hs_tensor_entry **found =
        bsearch(&wanted, h->by_name, h->tensor_count, sizeof(void *), by_name);
    return found ? *found : NULL;
}

const char *hs_safetensors_find_metadata(const hs_safetensors_header *h, const char *key)
{
    for (size_t i = 0; i < h->metadata_count; i++)
        if (strcmp(h->metadata[i].key, key) == 0)
            return h->metadata[i].value;
    return NULL;
}
