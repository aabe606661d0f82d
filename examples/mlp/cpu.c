/* The operations on the CPU. */
#include "operations.h"
#include "softmax.h"

#include <string.h>

static void load_images(float *restrict input, batch b)
{
    for (int row = 0; row < b.rows; row++) {
        const uint8_t *pixels = b.pixels + b.samples[row] * PIXELS;
        for (int i = 0; i < PIXELS; i++)
            input[row * PIXELS + i] = ((float)pixels[i] - b.mean[i]) * b.scale[i];
    }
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
        losses[row] += cross_entropy(&scores[row * CLASSES], CLASSES, b.labels[b.samples[row]],
                                     1 / (float)b.rows) /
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

const operations cpu_operations = {load_images, repeat_row,   sum_rows,
                                   rectify,     softmax_loss, descend};
