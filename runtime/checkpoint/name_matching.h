/* Finds the program's tensors in a file that names them a little differently.
 *
 * A model is often saved from inside a wrapper and loaded without it, or the other way round: GPT-2
 * has `h.0.ln_1.weight` in one published file and `transformer.h.0.ln_1.weight` in another. So the
 * names on one side may have a prefix, which is the same for all. It is the prefix that pairs the
 * most names, and it is used only if it pairs more names than are equal without it.
 */
#pragma once

#include "runtime/checkpoint/safetensors.h"
#include "runtime/model/model.h"

typedef struct {
    const char *name;
    const hs_tensor_entry *found; /* or NULL */
} hs_name_match;

typedef struct {
    char text[HS_MAX_NAME + 1]; /* with its final dot; empty if no prefix is used */
    bool is_in_file;            /* or else in the program's names */
} hs_name_prefix;

/* Sets each `found`. It fails, with a clause about the file, if two prefixes are equally good. */
hearsay_status hs_name_matching_run(hs_name_match *, size_t n, const hs_safetensors_header *,
                                    hs_name_prefix *);
