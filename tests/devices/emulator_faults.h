/* A small kernel that makes a chosen mistake, for the emulator's own tests in emulator.c. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    NO_FAULT,
    NO_BARRIER,
    BARRIER_IN_A_BRANCH,
    TWO_BARRIERS,
    SHUFFLE_IN_A_BRANCH,
    UNWRITTEN_SHARED_MEMORY
} fault;

enum { REVERSED = 64, REVERSALS = 16 };

/* Fills each of REVERSALS ranges of `out` with the numbers below REVERSED, in descending order. */
cudaError_t launch_reversal(unsigned *out, fault, cudaStream_t);

#ifdef __cplusplus
}
#endif
