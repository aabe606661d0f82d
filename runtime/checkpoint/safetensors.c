#include "runtime/checkpoint/safetensors.h"

#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are stored as they lie");

static const char *const TYPES[] = {
    [HEARSAY_FLOAT32] = "F32", [HEARSAY_FLOAT16] = "F16", [HEARSAY_BFLOAT16] = "BF16",
    [HEARSAY_BYTES] = "U8",    [HEARSAY_FLOAT64] = "F64", [HEARSAY_INT32] = "I32",
    [HEARSAY_INT64] = "I64",   [HEARSAY_BOOL] = "BOOL",   [HEARSAY_INT8] = "I8",
    [HEARSAY_INT16] = "I16"};

static const char METADATA[] = "__metadata__";

hs_tensor_entry hs_safetensors_entry_of(const hearsay_tensor *t)
{
    hs_tensor_entry entry = {t->name, t->type, t->count, .is_scalar = t->flags & HEARSAY_SCALAR};
    memcpy(entry.shape, t->shape, (size_t)hs_shape_dimensions(t->shape) * sizeof *t->shape);
    return entry;
}

size_t hs_safetensors_bytes(const hs_tensor_entry *entry)
{
    return entry->count * hs_element_bytes(entry->type);
}

hs_dtype_and_shape hs_safetensors_dtype_and_shape(const hs_tensor_entry *entry)
{
    hs_dtype_and_shape described;
    bool is_shaped = entry->count > 0 && entry->shape[0] > 0;
    int dimensions = entry->is_scalar ? 0 : is_shaped ? hs_shape_dimensions(entry->shape) : 1;
    int length = hs_format(described.text, sizeof described.text, "%s [", TYPES[entry->type]);
    for (int i = 0; i < dimensions; i++)
        length += hs_format(described.text + length, sizeof described.text - (size_t)length,
                            "%s%zu", i ? "," : "", is_shaped ? entry->shape[i] : entry->count);
    hs_format(described.text + length, 2, "]");
    return described;
}

hearsay_status hs_safetensors_compare(const hs_tensor_entry *saved, const hs_tensor_entry *ours)
{
    hs_dtype_and_shape was = hs_safetensors_dtype_and_shape(saved),
                       is = hs_safetensors_dtype_and_shape(ours);
    if (strcmp(was.text, is.text) == 0)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_MISMATCH, "its tensor '%.255s' is %s, and this program's is %s",
                   saved->name, was.text, is.text);
}

/* ---- Writing ---- */

