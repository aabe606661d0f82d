/* Internal to cpu/: the inner loops that have a version for each instruction set (scalar.c,
 * avx2.c), and the kernels of the device table, which are built on those loops. */
#pragma once

#include "base/device.h"
#include "cpu/thread_pool.h"

typedef struct {
    /* One mix, for entries [first, end). */
    void (*mix)(const hearsay_mix *, size_t first, size_t end);

    /* As hs_cpu_sum, for entries [first, end). */
    bool (*sum)(float *out, const float *const *parts, int n, float divisor, size_t first,
                size_t end);

    /* Stores the entries of [first, end) with hs_magnitude ≥ least, and returns how many. The
     * outputs need room for the whole range, which lies within one block of HS_BLOCK indices. */
    size_t (*filter)(hs_difference, size_t first, size_t end, uint32_t least, float *values,
                     uint16_t *offsets);

    /* Writes the sign bits of one run of a norm, and returns the run's sum. */
    float (*sign_run)(hs_difference, size_t first, size_t end, uint32_t *bits);

    void (*add_signs)(float *out, size_t count, float size, const uint32_t *bits);

    /* For entries [first, end), where `first` is the start of a quantized block. */
    void (*encode)(const hs_encoding *, size_t first, size_t end);
    void (*decode)(const hs_decoding *, size_t first, size_t end);

    /* Returns the OR of (w & mask) + carry over the 32-bit words w of these bytes, at any
     * alignment. The last word is padded with zeros. Unless `copy` is NULL, the bytes are also
     * copied there. */
    uint32_t (*or_carries)(const char *data, size_t bytes, uint32_t mask, uint32_t carry,
                           char *copy);
} hs_isa;

typedef struct {
    hs_device device;
    const hs_isa *isa;
    hs_thread_pool *pool; /* or NULL */
} hs_cpu;

extern const hs_isa hs_isa_scalar, hs_isa_avx2;

static inline const hs_cpu *hs_cpu_of(const hs_device *device)
{
    return (const hs_cpu *)device;
}

float hs_cpu_reduce_lanes(float lanes[HS_NORM_LANES]);

void hs_cpu_flatten(hs_device *, float *flat, size_t count, const hs_segment *, size_t n);
void hs_cpu_unflatten(hs_device *, const float *flat, size_t count, const hs_segment *, size_t n);
void hs_cpu_mix(hs_device *, const hearsay_mix *, int n, size_t count);
void hs_cpu_encode(hs_device *, hs_encoding);
void hs_cpu_decode(hs_device *, hs_decoding, size_t count);
size_t hs_cpu_topk_scratch(size_t count, size_t k);
void hs_cpu_topk(hs_device *, hs_difference, size_t k, hs_sparse out, void *scratch);
void hs_cpu_pack_offsets(hs_device *, hs_packed out, hs_sparse);
void hs_cpu_unpack_offsets(hs_device *, hs_sparse out, hs_packed);
void hs_cpu_check_sparse(hs_device *, hs_sparse, size_t k, size_t count, uint32_t *damaged);
void hs_cpu_add_sparse(hs_device *, float *out, size_t count, float weight, hs_sparse);
size_t hs_cpu_sign_scratch(size_t count);
void hs_cpu_sign(hs_device *, hs_difference, hs_signs out, void *scratch);
void hs_cpu_add_signs(hs_device *, float *out, size_t count, float weight, hs_signs);
void hs_cpu_clear_sparse(hs_device *, float *out, size_t count, hs_sparse);
void hs_cpu_norm(hs_device *, hs_difference, float *norm, void *scratch);
void hs_cpu_randomk(hs_device *, hs_difference, uint64_t seed, hs_randomk out);
void hs_cpu_add_randomk(hs_device *, float *out, float weight, hs_randomk);
void hs_cpu_qsgd(hs_device *, hs_difference, uint64_t seed, hs_qsgd out);
void hs_cpu_add_qsgd(hs_device *, float *out, size_t count, float weight, hs_qsgd);
void hs_cpu_moments(hs_device *, hs_difference, float threshold, double sums[2], void *scratch);
void hs_cpu_drop_small(hs_device *, float *values, size_t count, float threshold);
hearsay_status hs_cpu_open_blas(hs_device *);
void hs_cpu_multiply(hs_device *, hs_factor out, hs_matrix, bool transposed, hs_factor in);
void hs_cpu_orthonormalise(hs_device *, const hs_factor *, size_t n, uint64_t seed);
void hs_cpu_add_outer(hs_device *, float *out, const float *base, float weight, hs_factor p,
                      hs_factor q);
