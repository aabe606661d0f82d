/* What the CUDA backend's C and its kernels know of each other. */
#pragma once

#include "backend.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

extern cudaStream_t cuda_stream;

/* Tells of the first failure, and returns whether all has gone well so far. */
bool cuda_check(cudaError_t, const char *call);

#ifdef __cplusplus
}
#endif
