/* A program of several layers, for the sharded step and for gradients that set out early. Its
 * gradient is the mean over this rank's share of a fixed batch, and its optimiser is Adam. */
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
    twin_mode mode;
    marking marks;
    bool mixed; /* one tensor is bf16, and one stays on the host */
} layers_plan;

typedef struct {
    hearsay_session *h;
    layers_plan plan;
    twin twin;
    hearsay_tensor tensors[LAYERS]; /* with their addresses in the twin's `host` */
    float *moments;
    size_t moment_count;
} layers;

layers start_layers(hearsay_session *, layers_plan);

/* The two halves of a step. */
void run_backward(layers *);
hearsay_status run_update(layers *);

/* Until that many steps are done. */
void run_layers(layers *, int64_t steps);

/* Every parameter and statistic, end to end, for `free`. */
float *values_of(const layers *, size_t *count);
uint64_t hash_layers(const layers *);

/* Closes the session too. */
void close_layers(layers *);

/* From the start or a checkpoint to the finish. Returns the hash. */
uint64_t train_layers(hearsay_session *, layers_plan, int64_t steps);
