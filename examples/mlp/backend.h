/* Where the network lives, and the few operations that it is made of.
 *
 * Pointers are to the backend's memory, and matrices are row-major. Operations run in order, but
 * may return before they have run. What returns false or NULL has said why on standard error.
 */
#pragma once

#include "dataset.h"

#include <stddef.h>

/* Row r is image samples[r], with each pixel as (value − mean)·scale. */
typedef struct {
    const uint8_t *pixels, *labels;
    const size_t *samples;
    const float *mean, *scale;
    int rows;
} batch;

typedef struct {
    const float *entries;
    bool transposed;
} factor;

typedef struct {
    void *(*allocate)(size_t bytes); /* zeroed */
    void (*release)(void *memory);
    /* Either side may be the host's. It waits, and fails if any operation has. */
    bool (*copy)(void *to, const void *from, size_t bytes);

    void (*load_images)(float *input, batch);
    /* c = a·b + beta·c, where c is m × n and the sum has k terms. */
    void (*multiply)(float *c, factor a, factor b, float beta, int m, int n, int k);
    void (*repeat_row)(float *matrix, const float *row, int rows, int columns);
    void (*sum_rows)(float *sum, const float *matrix, int rows, int columns);
    /* y = 0 wherever x is not positive: a ReLU if y is x, and its gradient if not. */
    void (*rectify)(float *y, const float *x, int count);
    /* Replaces the scores by the gradient of their mean loss, and adds row r's part to losses[r].
     */
    void (*softmax_loss)(float *scores, double *losses, batch);
    void (*descend)(float *value, float *velocity, const float *grad, int count, float lr,
                    float momentum);
    void (*close)(void);
} backend;

const backend *open_cpu(int threads);

/* Gives the cudaStream_t that the operations run on. */
const backend *open_cuda(int gpu, void **stream);
