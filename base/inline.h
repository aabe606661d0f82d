/* HS_INLINE marks a small function that is compiled for both the CPU and CUDA kernels, so that both
 * compute the same bits from one source. */
#pragma once

#ifdef __CUDACC__
#define HS_INLINE static inline __host__ __device__
#else
#define HS_INLINE static inline
#endif
