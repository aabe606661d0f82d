/* The device table: every operation on model-sized vectors, for whichever memory they lie in.
 *
 * Pointers are to the device's memory unless a comment says otherwise. Kernels run in the order
 * of the calls and may return before they have run; `wait` reports the first that failed. Every
 * device gives the same bits, but for a NaN's payload: each operation fixes its order of rounding.
 * Only `multiply` does not.
 */
#pragma once

#include "base/matrices.h"
#include "base/quantize.h"
#include "base/randomk_qsgd.h"

#include <hearsay/algorithm.h>

/* A stretch of the user's memory, at any alignment, and its place in a flat float32 vector.
 * A table of segments is in order of `first`, covers the vector, and has no empty entries.
 * A segment whose `data` is NULL flattens to zeros, and unflattening passes it over. */
typedef struct {
    void *data;
    size_t first, count;
    hearsay_type type;
} hs_segment;

/* The segment that holds entry `index`, which is `from` or one after it; else the last. */
HS_INLINE const hs_segment *hs_find_segment(const hs_segment *from, const hs_segment *end,
                                            size_t index)
{
    if (index - from->first < from->count)
        return from;
    while (end - from > 1) {
        const hs_segment *middle = from + (end - from) / 2;
        if (middle->first <= index)
            from = middle;
        else
            end = middle;
    }
    return from;
}

enum { HS_MAX_MIXES = 8 };

/* Entries of a vector, in index order. Block b of HS_BLOCK indices holds entries starts[b] up to
 * starts[b + 1], so an index costs 16 bits however long the vector is. */
typedef struct {
    uint64_t *starts;
    float *values;
    uint16_t *offsets; /* within the block */
} hs_sparse;

enum { HS_BLOCK = 1 << 16 };

HS_INLINE size_t hs_blocks(size_t count)
{
    return (count + HS_BLOCK - 1) / HS_BLOCK;
}

/* The k offsets of a sparse vector, packed after Elias and Fano. Entry j, at index i, has i % 256
 * in low[j], and sets bit i / 256 + j of `high`. At a density of 1% that is 9.4 bits for each. */
typedef struct {
    uint32_t *high;
    uint8_t *low;
    size_t k, count;
} hs_packed;

HS_INLINE size_t hs_high_words(size_t k, size_t count)
{
    return (count / 256 + k + 31) / 32;
}

/* Entry i is −scale if bit i % 32 of bits[i / 32] is set, else +scale. Spare bits are 0. */
typedef struct {
    float *scale;
    uint32_t *bits;
} hs_signs;

/* The order of the sum in a norm. Within a run of HS_NORM_RUN entries, entry i is added to float
 * lane i % HS_NORM_LANES. Run j is then added to double lane j % HS_NORM_TOTALS. Each set of lanes
 * starts at 0 and is folded by halves: lane i += lane i + n/2, until one is left. */
enum { HS_NORM_RUN = 1024, HS_NORM_LANES = 32, HS_NORM_TOTALS = 256 };

HS_INLINE size_t hs_norm_scratch(size_t count)
{
    return (count + HS_NORM_RUN - 1) / HS_NORM_RUN * sizeof(double);
}

/* Adds an entry to the two sums of a tally. */
HS_INLINE void hs_moments_add(float value, float threshold, double *first, double *second)
{
    float size = hs_from_bits(hs_magnitude(value));
    bool is_unset = hs_magnitude(threshold) > 0x7f800000U, is_above = size > threshold;
    uint32_t mask = -(uint32_t)is_above; /* and no branch, so that a loop of these is vectorised */
    *first += is_unset ? value : hs_from_bits(hs_bits(1) & mask);
    *second += is_unset ? (double)value * value : hs_from_bits(hs_bits(size) & mask);
}

/* The vector x − base, which no kernel stores. */
typedef struct {
    const float *x, *base;
    size_t count;
} hs_difference;

/* packets = (x − base) + residual, and residual = hs_finite_or_zero(what that loses). Here base may
 * be NULL, and so may the residual. Packets are aligned to 4 bytes. */
typedef struct {
    hs_quantization quantization;
    void *blocks;
    hs_difference v;
    float *residual;
} hs_encoding;

/* out = p + b·(q − r), where q and r are packets. As in a mix, p and r may be NULL. */
typedef struct {
    hs_quantization quantization;
    float *out;
    const float *p;
    float b;
    const void *q, *r;
} hs_decoding;

typedef struct hs_device hs_device;

/* Tells when a copy over the bridge is complete. One thread at a time may use it. */
typedef struct hs_event hs_event;

/* Bytes that have crossed between the host's memory and a device's, by any call. */
typedef struct {
    uint64_t down, up;
} hs_bytes_copied;

