#include "network.h"

#include "random.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Gives each pixel a mean of 0 and a deviation near 1, without blowing up the blank corners. */
static void fit_scaling(network *n, const dataset *data)
{
    static const double LEAST_DEVIATION = 25;
    double sum[PIXELS] = {0}, squares[PIXELS] = {0};
    for (size_t sample = 0; sample < (size_t)data->count; sample++) {
        for (size_t i = 0; i < PIXELS; i++) {
            double pixel = data->pixels[sample * PIXELS + i];
            sum[i] += pixel;
            squares[i] += pixel * pixel;
        }
    }
    for (int i = 0; i < PIXELS; i++) {
        double mean = sum[i] / data->count, variance = squares[i] / data->count - mean * mean;
        n->pixel_mean[i] = (float)mean;
        n->pixel_scale[i] = (float)(1 / sqrt(variance + LEAST_DEVIATION * LEAST_DEVIATION));
    }
}

static void randomise(float *w, int outputs, int inputs, uint64_t *random)
{
    float bound = 1 / sqrtf((float)inputs);
    for (int i = 0; i < outputs * inputs; i++)
        w[i] = bound * ((float)(next_random(random) >> 40) * 0x1p-23F - 1);
}

network *new_network(const dataset *train, uint64_t seed)
{
    network *n = calloc(1, sizeof *n);
    if (n) {
        fit_scaling(n, train);
        randomise(n->value.w1, HIDDEN, PIXELS, &seed);
        randomise(n->value.w2, CLASSES, HIDDEN, &seed);
    }
    return n;
}

static void load_image(network *n, int row, const dataset *data, int sample)
{
    const uint8_t *pixels = data->pixels + (size_t)sample * PIXELS;
    for (int i = 0; i < PIXELS; i++)
        n->input[row * PIXELS + i] = ((float)pixels[i] - n->pixel_mean[i]) * n->pixel_scale[i];
}

/* y = x·wᵀ + b */
static void layer(float *y, const float *x, const float *w, const float *b, int batch, int inputs,
                  int outputs)
{
    for (int row = 0; row < batch; row++)
        memcpy(&y[row * outputs], b, (size_t)outputs * sizeof *b);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, batch, outputs, inputs, 1, x, inputs, w,
                inputs, 1, y, outputs);
}

/* dw = dyᵀ·x, and db sums the rows of dy */
static void layer_gradient(float *dw, float *db, const float *dy, const float *x, int batch,
                           int inputs, int outputs)
{
    cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, outputs, inputs, batch, 1, dy, outputs, x,
                inputs, 0, dw, inputs);
    memset(db, 0, (size_t)outputs * sizeof *db);
    for (int row = 0; row < batch; row++)
        for (int i = 0; i < outputs; i++)
            db[i] += dy[row * outputs + i];
}

static void forward(network *n, int batch)
{
    layer(n->hidden, n->input, n->value.w1, n->value.b1, batch, PIXELS, HIDDEN);
    for (int i = 0; i < batch * HIDDEN; i++)
        n->hidden[i] = n->hidden[i] > 0 ? n->hidden[i] : 0;
    layer(n->output, n->hidden, n->value.w2, n->value.b2, batch, HIDDEN, CLASSES);
}

static int likeliest(const float *scores)
{
    int best = 0;
    for (int i = 1; i < CLASSES; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

/* Returns the cross-entropy, and replaces the scores by its gradient times `weight`. */
static double softmax_loss(float *scores, int label, float weight)
{
    float top = scores[likeliest(scores)], right = scores[label] - top, total = 0;
    for (int i = 0; i < CLASSES; i++) {
        scores[i] = expf(scores[i] - top);
        total += scores[i];
    }
    for (int i = 0; i < CLASSES; i++)
        scores[i] = weight * (scores[i] / total - (float)(i == label));
    return logf(total) - right;
}

double backpropagate(network *n, const dataset *data, const int *samples, int batch)
{
    for (int row = 0; row < batch; row++)
        load_image(n, row, data, samples[row]);
    forward(n, batch);
    double loss = 0;
    for (int row = 0; row < batch; row++)
        loss +=
            softmax_loss(&n->output[row * CLASSES], data->labels[samples[row]], 1 / (float)batch);

    layer_gradient(n->grad.w2, n->grad.b2, n->output, n->hidden, batch, HIDDEN, CLASSES);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, batch, HIDDEN, CLASSES, 1, n->output,
                CLASSES, n->value.w2, HIDDEN, 0, n->hidden_grad, HIDDEN);
    for (int i = 0; i < batch * HIDDEN; i++)
        n->hidden_grad[i] *= (float)(n->hidden[i] > 0);
    layer_gradient(n->grad.w1, n->grad.b1, n->hidden_grad, n->input, batch, PIXELS, HIDDEN);
    return loss / batch;
}

void descend(network *n, float lr, float momentum)
{
    float *value = (float *)&n->value, *velocity = (float *)&n->velocity;
    const float *grad = (const float *)&n->grad;
    for (size_t i = 0; i < sizeof(weights) / sizeof(float); i++) {
        velocity[i] = momentum * velocity[i] + grad[i];
        value[i] -= lr * velocity[i];
    }
}

double accuracy(network *n, const dataset *data)
{
    int right = 0;
    for (int first = 0; first < data->count; first += LARGEST_BATCH) {
        int batch = data->count - first < LARGEST_BATCH ? data->count - first : LARGEST_BATCH;
        for (int row = 0; row < batch; row++)
            load_image(n, row, data, first + row);
        forward(n, batch);
        for (int row = 0; row < batch; row++)
            right += likeliest(&n->output[row * CLASSES]) == data->labels[first + row];
    }
    return 100.0 * right / data->count;
}
