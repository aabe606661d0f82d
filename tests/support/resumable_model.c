#include "tests/support/resumable_model.h"

#include "base/floats.h"
#include "base/memory.h"
#include "base/siphash.h"

#define PLACE(field)                                                                               \
    twin_place(&l.twin, offsetof(learner_arrays, field), sizeof l.at->field, mode != ON_HOST)

learner add_learner(hearsay_session *h, twin_mode mode)
{
    learner l = {h, open_twin(h, sizeof(learner_arrays), mode)};
    l.at = (learner_arrays *)l.twin.host;
    for (size_t i = 0; i < LEARNER_WEIGHTS; i++)
        l.at->model.weights[i] = hs_random_signed(100 + (uint64_t)hearsay_rank(h), i);
    const hearsay_tensor tensors[] = {
        {"weights", PLACE(model.weights), PLACE(grad), LEARNER_WEIGHTS, .shape = {30, 100}},
        {"half \"é\"", PLACE(model.halves), NULL, LEARNER_HALVES, HEARSAY_BFLOAT16,
         .master = PLACE(model.masters)},
        {"position", &l.at->position, NULL, sizeof l.at->position, HEARSAY_BYTES, HEARSAY_STATE},
        {"empty"},
        {"variance", PLACE(model.statistics), NULL, LEARNER_STATISTICS, .kind = HEARSAY_STATISTIC},
        {"velocity", PLACE(velocity), NULL, LEARNER_WEIGHTS, .kind = HEARSAY_STATE},
    };
    for (size_t i = 0; i < HS_COUNT(tensors); i++)
        ok(hearsay_add_tensor(h, &tensors[i]));
    return l;
}

learner start_learner(hearsay_session *h, twin_mode mode)
{
    learner l = add_learner(h, mode);
    AROUND(&l.twin, hearsay_start(h));
    return l;
}

static hearsay_status pulled(learner *l, hearsay_status status)
{
    pull(&l->twin);
    return status;
}

hearsay_status step_learner(learner *l)
{
    learner_arrays *a = l->at;
    uint64_t sample = 1000 * a->position++ + (uint64_t)hearsay_rank(l->h);
    float lr = 0.05F / (1 + 0.01F * (float)hearsay_steps_done(l->h));
    for (size_t i = 0; i < LEARNER_WEIGHTS; i++)
        a->grad[i] = a->model.weights[i] - hs_random_signed(sample, i);
    a->model.statistics[a->position % LEARNER_STATISTICS] += 0.1F * hs_random_signed(sample, 0);
    push(&l->twin);
    HS_TRY(pulled(l, hearsay_after_backward(l->h)));
    for (size_t i = 0; i < LEARNER_WEIGHTS; i++) {
        a->velocity[i] = 0.5F * a->velocity[i] + a->grad[i];
        a->model.weights[i] -= lr * a->velocity[i];
    }
    for (size_t i = 0; i < LEARNER_HALVES; i++) {
        a->model.masters[i] += lr * hs_random_signed(sample, i);
        a->model.halves[i] = hs_narrow(a->model.masters[i], HEARSAY_BFLOAT16);
    }
    push(&l->twin);
    return pulled(l, hearsay_after_update(l->h, lr));
}

hearsay_status run_learner(learner *l, int64_t steps)
{
    hearsay_status status = HEARSAY_OK;
    while (status == HEARSAY_OK && hearsay_steps_done(l->h) < steps)
        status = step_learner(l);
    return status;
}

hearsay_status finish_learner(learner *l, int64_t steps)
{
    HS_TRY(run_learner(l, steps));
    push(&l->twin);
    return pulled(l, hearsay_finish(l->h));
}

uint64_t close_learner(learner *l)
{
    uint64_t hash = hs_siphash((uint64_t[]){0, 0}, &l->at->model, sizeof l->at->model);
    close_session(l->h);
    close_twin(&l->twin);
    return hash;
}

uint64_t train_learner(const char *settings, int64_t steps)
{
    learner l = start_learner(open_session("%s", settings), ON_HOST);
    ok(finish_learner(&l, steps));
    return close_learner(&l);
}
