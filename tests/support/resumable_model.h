/* A program that can resume: its model has every kind of tensor, and its optimiser a momentum. */
#pragma once

#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/rank.h"

enum { LEARNER_WEIGHTS = 3000, LEARNER_HALVES = 41, LEARNER_STATISTICS = 3 };

typedef struct {
    float weights[LEARNER_WEIGHTS], masters[LEARNER_HALVES], statistics[LEARNER_STATISTICS];
    uint16_t halves[LEARNER_HALVES + 1];
} learner_model;

typedef struct {
    learner_model model;
    float grad[LEARNER_WEIGHTS], velocity[LEARNER_WEIGHTS];
    uint64_t position; /* in its data */
} learner_arrays;

typedef struct {
    hearsay_session *h;
    twin twin;
    learner_arrays *at; /* in the twin's `host` */
} learner;

/* Adds the tensors, and does not start. */
learner add_learner(hearsay_session *, twin_mode);
/* Both. */
learner start_learner(hearsay_session *, twin_mode);

hearsay_status step_learner(learner *);

/* Until that many steps are done, or a call gives something else than HEARSAY_OK. */
hearsay_status run_learner(learner *, int64_t steps);
hearsay_status finish_learner(learner *, int64_t steps);

/* Closes the session too. Returns a hash of the model. */
uint64_t close_learner(learner *);

/* From the start or from a checkpoint to the end, with these settings. */
uint64_t train_learner(const char *settings, int64_t steps);
