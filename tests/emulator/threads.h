/* The execution model, as the kernels' built-ins need it. Grids and blocks have one dimension. */
#pragma once

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    unsigned x;
} emulated_index;

extern emulated_index threadIdx, blockIdx, blockDim, gridDim;

typedef struct {
    unsigned blocks, threads;
    const void *kernel;
    void (*thread)(void *arguments);
    char *shared, *shared_end;
} emulated_grid;

/* As in CUDA, a kernel is loaded at its first use, which allocates and waits for the GPU. */
void emulator_load_kernel(const void *kernel);

/* Queues the grid, with a copy of the arguments. */
cudaError_t emulator_launch(cudaStream_t, emulated_grid, const void *arguments, size_t bytes);

/* Ends the process if a kernel's parameter holds an address in the host's memory. */
void emulator_check_pointers(const void *parameter, size_t bytes);

/* Every thread of the block must reach the same one. */
void emulator_barrier(const char *file, int line);

/* Waits for the whole warp, and returns each lane's value. They last until the next call. */
const uint64_t *emulator_share_in_warp(unsigned mask, uint64_t value);

#ifdef __cplusplus
}
#endif
