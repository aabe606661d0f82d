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
} hs_item;

size_t hs_item_bytes(const hs_item *);

/* Such as "F32 [256,784]". */
typedef struct {
    char text[160];
} hs_form;
hs_form hs_form_of(const hs_item *);

/* Sets the offsets, widest types first so that all are aligned. Returns the bytes of the data. */
size_t hs_place_items(hs_item *, size_t n);

/* A header is its opening, facts for its metadata, and its closing, which pads it. */
void hs_open_header(hs_text *, const char *format);
void hs_add_fact(hs_text *, const char *key, const char *format, ...) HS_PRINTF(3);
void hs_close_header(hs_text *, const hs_item *, size_t n);

/* Makes the file durable, under a name of its own until it is whole. A false leaves errno. */
bool hs_write_safetensors(int folder, const char *name, const hs_text *header, const void *data,
                          size_t bytes);

typedef struct {
    const char *key, *value;
} hs_fact;

/* Its strings lie in the text that it was read from. */
typedef struct {
    hs_item *items; /* in the header's order */
    hs_fact *facts;
    size_t item_count, fact_count;
    const hs_item **by_name;
} hs_header;

/* Reads the text in place. Call hs_header_free whatever the result. */
hearsay_status hs_parse_header(hs_header *, char *text, size_t data_bytes);
void hs_header_free(hs_header *);

/* NULL if there is none. */
const hs_item *hs_find_item(const hs_header *, const char *name);
const char *hs_find_fact(const hs_header *, const char *key);
