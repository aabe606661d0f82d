/* The boundary between gpu/'s C and its CUDA C++: the kernels of the device table, which the .cu
 * files define, and the C functions that a launch needs. */
#pragma once

#include "base/device.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the stream to launch on, or NULL after a failure. No kernel may run then, since it might
 * read addresses from scratch that an earlier kernel never wrote. Call hs_gpu_end_launch only if
 * the stream was not NULL. */
cudaStream_t hs_gpu_begin_launch(hs_device *);
void hs_gpu_end_launch(hs_device *, cudaError_t result, const char *call);

/* LAUNCH adds every kernel to this list when the library loads, so that hs_gpu_open can preload
 * them all. */
typedef struct hs_kernel {
    const void *function;
    const struct hs_kernel *next;
} hs_kernel;

extern const hs_kernel *hs_gpu_kernels;

void hs_gpu_flatten(hs_device *, float *flat, size_t count, const hs_segment *, size_t n);
void hs_gpu_unflatten(hs_device *, const float *flat, size_t count, const hs_segment *, size_t n);
void hs_gpu_mix(hs_device *, const hearsay_mix *, int n, size_t count);
void hs_gpu_encode(hs_device *, hs_encoding);
void hs_gpu_decode(hs_device *, hs_decoding, size_t count);
size_t hs_gpu_topk_scratch(size_t count, size_t k);
void hs_gpu_topk(hs_device *, hs_difference, size_t k, hs_sparse out, void *scratch);
void hs_gpu_pack_offsets(hs_device *, hs_packed out, hs_sparse);
void hs_gpu_unpack_offsets(hs_device *, hs_sparse out, hs_packed);
void hs_gpu_check_sparse(hs_device *, hs_sparse, size_t k, size_t count, uint32_t *damaged);
void hs_gpu_add_sparse(hs_device *, float *out, size_t count, float weight, hs_sparse);
size_t hs_gpu_sign_scratch(size_t count);
void hs_gpu_sign(hs_device *, hs_difference, hs_signs out, void *scratch);
void hs_gpu_add_signs(hs_device *, float *out, size_t count, float weight, hs_signs);
void hs_gpu_clear_sparse(hs_device *, float *out, size_t count, hs_sparse);
void hs_gpu_norm(hs_device *, hs_difference, float *norm, void *scratch);
void hs_gpu_moments(hs_device *, hs_difference, float threshold, double sums[2], void *scratch);
void hs_gpu_drop_small(hs_device *, float *values, size_t count, float threshold);
void hs_gpu_randomk(hs_device *, hs_difference, uint64_t seed, hs_randomk out);
void hs_gpu_add_randomk(hs_device *, float *out, float weight, hs_randomk);
void hs_gpu_qsgd(hs_device *, hs_difference, uint64_t seed, hs_qsgd out);
void hs_gpu_add_qsgd(hs_device *, float *out, size_t count, float weight, hs_qsgd);
void hs_gpu_orthonormalise(hs_device *, const hs_factor *, size_t n, uint64_t seed);
void hs_gpu_add_outer(hs_device *, float *out, const float *base, float weight, hs_factor p,
                      hs_factor q);

#ifdef __cplusplus
}
#endif
