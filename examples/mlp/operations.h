/* The few operations that the network is made of, beside the backend's products. */
#pragma once

#include "backend.h"
#include "dataset.h"

/* Row r is image samples[r], with each pixel as (value − mean)·scale. */
typedef struct {
    const uint8_t *pixels, *labels;
    const size_t *samples;
    const float *mean, *scale;
    int rows;
} batch;

struct operations {
    void (*load_images)(float *input, batch);
    void (*repeat_row)(float *matrix, const float *row, int rows, int columns);
    void (*sum_rows)(float *sum, const float *matrix, int rows, int columns);
    /* y = 0 wherever x is not positive: a ReLU if y is x, and its gradient if not. */
    void (*rectify)(float *y, const float *x, int count);
    /* Replaces the scores by the gradient of their mean loss, and adds row r's part to losses[r].
     */
    void (*softmax_loss)(float *scores, double *losses, batch);
    void (*descend)(float *value, float *velocity, const float *grad, int count, float lr,
                    float momentum);
};
