/* What each method of compression does to one part of a vector. */
#pragma once

#include "algorithms/compressors/compressor.h"

/* One part of a message: its entries, what travels, and what is kept beside that. */
typedef struct {
    size_t count;
    char *sent, *local;
    size_t index;
} hs_message_part;

typedef struct {
    size_t (*bytes)(const hs_compressor *, size_t count);
    size_t (*scratch)(const hs_compressor *, size_t count);
    void (*compress)(const hs_compressor *, hs_difference, hs_message_part);
    void (*add)(const hs_compressor *, float *out, float weight, hs_message_part);
    hs_float_layout (*floats)(const hs_compressor *, size_t count);
    void (*clear)(const hs_compressor *, float *out, hs_message_part); /* may be NULL */
    /* For a method that may have indices. */
    size_t (*local_bytes)(const hs_compressor *, size_t count);
    void (*receive)(const hs_compressor *, hs_message_part, uint32_t *damaged);
    /* After `compress`, drops some of its entries and returns how many are left. May be NULL. */
    size_t (*prune)(const hs_compressor *, hs_difference, hs_message_part);
} hs_method_table;

/* By hs_method. */
extern const hs_method_table hs_methods[];

/* The k of a sparse method, or its cap. */
size_t hs_compressor_k(const hs_compressor *, size_t count);
