/* The safetensors format: the header's length in 8 bytes, a JSON header, and the tensors' bytes. */
#pragma once

#include "base/text.h"

/* A file that is not what was written. It never reaches the program. */
#define HS_DAMAGED ((hearsay_status)-102)

/* The format's own limit. */
enum { HS_LONGEST_HEADER = 100000000 };

typedef struct {
    const char *name;
    hearsay_type type;
    size_t count;
    size_t shape[HEARSAY_MAX_DIMENSIONS]; /* as in a hearsay_tensor */
    size_t offset;                        /* within the data */
} hs_tensor_entry;

size_t hs_safetensors_bytes(const hs_tensor_entry *);

/* Such as "F32 [256,784]". */
typedef struct {
    char text[160];
} hs_dtype_and_shape;
hs_dtype_and_shape hs_safetensors_dtype_and_shape(const hs_tensor_entry *);

/* Sets the offsets, widest types first so that all are aligned. Returns the bytes of the data. */
size_t hs_safetensors_assign_offsets(hs_tensor_entry *, size_t n);

/* A header is its opening, facts for its metadata, and its closing, which pads it. */
void hs_safetensors_begin_header(hs_text *, const char *format);
void hs_safetensors_add_metadata(hs_text *, const char *key, const char *format, ...) HS_PRINTF(3);
void hs_safetensors_end_header(hs_text *, const hs_tensor_entry *, size_t n);

/* Makes the file durable, under a name of its own until it is whole. A false leaves errno. */
bool hs_safetensors_write(int folder, const char *name, const hs_text *header, const void *data,
                          size_t bytes);

typedef struct {
    const char *key, *value;
} hs_metadata;

/* Its strings lie in the text that it was read from. */
typedef struct {
    hs_tensor_entry *tensors; /* in the header's order */
    hs_metadata *metadata;
    size_t tensor_count, metadata_count;
    const hs_tensor_entry **by_name;
} hs_safetensors_header;

/* Reads the text in place. Call hs_safetensors_free_header whatever the result. */
hearsay_status hs_safetensors_parse_header(hs_safetensors_header *, char *text, size_t data_bytes);
void hs_safetensors_free_header(hs_safetensors_header *);

/* NULL if there is none. */
const hs_tensor_entry *hs_safetensors_find_tensor(const hs_safetensors_header *, const char *name);
const char *hs_safetensors_find_metadata(const hs_safetensors_header *, const char *key);
