/* The inner optimiser: AdamW (Loshchilov and Hutter 2019), with warm-up and clipping.
 * Its moments are this rank's own. Hearsay saves them, and never sends them.
 */
#pragma once

#include "settings.h"

typedef struct {
    model *model;
    const settings *settings;
    size_t first, count; /* the parameters that this rank updates: all, unless topology.sharded */
    float *m, *v;
    float *sums, *host_sums; /* of squares */
    int *members;            /* of this rank's replica */
} adamw;

/* After the model's tensors have been added. False means that the reason is on standard error. */
bool open_adamw(adamw *, model *, const settings *, hearsay_session *);
/* Also after a failure, and for a zeroed one. */
void close_adamw(adamw *);

double learning_rate(const settings *, int64_t step);

/* Shortens the gradient to train.clip, and gives the norm that it had. It waits for the backend. */
bool clip_gradient(adamw *, hearsay_session *, double *norm);

void update_weights(adamw *, int64_t step, double lr);
