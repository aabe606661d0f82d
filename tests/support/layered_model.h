/* A test training program with several layers, for sharded updates and for overlapping the
 * gradients' mean with the backward pass. Its gradient is the mean over this rank's share of a
 * fixed batch, and its optimiser is Adam. To "mark" a tensor is to call hearsay_gradient_ready. */
#pragma once

#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/rank.h"

enum { LAYERS = 7, LAYERS_BATCH = 12 };

typedef enum {
    MARK_NONE,
    MARK_ALL, /* last layer first, as each is computed */
    MARK_SOME /* a choice and an order that differ by rank and by step */
} marking;

typedef struct {
    size_t count; /* of the largest tensor */
    mirror_mode mode;
    marking marks;
    bool mixed; /* one tensor is bf16, and another stays on the host */
} layers_options;

typedef struct {
    hearsay_session *h;
    layers_options plan;
    mirror mirror;
    hearsay_tensor tensors[LAYERS]; /* with their addresses in `mirror.host` */
    float *moments;
    size_t moment_count;
} layers;

layers start_layers(hearsay_session *, layers_options);

/* The two halves of a step. */
void run_backward(layers *);
hearsay_status run_update(layers *);

/* Trains until `steps` steps are done in total. */
void run_layers(layers *, int64_t steps);

/* Returns all parameters and statistics, concatenated. The caller frees them. */
float *values_of(const layers *, size_t *count);
uint64_t hash_layers(const layers *);

/* Closes the session too. */
void close_layers(layers *);

/* Trains from the start or a checkpoint, finishes and closes. Returns the model's hash. */
uint64_t train_layers(hearsay_session *, layers_options, int64_t steps);