/* What a device with memory of its own needs besides. Only `pin` and `unpin` may block. */
typedef struct {
    /* Later kernels wait for what the program's stream holds now; and the other way round. `lead`
     * reports a failure that is known by then. */
    void (*wait_stream)(hs_device *, void *stream);
    hearsay_status (*signal_stream)(hs_device *, void *stream);

    hearsay_status (*pin)(hs_device *, void *pages, size_t bytes);
    void (*unpin)(hs_device *, void *pages);

    hearsay_status (*open_event)(hs_device *, hs_event **);
    void (*close_event)(hs_device *, hs_event *);

    /* Copies to and from pinned pages. Each waits for the kernels called before it, and runs beside
     * later ones and beside copies the other way. A mark stands for the latest copy given it, and
     * for those before that in the same direction. */
    void (*download)(hs_device *, void *to, const void *from, size_t bytes, hs_event *);
    void (*upload)(hs_device *, void *to, const void *from, size_t bytes, hs_event *);
    /* Makes a mark stand for what the program's stream holds now. */
    void (*record_event)(hs_device *, void *stream, hs_event *);
    /* After a failure nothing is ever complete. */
    hearsay_status (*poll)(hs_device *, hs_event *, bool *complete);

    hs_bytes_copied (*bytes_copied)(hs_device *);
} hs_copy_engine;

struct hs_device {
    const char *name;
    const hs_copy_engine *copy_engine; /* NULL if its memory is the host's */

    /* Zeroed. On failure it sets the error, naming `what`, and returns NULL. */
    void *(*allocate)(hs_device *, size_t bytes, const char *what);
    void (*release)(hs_device *, void *memory);
    /* Either side may be the host's memory. Complete when it returns. */
    hearsay_status (*copy)(hs_device *, void *to, const void *from, size_t bytes);
    void (*clear)(hs_device *, void *memory, size_t bytes);
    /* For all kernels and copies. */
    hearsay_status (*wait)(hs_device *);

    /* `count` is the length of `flat`, which the `n` segments cover. */
    void (*flatten)(hs_device *, float *flat, size_t count, const hs_segment *, size_t n);
    void (*unflatten)(hs_device *, const float *flat, size_t count, const hs_segment *, size_t n);

    /* Applies n ≤ HS_MAX_MIXES mixes in order, in one pass over memory. The array is the host's,
     * and every q is set. */
    void (*mix)(hs_device *, const hearsay_mix *, int n, size_t count);

    void (*encode)(hs_device *, hs_encoding);
    void (*decode)(hs_device *, hs_decoding, size_t count);

    /* The k entries of greatest hs_magnitude, ties to the lower index; 1 ≤ k ≤ count. */
    size_t (*topk_scratch)(size_t count, size_t k);
    void (*topk)(hs_device *, hs_difference, size_t k, hs_sparse out, void *scratch);
    /* Unpacking needs the starts. It is safe on any bytes, but only a check can vouch for what it
     * gives. */
    void (*pack_offsets)(hs_device *, hs_packed out, hs_sparse);
    void (*unpack_offsets)(hs_device *, hs_sparse out, hs_packed);
    /* Sets *damaged to 1 unless there are k entries, whose indices rise and stay below `count`. */
    void (*check_sparse)(hs_device *, hs_sparse, size_t k, size_t count, uint32_t *damaged);
    /* out[i] += weight·value, for each entry. `count` is the length of `out`. */
    void (*add_sparse)(hs_device *, float *out, size_t count, float weight, hs_sparse);
    /* out[i] = 0, likewise. */
    void (*clear_sparse)(hs_device *, float *out, size_t count, hs_sparse);

    /* A bit for each entry below 0, and scale = (float)(‖v‖₁ / count); count ≥ 1. */
    size_t (*sign_scratch)(size_t count);
    void (*sign)(hs_device *, hs_difference, hs_signs out, void *scratch);
    /* out[i] += ±(weight·scale). */
    void (*add_signs)(hs_device *, float *out, size_t count, float weight, hs_signs);

    /* ‖v‖₂, where base may be NULL and the lanes are doubles. It takes hs_norm_scratch. */
    void (*norm)(hs_device *, hs_difference, float *norm, void *scratch);

    /* Two sums, each as in that norm and with as much scratch again. For a `threshold` of NaN they
     * are of v and of v². For one of 0 or more, of 1 and of |v| over the entries with |v| above it.
     */
    void (*moments)(hs_device *, hs_difference, float threshold, double sums[2], void *scratch);
    /* values[i] = 0, unless its magnitude is above the threshold or is NaN. */
    void (*drop_small)(hs_device *, float *values, size_t count, float threshold);

    /* See base/randomk_qsgd.h. Rounding reads the norm, which is in place by then. */
    void (*randomk)(hs_device *, hs_difference, uint64_t seed, hs_randomk out);
    void (*add_randomk)(hs_device *, float *out, float weight, hs_randomk);
    void (*qsgd)(hs_device *, hs_difference, uint64_t seed, hs_qsgd out);
    void (*add_qsgd)(hs_device *, float *out, size_t count, float weight, hs_qsgd);

    /* Loads the BLAS that `multiply` needs. It fails if there is none. */
    hearsay_status (*open_blas)(hs_device *);
    /* out = M·in, or Mᵀ·in. The two have one rank. */
    void (*multiply)(hs_device *, hs_factor out, hs_matrix, bool transposed, hs_factor in);
    /* Each of a table of n factors, whose ranks are at most their lengths. See base/matrices.h. */
    void (*orthonormalise)(hs_device *, const hs_factor *, size_t n, uint64_t seed);
    /* out = base + weight·PQᵀ, where base may be NULL. Entry (i, j) adds the terms
     * (weight·P[i, k])·Q[j, k] in order of k. */
    void (*add_outer)(hs_device *, float *out, const float *base, float weight, hs_factor p,
                      hs_factor q);
};
