/* All of the arithmetic but the matrix products, written once for both devices.
 *
 * An operation does one item: a row, a column or an entry. Items are independent, so the CPU takes
 * them in a loop, and a GPU gives each to a thread. No result depends on their order.
 */
#pragma once

#include "backend.h"
#include "softmax.h"

#include <stdint.h>

enum { BYTES = 256 };

/* ---- Embedding: a row is the sum of its byte's vector and its position's ---- */

typedef struct {
    float *rows, *bytes, *positions;
    const uint8_t *text;
    int width, sequences, length;
} embedding;

ANYWHERE void embed(embedding a, int row)
{
    const float *byte = a.bytes + a.text[row] * a.width;
    const float *position = a.positions + row / a.sequences * a.width;
    for (int i = 0; i < a.width; i++)
        a.rows[row * a.width + i] = byte[i] + position[i];
}

/* Here all three arrays hold gradients. Several rows may add to one byte's vector, so an item is a
 * column. */
ANYWHERE void embed_back(embedding a, int column)
{
    for (int byte = 0; byte < BYTES; byte++)
        a.bytes[byte * a.width + column] = 0;
    for (int position = 0, row = 0; position < a.length; position++) {
        float total = 0;
        for (int i = 0; i < a.sequences; i++, row++) {
            float grad = a.rows[row * a.width + column];
            a.bytes[a.text[row] * a.width + column] += grad;
            total += grad;
        }
        a.positions[position * a.width + column] = total;
    }
}

/* ---- RMS norm: y = x·scale. It has no gain, since a matrix always follows ---- */

ANYWHERE float dot(const float *x, const float *y, int count)
{
    float total = 0;
    for (int i = 0; i < count; i++)
        total += x[i] * y[i];
    return total;
}

typedef struct {
    float *y, *scale;
    const float *x;
    int width;
} rms_norm;

ANYWHERE void normalise(rms_norm a, int row)
{
    const float *x = a.x + row * a.width;
    float scale = 1 / sqrtf(dot(x, x, a.width) / (float)a.width + 1e-5F);
    for (int i = 0; i < a.width; i++)
        a.y[row * a.width + i] = x[i] * scale;
    a.scale[row] = scale;
}

typedef struct {
    float *dx;
    const float *dy, *y, *scale;
    int width;
    bool adds; /* to dx */
} rms_norm_back;

ANYWHERE void normalise_back(rms_norm_back a, int row)
{
    const float *y = a.y + row * a.width, *dy = a.dy + row * a.width;
    float *dx = a.dx + row * a.width;
    float scale = a.scale[row], along = dot(dy, y, a.width) / (float)a.width;
    for (int i = 0; i < a.width; i++)
        dx[i] = (a.adds ? dx[i] : 0) + scale * (dy[i] - along * y[i]);
}

/* ---- Attention: a softmax over each row of square matrices, up to the diagonal ---- */

typedef struct {
    float *weights, *grad;
    int length;
    float scale;
} attention;

ANYWHERE void attend(attention a, int row)
{
    float *w = a.weights + row * a.length;
    int seen = row % a.length + 1;
    for (int i = 0; i < seen; i++)
        w[i] *= a.scale;
    float share = 1 / exponentiate(w, seen, greatest(w, seen));
    for (int i = 0; i < seen; i++)
        w[i] *= share;
    for (int i = seen; i < a.length; i++)
        w[i] = 0;
}

/* Turns the gradient of the weights into that of the scores. */
ANYWHERE void attend_back(attention a, int row)
{
    float *w = a.weights + row * a.length, *grad = a.grad + row * a.length;
    float mean = dot(w, grad, row % a.length + 1);
    for (int i = 0; i < a.length; i++)
        grad[i] = a.scale * w[i] * (grad[i] - mean);
}

/* ---- Squared ReLU, in place ---- */

typedef struct {
    float *y, *grad;
} activation;

ANYWHERE void activate(activation a, int i)
{
    a.y[i] *= (a.y[i] + fabsf(a.y[i])) / 2;
}

ANYWHERE void activate_back(activation a, int i)
{
    a.grad[i] *= 2 * sqrtf(a.y[i]);
}

/* ---- The loss, which leaves its gradient in place of the scores ---- */

typedef struct {
    float *scores, *losses;
    const uint8_t *targets;
    float weight;
} prediction;

ANYWHERE void softmax_loss(prediction a, int row)
{
    a.losses[row] = (float)cross_entropy(a.scores + row * BYTES, BYTES, a.targets[row], a.weight);
}

/* ---- The optimiser ---- */

enum { CHUNK = 256 };

typedef struct {
    float *sums;
    const float *x;
    int count;
} squares;

ANYWHERE void sum_squares(squares a, int chunk)
{
    int first = chunk * CHUNK, left = a.count - first;
    a.sums[chunk] = dot(a.x + first, a.x + first, left < CHUNK ? left : CHUNK);
}

typedef struct {
    float *x;
    float factor;
} scaling;

ANYWHERE void rescale(scaling a, int i)
{
    a.x[i] *= a.factor;
}

typedef struct {
    float *value, *m, *v;
    const float *grad;
    float beta1, beta2;
    float m_scale, v_scale; /* which undo the moments' bias towards 0 */
    float lr, decay;
} update;

ANYWHERE void descend(update a, int i)
{
    float grad = a.grad[i];
    float m = a.m[i] = a.beta1 * a.m[i] + (1 - a.beta1) * grad;
    float v = a.v[i] = a.beta2 * a.v[i] + (1 - a.beta2) * grad * grad;
    a.value[i] -= a.lr * (m * a.m_scale / (sqrtf(v * a.v_scale) + 1e-8F) + a.decay * a.value[i]);
}

/* ---- The table: on->run->embed(arguments, count) does the items below `count` ---- */

#define OPERATIONS(X)                                                                              \
    X(embed, embedding)                                                                            \
    X(embed_back, embedding)                                                                       \
    X(normalise, rms_norm)                                                                         \
    X(normalise_back, rms_norm_back)                                                               \
    X(attend, attention)                                                                           \
    X(attend_back, attention)                                                                      \
    X(activate, activation)                                                                        \
    X(activate_back, activation)                                                                   \
    X(softmax_loss, prediction)                                                                    \
    X(sum_squares, squares)                                                                        \
    X(rescale, scaling)                                                                            \
    X(descend, update)

struct operations {
#define MEMBER(name, arguments) void (*name)(arguments, int count); /* NOLINT: a declarator */
    OPERATIONS(MEMBER)
#undef MEMBER
};
