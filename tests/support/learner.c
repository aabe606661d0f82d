#include "tests/support/learner.h"

#include "tests/support/simulation.h"

#include <math.h>

float *grad_of(const learner *l, size_t i)
{
    return (float *)l->mirror.host + i + (i < MATRIX ? 0 : l->gap);
}

void start_learner(learner *l, hearsay_session *h, mirror_mode mode, bool marks)
{
    *l = (learner){h, mirror_open(h, 3 * sizeof l->x, mode), .gap = marks ? 16 : 0, .marks = marks};
    bool on_gpu = mode != ON_HOST;
    float *grad = mirror_place(&l->mirror, 0, sizeof l->x + l->gap * sizeof(float), on_gpu);
    float *x = mirror_place(&l->mirror, 2 * sizeof l->x, sizeof l->x, on_gpu);
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"w", x, grad, MATRIX, .shape = {SIDE, SIDE}}));
    ok(hearsay_add_tensor(
        h, &(hearsay_tensor){"b", x + MATRIX, grad + MATRIX + l->gap, COUNT - MATRIX}));
    MIRRORED(&l->mirror, hearsay_start(h));
}

void close_learner(learner *l)
{
    hearsay_close(l->h);
    mirror_close(&l->mirror);
}

void finish_learner(learner *l)
{
    MIRRORED(&l->mirror, hearsay_finish(l->h));
    close_learner(l);
}

float sample_gradient(int rank, int64_t batch, size_t i)
{
    return 0.001F * hs_random_signed(10 * (uint64_t)batch + (uint64_t)rank, i);
}

void fill_gradients(const learner *l, float scale)
{
    for (size_t i = 0; i < COUNT; i++)
        *grad_of(l, i) = scale * sample_gradient(hearsay_rank(l->h), hearsay_steps_done(l->h), i);
}

hearsay_status average_learner(learner *l)
{
    mirror_upload(&l->mirror);
    if (l->marks)
        ok(hearsay_gradient_ready(l->h, "b"));
    HS_TRY(hearsay_after_backward(l->h));
    mirror_download(&l->mirror);
    return HEARSAY_OK;
}

void end_learner_step(learner *l)
{
    MIRRORED(&l->mirror, hearsay_after_update(l->h, 0.1));
}

uint64_t hash_round_state(const hearsay_session *h)
{
    hs_device *device = h->model.gradients.device;
    uint64_t hash = 0;
    float values[COUNT];
    for (const hs_saved_vector *v = hs_rounds_saved_vectors(&h->rounds); v->name; v++) {
        ok(device->copy(device, values, v->data, v->count * sizeof(float)));
        hash = hash_bytes(hash, values, v->count * sizeof(float));
    }
    return hash;
}

bool has_overflowed(const learner *l)
{
    bool is_finite = true;
    for (size_t i = 0; i < COUNT; i++)
        is_finite &= isfinite(*grad_of(l, i));
    return !is_finite;
}
