/* A test model whose gradients the test sets itself, for checking how they are averaged. */
#pragma once

#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/rank.h"

enum { SIDE = 32, MATRIX = SIDE * SIDE, COUNT = MATRIX + 200 };

#define METHOD "algorithm.name=allreduce compression.method="
#define PAIRS " topology.replica_size=2"

/* A matrix and a bias. Their gradients lie apart, unless the test wants them used in place. */
typedef struct {
    hearsay_session *h;
    mirror mirror;
    float x[COUNT];
    size_t gap;
    bool marks; /* it calls hearsay_gradient_ready */
} learner;

float *grad_of(const learner *l, size_t i);
void start_learner(learner *l, hearsay_session *h, mirror_mode mode, bool marks);
void close_learner(learner *l);
void finish_learner(learner *l);
float sample_gradient(int rank, int64_t batch, size_t i);
void fill_gradients(const learner *l, float scale);
hearsay_status average_learner(learner *l);
void end_learner_step(learner *l);

/* Of everything that Hearsay keeps from step to step. */
uint64_t hash_round_state(const hearsay_session *h);

bool has_overflowed(const learner *l);
