/* The example programs' device layer: memory and matrix products, on the CPU or a GPU.
 *
 * Pointers are to the backend's memory, and matrices are row-major. Operations run in order, but
 * may return before they have run. A function that returns false or NULL has printed the reason on
 * standard error.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A model's other kernels. Each program defines this type, and a table for each device. */
typedef struct operations operations;
extern const operations cpu_operations, cuda_operations;

typedef struct {
    const float *entries;
    bool transposed;
} factor;

static inline factor plain(const float *matrix)
{
    return (factor){matrix, false};
}

static inline factor transposed(const float *matrix)
{
    return (factor){matrix, true};
}

/* Matrices that may be interleaved: row r of the i-th is at first + i·stride + r·pitch. */
typedef struct {
    float *first;
    int stride, pitch;
    bool transposed; /* when it is an operand of a product */
} stack;

typedef struct {
    void *(*allocate)(size_t bytes); /* zeroed */
    void (*release)(void *memory);
    /* Either pointer may be to the host's memory. It waits, and fails if any earlier operation
     * failed. */
    bool (*copy)(void *to, const void *from, size_t bytes);

    /* c = a·b + beta·c, where c is m × n and the sum has k terms. */
    void (*multiply)(float *c, factor a, factor b, float beta, int m, int n, int k);
    /* c = a·b, for each of `count` matrices. */
    void (*multiply_each)(stack c, stack a, stack b, int count, int m, int n, int k);
    const operations *run;
    void (*close)(void);
} backend;

const backend *open_cpu(int threads);

/* *stream receives the cudaStream_t that the operations run on. */
const backend *open_cuda(int gpu, void **stream);

#ifdef __cplusplus
}
#endif
