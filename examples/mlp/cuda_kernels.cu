/* The operations on a GPU. */
#include "launch.cuh"
#include "operations.h"
#include "softmax.h"

static __global__ void load_images(float *input, batch b)
{
    FOR_EACH (i, b.rows * PIXELS) {
        int pixel = i % PIXELS;
        float value = b.pixels[b.samples[i / PIXELS] * PIXELS + pixel];
        input[i] = (value - b.mean[pixel]) * b.scale[pixel];
    }
}

static __global__ void repeat_row(float *matrix, const float *row, int rows, int columns)
{
    FOR_EACH (i, rows * columns)
        matrix[i] = row[i % columns];
}

static __global__ void sum_rows(float *sum, const float *matrix, int rows, int columns)
{
    FOR_EACH (column, columns) {
        float total = 0;
        for (int row = 0; row < rows; row++)
            total += matrix[row * columns + column];
        sum[column] = total;
    }
}

static __global__ void rectify(float *y, const float *x, int count)
{
    FOR_EACH (i, count)
        y[i] *= (float)(x[i] > 0);
}

static __global__ void softmax_loss(float *scores, double *losses, batch b)
{
    FOR_EACH (row, b.rows)
        losses[row] += cross_entropy(&scores[row * CLASSES], CLASSES, b.labels[b.samples[row]],
                                     1 / (float)b.rows) /
                       b.rows;
}

static __global__ void descend(float *value, float *velocity, const float *grad, int count,
                               float lr, float momentum)
{
    FOR_EACH (i, count) {
        velocity[i] = momentum * velocity[i] + grad[i];
        value[i] -= lr * velocity[i];
    }
}

const operations cuda_operations = {
    [](float *input, batch b) { launch(load_images, b.rows * PIXELS, input, b); },
    [](float *matrix, const float *row, int rows, int columns) {
        launch(repeat_row, rows * columns, matrix, row, rows, columns);
    },
    [](float *sum, const float *matrix, int rows, int columns) {
        launch(sum_rows, columns, sum, matrix, rows, columns);
    },
    [](float *y, const float *x, int count) { launch(rectify, count, y, x, count); },
    [](float *scores, double *losses, batch b) { launch(softmax_loss, b.rows, scores, losses, b); },
    [](float *value, float *velocity, const float *grad, int count, float lr, float momentum) {
        launch(descend, count, value, velocity, grad, count, lr, momentum);
    },
};
