/* What an algorithm's callback is handed: a range of a round, and the operations on it. */
#pragma once

#include "algorithms/compressors/compressor.h"
#include "algorithms/graphs/graph.h"

typedef struct {
    hearsay_round round; /* first, so that an operation finds the rest */
    hs_device *device;
    const char **misuse; /* where an operation notes that it was called wrongly */

    /* In a merge on a graph. What is received may be overwritten. */
    const hs_links *links;
    void *const *received;

    /* This rank's side of that: a vector; or else a message, of packets or of the compressor. */
    const float *own;
    void *message;
    hs_quantization quantization;
    const hs_compressor *compressor;

    bool has_message; /* the compressor's is this round's */
    bool is_summed;   /* received[0] has become Wv − v */
} hs_view;

/* With its operations, and nothing else. */
hs_view hs_view_on(hs_device *, const char **misuse);
