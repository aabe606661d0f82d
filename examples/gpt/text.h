/* A text, cut into windows of one context each. The last ones are held out. */
#pragma once

#include "settings.h"

#include <hearsay/data.h>

typedef struct {
    uint8_t *bytes;
    size_t size;
    uint32_t checksum;           /* of the part that is trained on */
    size_t *held_out, validated; /* the windows that the loss is taken on, and their number */

    hearsay_partition partition; /* of the rest, among the ranks of the last deal */
    size_t *order;               /* of this rank's share */
    int64_t batches;             /* in that */
    int *alive;
    uint8_t *batch; /* on its way to the model */
} text;

/* False means that the reason is on standard error. */
bool open_text(text *, const settings *, int ranks);
/* Also after a failure, and for a zeroed one. */
void close_text(text *);

/* Gives the model this rank's batch. It follows from the step, so a checkpoint needs no place. */
bool load_training_batch(text *, model *, hearsay_session *, int64_t step);

/* The mean loss on the held-out windows. All ranks call it with one model, and share the work. */
bool validate(text *, model *, hearsay_session *, double *loss);
