/* The inner optimiser: AdamW (Loshchilov and Hutter 2019), with warm-up and clipping. Each rank has
 * its own moments, which Hearsay saves in checkpoints and never sends. */
#pragma once

#include "settings.h"

typedef struct {
    model *model;
    const settings *settings;
    size_t first, count; /* the parameters that this rank updates: all, unless topology.sharded */
    float *m, *v;
    float *sums, *host_sums; /* partial sums of squares, for the gradient's norm */
    int *members;            /* of this rank's replica */
} adamw;

/* Call it after the model's tensors are added. On failure it prints the reason on standard
 * error. */
bool open_adamw(adamw *, model *, const settings *, hearsay_session *);
/* Also safe after a failed open, and on a zeroed struct. */
void close_adamw(adamw *);

double learning_rate(const settings *, int64_t step);

/* Clips the gradient to the norm train.clip, and gives its norm before that. It waits for the
 * backend. */
bool clip_gradient(adamw *, hearsay_session *, double *norm);

void update_weights(adamw *, int64_t step, double lr);
