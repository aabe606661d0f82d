/* A test training program that can resume from a checkpoint. It has float32 and bf16 parameters, a
 * master copy, statistics, an empty tensor, and as its state a momentum and a data position. */
#pragma once

#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/rank.h"

enum { RESUMABLE_WEIGHTS = 3000, RESUMABLE_HALVES = 41, RESUMABLE_STATISTICS = 3 };

typedef struct {
    float weights[RESUMABLE_WEIGHTS], masters[RESUMABLE_HALVES], statistics[RESUMABLE_STATISTICS];
    uint16_t halves[RESUMABLE_HALVES + 1];
} resumable_values;

typedef struct {
    resumable_values model;
    float grad[RESUMABLE_WEIGHTS], velocity[RESUMABLE_WEIGHTS];
    uint64_t position; /* in the training data */
} resumable_arrays;

typedef struct {
    hearsay_session *h;
    mirror mirror;
    resumable_arrays *at; /* in `mirror.host` */
} resumable;

/* Adds the tensors, but does not call hearsay_start. */
resumable add_resumable(hearsay_session *, mirror_mode);
/* Adds the tensors and calls hearsay_start. */
resumable start_resumable(hearsay_session *, mirror_mode);

hearsay_status step_resumable(resumable *);

/* Trains until `steps` steps are done in total, or until a call returns other than HEARSAY_OK. */
hearsay_status run_resumable(resumable *, int64_t steps);
hearsay_status finish_resumable(resumable *, int64_t steps);

/* Closes the session too. Returns a hash of the model. */
uint64_t close_resumable(resumable *);

/* Opens a session, trains from the start or a checkpoint, and returns the final model's hash. */
uint64_t train_resumable(const char *settings, int64_t steps);
