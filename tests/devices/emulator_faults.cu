#include "tests/devices/emulator_faults.h"

#include <cuda_runtime.h>

static __global__ void reverse(unsigned *out, fault f)
{
    __shared__ unsigned numbers[REVERSED];
    if (f != UNWRITTEN_SHARED_MEMORY || blockIdx.x != 1)
        numbers[threadIdx.x] = threadIdx.x;
    if (f == SHUFFLE_IN_A_BRANCH && threadIdx.x != 5)
        __shfl_sync(~0U, 1, 0);
    if (f == TWO_BARRIERS && threadIdx.x == 5)
        __syncthreads();
    else if (f != NO_BARRIER && (f != BARRIER_IN_A_BRANCH || threadIdx.x != 5))
        __syncthreads();
    out[blockIdx.x * REVERSED + threadIdx.x] = numbers[REVERSED - 1 - threadIdx.x];
}

cudaError_t launch_reversal(unsigned *out, fault f, cudaStream_t stream)
{
    cudaLaunchConfig_t config = {dim3(REVERSALS), dim3(REVERSED), stream};
    return cudaLaunchKernelEx(&config, reverse, out, f);
}
