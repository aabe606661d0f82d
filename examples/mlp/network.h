/* A 784-256-10 perceptron with a ReLU and a softmax, trained by SGD with momentum.
 * All of it, and the images, stay in the backend's memory. */
#pragma once

#include "operations.h"

enum { HIDDEN = 256, MAX_BATCH = 1024 };

/* One block of floats, so Hearsay works on it in place. */
typedef struct {
    float w1[HIDDEN * PIXELS], b1[HIDDEN], w2[CLASSES * HIDDEN], b2[CLASSES];
} weights;

typedef struct {
    weights value, grad, velocity;
    float pixel_mean[PIXELS], pixel_scale[PIXELS];
    float input[MAX_BATCH * PIXELS], output[MAX_BATCH * CLASSES];
    float hidden[MAX_BATCH * HIDDEN], hidden_grad[MAX_BATCH * HIDDEN];
    double losses[MAX_BATCH];
} arrays;

typedef struct {
    uint8_t *pixels, *labels;
    size_t *order;
} images;

typedef struct {
    const backend *on;
    arrays *at;
    images train, test;
    size_t first, count; /* the weights that this rank updates, and has a velocity for */
} network;

/* On failure it prints the reason on standard error. */
bool open_network(network *, const backend *, const dataset *train, const dataset *test,
                  uint64_t seed);
/* Also safe after a failed open, and on a zeroed struct. */
void close_network(network *);

/* Sets the order in which the training images are used. */
bool set_order(network *, const size_t *samples, size_t count);

bool reset_losses(network *);

/* Computes the gradient of the mean loss over `rows` images, from position `first` of that
 * order. */
void backpropagate(network *, int first, int rows);

void descend(network *, float lr, float momentum);

/* Gives the sum of the steps' mean losses since reset_losses. */
bool read_loss(network *, double *total);

bool test_accuracy(network *, const dataset *test, double *percent);
