/* compression.tensors: a method or a density for the tensors whose names match a pattern. */
#pragma once

#include "algorithms/compressors/compressor.h"
#include "base/text.h"

enum { HS_MOST_PATTERNS = 32, HS_LONGEST_PATTERNS = 1000 };

typedef struct {
    const char *glob;
    hs_tensor_compressor compressor_choice;
} hs_pattern_rule;

/* Starts zeroed. */
typedef struct {
    char globs[HS_LONGEST_PATTERNS + 1];
    hs_pattern_rule rules[HS_MOST_PATTERNS];
    int count;
} hs_patterns;

/* `text` is NULL, or such as "*.bias: none, fc*: topk 1%". What a rule leaves out is as in `usual`.
 * The error completes "it is …, but". */
hearsay_status hs_patterns_read(hs_patterns *, const char *text, const hs_compressor *usual);

/* The first that matches, or NULL. */
const hs_pattern_rule *hs_patterns_match(const hs_patterns *, const char *name);