size_t hs_safetensors_assign_offsets(hs_tensor_entry *tensors, size_t n)
{
    size_t bytes = 0;
    for (size_t width = sizeof(double); width > 0; width /= 2) {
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
    hs_text value = {0};
    va_list arguments;
    va_start(arguments, format);
    hs_vappend(&value, format, arguments);
    va_end(arguments);
    hs_append(out, ",");
    hs_append_json(out, key);
    hs_append(out, ":");
    hs_append_json(out, hs_text_string(&value));
    out->failed |= value.failed;
    hs_text_free(&value);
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

/* The format allows only strings here. Some writers put in more, which is passed over. */
static hearsay_status read_metadata(hs_safetensors_header *h, json_t *pairs)
{
    HS_TRY(HS_ALLOCATE(h->metadata, json_object_size(pairs), "a header"));
    const char *key;
    json_t *value;
    json_object_foreach (pairs, key, value)
        if (json_is_string(value))
            h->metadata[h->metadata_count++] = (hs_metadata){key, json_string_value(value)};
    return HEARSAY_OK;
}

static bool read_size(const json_t *array, size_t index, size_t *size)
{
    const json_t *value = json_array_get(array, index);
    *size = (size_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool read_shape(hs_tensor_entry *entry, const json_t *shape)
{
    enum { LAST = HEARSAY_MAX_DIMENSIONS - 1 };
    entry->count = 1;
    entry->is_scalar = json_array_size(shape) == 0;
    for (size_t i = 0, length; i < json_array_size(shape); i++) {
        if (!read_size(shape, i, &length) ||
            __builtin_mul_overflow(entry->count, length, &entry->count))
            return false;
        entry->shape[hs_min(i, LAST)] = i > LAST ? entry->shape[LAST] * length : length;
    }
    return json_is_array(shape);
}

static bool read_tensor(hs_tensor_entry *entry, const json_t *fields)
{
    const char *dtype = json_string_value(json_object_get(fields, "dtype"));
    const json_t *offsets = json_object_get(fields, "data_offsets");
    size_t begin, end, type = 0;
    if (!dtype || json_array_size(offsets) != 2 || !read_size(offsets, 0, &begin) ||
        !read_size(offsets, 1, &end) || begin > end ||
        !read_shape(entry, json_object_get(fields, "shape")))
        return false;
    while (type < HS_COUNT(TYPES) && strcmp(dtype, TYPES[type]) != 0)
        type++;
    if (type < HS_COUNT(TYPES))
        entry->type = (hearsay_type)type;
    else
        *entry = (hs_tensor_entry){entry->name, HEARSAY_BYTES, end - begin, .unknown_dtype = dtype};
    entry->offset = begin;
    size_t width = hs_element_bytes(entry->type);
    return (end - begin) % width == 0 && (end - begin) / width == entry->count;
}

static hearsay_status read_tensors(hs_safetensors_header *h)
{
    HS_TRY(HS_ALLOCATE(h->tensors, json_object_size(h->json), "a header"));
    const char *name;
    json_t *fields;
    json_object_foreach (h->json, name, fields) {
        hs_tensor_entry entry = {name};
        if (strcmp(name, METADATA) == 0)
            continue;
        if (!read_tensor(&entry, fields))
            return hs_fail(HS_DAMAGED,
                           "its header gives '%.255s' no dtype, shape and offsets that agree",
                           name);
        h->tensors[h->tensor_count++] = entry;
    }
    return HEARSAY_OK;
}

/* Empty tensors come before the tensor that begins at the same offset. */
static int by_offset(const void *left, const void *right)
{
    const hs_tensor_entry *a = *(const hs_tensor_entry *const *)left,
                          *b = *(const hs_tensor_entry *const *)right;
    return a->offset != b->offset ? (a->offset > b->offset) - (a->offset < b->offset)
                                  : (a->count > b->count) - (a->count < b->count);
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(const hs_tensor_entry *const *)a)->name,
                  (*(const hs_tensor_entry *const *)b)->name);
}

/* The tensors must fill the data, with no gap and no overlap. This sorts the list. */
static hearsay_status check_offsets(const hs_tensor_entry **list, size_t n, size_t data_bytes)
{
    qsort(list, n, sizeof(void *), by_offset);
    size_t end = 0;
    for (size_t i = 0; i < n; end += hs_safetensors_bytes(list[i++]))
        if (list[i]->offset != end)
            return hs_fail(HS_DAMAGED, "its tensor '%.255s' does not begin where another ends",
                           list[i]->name);
    if (end == data_bytes)
        return HEARSAY_OK;
    return hs_fail(HS_DAMAGED, "it is %s: its tensors take %zu bytes, and it has %zu for them",
                   end > data_bytes ? "cut short" : "too long", end, data_bytes);
}

hearsay_status hs_safetensors_parse_header(hs_safetensors_header *h, const char *text,
                                           size_t length, size_t data_bytes)
{
    json_error_t error;
    *h = (hs_safetensors_header){.json =
                                     hs_json_parse(text, length, JSON_REJECT_DUPLICATES, &error)};
    /* Jansson gives no message for most of the allocations that fail. */
    if (!h->json && (!*error.text || json_error_code(&error) == json_error_out_of_memory))
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for a header of %zu bytes", length);
    if (!json_is_object(h->json))
        return hs_fail(HS_DAMAGED, "its header is not a JSON object (%s)",
                       h->json ? "it is an array" : error.text);
    HS_TRY(read_metadata(h, json_object_get(h->json, METADATA)));
    HS_TRY(read_tensors(h));
    HS_TRY(HS_ALLOCATE(h->by_name, h->tensor_count, "a header"));
    for (size_t i = 0; i < h->tensor_count; i++)
        h->by_name[i] = &h->tensors[i];
    HS_TRY(check_offsets(h->by_name, h->tensor_count, data_bytes));
    qsort(h->by_name, h->tensor_count, sizeof(void *), by_name);
    return HEARSAY_OK;
}

void hs_safetensors_free_header(hs_safetensors_header *h)
{
    free(h->tensors);
    free(h->metadata);
    free(h->by_name);
    json_decref(h->json);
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
    return json_string_value(json_object_get(json_object_get(h->json, METADATA), key));
}
