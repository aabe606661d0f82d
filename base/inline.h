/* Marks a small function that CPU and CUDA kernels share, so that both give the same bits. */
#pragma once

#ifdef __CUDACC__
#define HS_INLINE static inline __host__ __device__
#else
#define HS_INLINE static inline
#endif
