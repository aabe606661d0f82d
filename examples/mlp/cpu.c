/* The backend on the CPU, with OpenBLAS. */
#include "backend.h"
#include "softmax.h"

#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        perror("hearsay-mlp");
    return memory;
}

static bool copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
    return true;
}

static void load_images(float *restrict input, batch b)
{
    for (int row = 0; row < b.rows; row++) {
        const uint8_t *pixels = b.pixels + b.samples[row] * PIXELS;
        for (int i = 0; i < PIXELS; i++)
            input[row * PIXELS + i] = ((float)pixels[i] - b.mean[i]) * b.scale[i];
    }
}

static void multiply(float *c, factor a, factor b, float beta, int m, int n, int k)
{
    cblas_sgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
                b.transposed ? CblasTrans : CblasNoTrans, m, n, k, 1, a.entries,
                a.transposed ? m : k, b.entries, b.transposed ? k : n, beta, c, n);
}

static void repeat_row(float *matrix, const float *row, int rows, int columns)
{
    for (int r = 0; r < rows; r++)
        memcpy(&matrix[r * columns], row, (size_t)columns * sizeof *row);
}

static void sum_rows(float *sum, const float *matrix, int rows, int columns)
{
    memset(sum, 0, (size_t)columns * sizeof *sum);
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < columns; i++)
            sum[i] += matrix[row * columns + i];
}

static void rectify(float *y, const float *x, int count)
{
    for (int i = 0; i < count; i++)
        y[i] *= (float)(x[i] > 0);
}

static void softmax_loss(float *scores, double *losses, batch b)
{
    for (int row = 0; row < b.rows; row++)
        losses[row] +=
            cross_entropy(&scores[row * CLASSES], b.labels[b.samples[row]], 1 / (float)b.rows) /
            b.rows;
}

static void descend(float *restrict value, float *restrict velocity, const float *grad, int count,
                    float lr, float momentum)
{
    for (int i = 0; i < count; i++) {
        velocity[i] = momentum * velocity[i] + grad[i];
        value[i] -= lr * velocity[i];
    }
}

static void close_cpu(void)
{
}

const backend *open_cpu(int threads)
{
    static const backend cpu = {allocate, free,    copy,         load_images, multiply, repeat_row,
                                sum_rows, rectify, softmax_loss, descend,     close_cpu};
    openblas_set_num_threads(threads);
#ifdef __SSE__
    /* A dead unit's velocity decays to subnormals, which are very slow on some processors. */
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
    return &cpu;
}
