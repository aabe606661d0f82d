/* A 784-256-10 perceptron with a ReLU and a softmax, trained by SGD with momentum. */
#pragma once

#include "dataset.h"

enum { HIDDEN = 256, LARGEST_BATCH = 1024 };

/* One block of floats, so Hearsay works on it in place. */
typedef struct {
    float w1[HIDDEN * PIXELS], b1[HIDDEN], w2[CLASSES * HIDDEN], b2[CLASSES];
} weights;

typedef struct {
    weights value, grad, velocity;
    float pixel_mean[PIXELS], pixel_scale[PIXELS];
    float input[LARGEST_BATCH * PIXELS], output[LARGEST_BATCH * CLASSES];
    float hidden[LARGEST_BATCH * HIDDEN], hidden_grad[LARGEST_BATCH * HIDDEN];
} network;

/* For `free`. NULL if memory runs out. */
network *new_network(const dataset *train, uint64_t seed);

/* Sets the gradient of the batch's mean loss, and returns that loss. */
double backpropagate(network *, const dataset *, const int *samples, int batch);

void descend(network *, float lr, float momentum);

/* In percent. */
double accuracy(network *, const dataset *);
