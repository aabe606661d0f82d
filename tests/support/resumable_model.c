#include "tests/support/resumable_model.h"

#include "base/floats.h"
#include "base/memory.h"
#include "base/siphash.h"

#define PLACE(field)                                                                               \
    mirror_place(&l.mirror, offsetof(resumable_arrays, field), sizeof l.at->field, mode != ON_HOST)

resumable add_resumable(hearsay_session *h, mirror_mode mode)
{
    resumable l = {h, mirror_open(h, sizeof(resumable_arrays), mode)};
    l.at = (resumable_arrays *)l.mirror.host;
    for (size_t i = 0; i < RESUMABLE_WEIGHTS; i++)
        l.at->model.weights[i] = hs_random_signed(100 + (uint64_t)hearsay_rank(h), i);
    const hearsay_tensor tensors[] = {
        {"weights", PLACE(model.weights), PLACE(grad), RESUMABLE_WEIGHTS, .shape = {30, 100}},
        {"half \"é\"", PLACE(model.halves), NULL, RESUMABLE_HALVES, HEARSAY_BFLOAT16,
         .master = PLACE(model.masters)},
        {"position", &l.at->position, NULL, sizeof l.at->position, HEARSAY_BYTES, HEARSAY_STATE},
        {"empty"},
        {"variance", PLACE(model.statistics), NULL, RESUMABLE_STATISTICS,
         .kind = HEARSAY_STATISTIC},
        {"velocity", PLACE(velocity), NULL, RESUMABLE_WEIGHTS, .kind = HEARSAY_STATE},
    };
    for (size_t i = 0; i < HS_COUNT(tensors); i++)
        ok(hearsay_add_tensor(h, &tensors[i]));
    return l;
}

resumable start_resumable(hearsay_session *h, mirror_mode mode)
{
    resumable l = add_resumable(h, mode);
    MIRRORED(&l.mirror, hearsay_start(h));
    return l;
}

static hearsay_status pulled(resumable *l, hearsay_status status)
{
    mirror_download(&l->mirror);
    return status;
}

hearsay_status step_resumable(resumable *l)
{
    resumable_arrays *a = l->at;
    uint64_t sample = 1000 * a->position++ + (uint64_t)hearsay_rank(l->h);
    float lr = 0.05F / (1 + 0.01F * (float)hearsay_steps_done(l->h));
    for (size_t i = 0; i < RESUMABLE_WEIGHTS; i++)
        a->grad[i] = a->model.weights[i] - hs_random_signed(sample, i);
    a->model.statistics[a->position % RESUMABLE_STATISTICS] += 0.1F * hs_random_signed(sample, 0);
    mirror_upload(&l->mirror);
    HS_TRY(pulled(l, hearsay_after_backward(l->h)));
    for (size_t i = 0; i < RESUMABLE_WEIGHTS; i++) {
        a->velocity[i] = 0.5F * a->velocity[i] + a->grad[i];
        a->model.weights[i] -= lr * a->velocity[i];
    }
    for (size_t i = 0; i < RESUMABLE_HALVES; i++) {
        a->model.masters[i] += lr * hs_random_signed(sample, i);
        a->model.halves[i] = hs_narrow(a->model.masters[i], HEARSAY_BFLOAT16);
    }
    mirror_upload(&l->mirror);
    return pulled(l, hearsay_after_update(l->h, lr));
}

hearsay_status run_resumable(resumable *l, int64_t steps)
{
    hearsay_status status = HEARSAY_OK;
    while (status == HEARSAY_OK && hearsay_steps_done(l->h) < steps)
        status = step_resumable(l);
    return status;
}

hearsay_status finish_resumable(resumable *l, int64_t steps)
{
    HS_TRY(run_resumable(l, steps));
    mirror_upload(&l->mirror);
    return pulled(l, hearsay_finish(l->h));
}

uint64_t close_resumable(resumable *l)
{
    uint64_t hash = hs_siphash((uint64_t[]){0, 0}, &l->at->model, sizeof l->at->model);
    close_session(l->h);
    mirror_close(&l->mirror);
    return hash;
}

uint64_t train_resumable(const char *settings, int64_t steps)
{
    resumable l = start_resumable(open_session("%s", settings), ON_HOST);
    ok(finish_resumable(&l, steps));
    return close_resumable(&l);
}
