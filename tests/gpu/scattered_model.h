/* A test model with every kind of tensor, whose memory is laid out at random.
 *
 * The model computes on a logical copy of its tensors, which it stores before each call of Hearsay
 * and loads after it. So no layout may change a bit of the result. Gaps, and memory that a tensor
 * has left, are filled with NaNs and must stay so.
 */
#pragma once

#include <hearsay.h>
#include <stdbool.h>

typedef struct {
    uint64_t layouts; /* the seed of the strides, which differ by rank; 0 for contiguous tensors */
    bool moves;       /* every tensor moves in every step, and gradients exist only when needed */
    bool on_gpu;      /* most tensors are on the GPU, and some on the host */
    bool marks;       /* gradients are passed to hearsay_gradient_ready */
    int steps;
    int short_ranks; /* the ranks below this take half of the steps */
    void (*compute)(hearsay_session *, double seconds); /* NULL, or lets a step take time */
} scattered_options;

/* Trains with evaluations, finishes and closes. It requires that constants and buffers behave as
 * documented, and returns a hash of all values after every call. */
uint64_t train_scattered_model(hearsay_session *, scattered_options);
