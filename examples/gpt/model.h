/* A decoder-only transformer over bytes, all in the backend's memory.
 *
 *     x = bytes[text] + positions
 *     x += merge·attention(qkv·norm(x));   x += down·relu(up·norm(x))²     in each block
 *     scores = head·norm(x)
 *
 * A batch is stored position by position: row t·sequences + s is byte t of sequence s. So the heads
 * of all sequences are evenly spaced, and one call multiplies them all.
 */
#pragma once

#include "backend.h"

#include <hearsay.h>

enum { MAX_LAYERS = 64 };

typedef struct {
    int layers, width, heads, context, batch;
} dimensions;

typedef struct {
    char name[24];
    float *value, *grad;
    int rows, columns;
    bool by_head; /* its columns are those of the first head, then of the second */
} matrix;

/* What a norm keeps for the backward pass. */
typedef struct {
    float *y, *scale;
} normed;

typedef struct {
    const matrix *qkv, *merge, *up, *down;
    normed attention_input, hidden_input;
    float *projected; /* a row has q, k and v of its first head, then those of the second */
    float *weights, *attended, *hidden;
} block;

typedef struct {
    const backend *on;
    dimensions size;

    /* The matrices lie end to end in `value` and `grad`, so Hearsay works on them in place. */
    float *value, *grad;
    int parameters, matrix_count;
    matrix matrices[4 * MAX_LAYERS + 3]; /* in the order of the forward pass */
    const matrix *bytes, *positions, *head;
    block blocks[MAX_LAYERS];

    /* The batch, and what is computed from it. */
    int sequences, length, rows;
    uint8_t *text;
    float *activations; /* holds the blocks' arrays and the following */
    float *stream, *scores, *losses;
    normed output;
    float *d_stream, *d_narrow, *d_wide, *d_weights;
    float *host_losses;
} model;

/* On failure it prints the reason on standard error. */
bool open_model(model *, const backend *, dimensions, uint64_t seed);
/* Also safe after a failed open, and on a zeroed struct. */
void close_model(model *);

/* Takes length + 1 bytes of each sequence from the host, position by position. */
bool set_batch(model *, const uint8_t *text, int sequences, int length);

/* Fills `scores`: row r holds the logits of the byte that follows row r's byte. */
void forward(model *);

/* After `forward`. Gives the mean loss in nats for each byte, and waits for the backend. */
bool find_loss(model *, double *loss);

/* Call it after `find_loss`, on a batch of the whole context. It computes the gradient of that
 * loss. Unless the session is NULL, it calls hearsay_gradient_ready as each block's gradients
 * complete. */
bool backward(model *, hearsay_session *);
