/* Internal to the compressors: the table of what each method does to one part of a vector.
 * compressor.c loops over the parts, and builtin.c defines each method's message format. */
#pragma once

#include "algorithms/compressors/compressor.h"
#include "base/difference.h"

/* One part of a message. `count` is the number of entries that it stands for. `sent` points at the
 * bytes that are sent, and `local` at those that each rank derives from them. */
typedef struct {
    size_t count;
    char *sent, *local;
    size_t index;
} hs_message_part;

typedef struct {
    size_t (*bytes)(const hs_compressor *, size_t count);
    size_t (*scratch)(const hs_compressor *, size_t count); /* NULL if it needs none */
    void (*compress)(const hs_compressor *, hs_difference, hs_message_part);
    void (*add)(const hs_compressor *, float *out, float weight, hs_message_part);
    hs_float_layout (*floats)(const hs_compressor *, size_t count);
    void (*clear)(const hs_compressor *, float *out, hs_message_part); /* may be NULL */
    /* These two are NULL for a method that has no local bytes, or nothing to validate. */
    size_t (*local_bytes)(const hs_compressor *, size_t count);
    void (*receive)(const hs_compressor *, hs_message_part, uint32_t *damaged);
    /* After `compress`, drops some of its entries and returns how many are left. May be NULL. */
    size_t (*prune)(const hs_compressor *, hs_difference, hs_message_part);
} hs_method_table;

/* Indexed by hs_method. */
extern const hs_method_table hs_methods[];

/* The number of entries in a sparse method's message. For a threshold method that is its cap. */
size_t hs_compressor_k(const hs_compressor *, size_t count);

/* Stores the difference. */
void hs_compressor_subtract(const hs_compressor *, float *out, hs_difference);
