/* What the CUDA backend (cuda.c) shares with the programs' kernels: the stream and the error
 * check. */
#pragma once

#include "backend.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

extern cudaStream_t cuda_stream;

/* Prints the first failure, and returns whether every call so far has succeeded. */
bool cuda_check(cudaError_t, const char *call);

#ifdef __cplusplus
}
#endif
