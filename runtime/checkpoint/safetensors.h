/* Writing and parsing the safetensors format, in which checkpoints and exported models are stored.
 * A file is the header's length in 8 bytes, a JSON header, and the tensors' bytes. */
#pragma once

#include "base/text.h"
#include "runtime/model/tensor.h"

/* An internal status: a file is not as it was written. It is never returned to the program. */
#define HS_DAMAGED ((hearsay_status)-102)

/* The format's own limit. */
enum { HS_MAX_HEADER_BYTES = 100000000 };

typedef struct {
    const char *name;
    hearsay_type type;
    size_t count;
    size_t shape[HEARSAY_MAX_DIMENSIONS]; /* as in a hearsay_tensor */
    size_t offset;                        /* within the data */
    bool is_scalar;                       /* its shape is [] */
    /* NULL, or a dtype that Hearsay lacks, such as "F8_E4M3". The entry then describes bytes. */
    const char *unknown_dtype;
} hs_tensor_entry;

/* The entry under which a program's tensor is stored. */
hs_tensor_entry hs_safetensors_entry_of(const hearsay_tensor *);

size_t hs_safetensors_bytes(const hs_tensor_entry *);

/* Such as "F32 [256,784]". */
typedef struct {
    char text[160];
} hs_dtype_and_shape;
hs_dtype_and_shape hs_safetensors_dtype_and_shape(const hs_tensor_entry *);

/* Returns HEARSAY_ERROR_MISMATCH unless the two have the same type and shape. The message speaks of
 * the file as "it". */
hearsay_status hs_safetensors_compare(const hs_tensor_entry *saved, const hs_tensor_entry *ours);

/* Sets the offsets, widest types first so that all are aligned. Returns the bytes of the data. */
size_t hs_safetensors_assign_offsets(hs_tensor_entry *, size_t n);

/* To write a header, begin it, add its metadata, and end it. Ending lists the tensors and pads the
 * text to 8 bytes. */
void hs_safetensors_begin_header(hs_text *, const char *format);
void hs_safetensors_add_metadata(hs_text *, const char *key, const char *format, ...) HS_PRINTF(3);
void hs_safetensors_end_header(hs_text *, const hs_tensor_entry *, size_t n);

/* Writes and syncs the file under a temporary name, and then renames it. On failure it returns
 * false and sets errno. */
bool hs_safetensors_write(int folder, const char *name, const hs_text *header, const void *data,
                          size_t bytes);

typedef struct {
    const char *key, *value;
} hs_metadata;

/* A parsed header. Its strings belong to `json`. */
typedef struct {
    hs_tensor_entry *tensors; /* in the header's order */
    hs_metadata *metadata;
    size_t tensor_count, metadata_count;
    const hs_tensor_entry **by_name;
    struct json_t *json;
} hs_safetensors_header;

/* Parses any header that the format allows, and returns HS_DAMAGED for anything else. A tensor's
 * dimensions beyond HEARSAY_MAX_DIMENSIONS are merged into the last. Call
 * hs_safetensors_free_header whatever the result. */
hearsay_status hs_safetensors_parse_header(hs_safetensors_header *, const char *text, size_t length,
                                           size_t data_bytes);
void hs_safetensors_free_header(hs_safetensors_header *);

/* Both return NULL if the name is absent. */
const hs_tensor_entry *hs_safetensors_find_tensor(const hs_safetensors_header *, const char *name);
const char *hs_safetensors_find_metadata(const hs_safetensors_header *, const char *key);
