/* hearsay_set_loss_scale, under every payload of the gradients. */
#include "base/floats.h"
#include "runtime/checkpoint/directory.h"
#include "tests/support/learner.h"
#include "tests/support/process.h"
#include "tests/support/simulation.h"

#include <math.h>
#include <stdlib.h>

SUITE(loss_scale, QUICK, .init = enter_scratch);

enum { STEPS = 6, MOST_RANKS = 4 };

/* ---- Scales that change ---- */

typedef struct {
    bool scales, marks;
    mirror_mode mode;
    uint64_t hashes[MOST_RANKS][STEPS]; /* of each step's unscaled mean */
    int64_t first_step;
} run;

/* One rank overflows, in one entry, which in a replica belongs to one slice. */
static void skip_a_step(learner *l, float scale, size_t entry)
{
    uint64_t before = hash_round_state(l->h);
    fill_gradients(l, scale);
    if (hearsay_rank(l->h) == hearsay_size(l->h) - 1)
        *grad_of(l, entry) = entry % 2 ? INFINITY : NAN;
    ok(average_learner(l));
    REQUIRE(has_overflowed(l) &&
            (l->h->config.round != HS_ROUND_GRADIENTS || hash_round_state(l->h) == before));
    end_learner_step(l);
}

static void train(hearsay_session *h, void *self)
{
    static const float scales[STEPS] = {65536, 65536, 0.25F, 1024, 1024, 0x1p30F};
    run *r = self;
    learner l;
    start_learner(&l, h, r->mode, r->marks);
    r->first_step = hearsay_steps_done(h);
    size_t first = 0, count = COUNT;
    if (h->config.sharded) {
        first = (size_t)(h->rounds.grad->flat - h->model.gradients.flat);
        count = h->rounds.grad->count;
    }
    for (int64_t step = hearsay_steps_done(h); step < STEPS; step++) {
        float scale = r->scales ? scales[step] : 1, mean[COUNT];
        if (r->scales)
            ok(hearsay_set_loss_scale(h, scale));
        fill_gradients(&l, scale);
        ok(average_learner(&l));
        for (size_t i = 0; i < count; i++)
            mean[i] = *grad_of(&l, first + i) / scale;
        r->hashes[hearsay_rank(h)][step] = hash_bytes(0, mean, count * sizeof(float));
        end_learner_step(&l);
    }
    if (r->scales && !h->writer.directory) {
        skip_a_step(&l, scales[STEPS - 1], 5);
        skip_a_step(&l, scales[STEPS - 1], COUNT - 2);
    }
    finish_learner(&l);
}

static const struct {
    const char *settings;
    int ranks;
} CASES[] = {{METHOD "none", 3},
             {METHOD "bf16", 2},
             {METHOD "fp16", 3},
             {METHOD "int8", 1},
             {METHOD "int8" PAIRS, 4},
             {METHOD "topk", 3},
             {METHOD "topk compression.density=0.9", 3}, /* which goes by an all-reduce */
             {METHOD "topk" PAIRS, 4},
             {METHOD "topk" PAIRS " topology.sharded=yes", 4},
             {METHOD "none" PAIRS " topology.sharded=yes", 4},
             {METHOD "randomk", 2},
             {METHOD "sign", 2},
             {METHOD "qsgd", 2},
             {METHOD "gaussiank", 2},
             {METHOD "sidco", 2},
             {METHOD "lowrank", 3},
             {METHOD "lowrank" PAIRS, 4},
             {"algorithm.name=dgc compression.density=0.01 algorithm.warmup=4", 2},
             {"algorithm.name=dgc compression.density=0.01" PAIRS, 4},
             {"algorithm.name=local_sgd algorithm.warmup=20", 2}};

static void expect_bits_of_unscaled_run(size_t i, mirror_mode mode, bool marks)
{
    run plain = {false, marks, mode}, scaled = {true, marks, mode};
    simulate(CASES[i].settings, CASES[i].ranks, train, &plain);
    simulate(CASES[i].settings, CASES[i].ranks, train, &scaled);
    cr_expect_arr_eq(scaled.hashes, plain.hashes, sizeof plain.hashes, "%s", CASES[i].settings);
}

Test(loss_scale, powers_of_two_change_no_bit_and_an_overflow_leaves_no_trace)
{
    for (size_t i = 0; i < 2 * HS_COUNT(CASES); i++)
        expect_bits_of_unscaled_run(i / 2, ON_HOST, i % 2);
}

Test(loss_scale, the_same_holds_on_a_gpu)
{
    for (size_t i = 0; i < HS_COUNT(CASES); i++)
        expect_bits_of_unscaled_run(i, ON_OWN_STREAM, i % 2);
}

/* The checkpoint is written under other scales than the run that resumes from it has. */
Test(loss_scale, a_checkpoint_holds_residuals_in_unscaled_units)
{
    const char *cases[] = {METHOD "fp16", METHOD "topk", METHOD "lowrank", "algorithm.name=dgc"};
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        const char *settings =
            format("%s checkpoint.directory=%zu checkpoint.every=4", cases[i], i);
        run scaled = {true}, resumed = {false};
        simulate(settings, 2, train, &scaled);
        ok(hs_directory_set_aside(format("%zu", i), STEPS));
        simulate(settings, 2, train, &resumed);
        cr_expect_eq(resumed.first_step, 4);
        cr_expect_eq(resumed.hashes[1][STEPS - 1], scaled.hashes[1][STEPS - 1], "%s", cases[i]);
    }
}

/* ---- float16 gradients ---- */

typedef struct {
    uint16_t w[MATRIX], grad[MATRIX];
    float master[MATRIX];
} halves;

static void start_halves(halves *m, hearsay_session *h)
{
    for (size_t i = 0; i < MATRIX; i++)
        m->master[i] = 0.1F;
    ok(hearsay_add_tensor(
        h, &(hearsay_tensor){"w", m->w, m->grad, MATRIX, HEARSAY_FLOAT16, .master = m->master}));
    ok(hearsay_start(h));
}

static bool halves_are_finite(const halves *m)
{
    bool is_finite = true;
    for (size_t i = 0; i < MATRIX; i++)
        is_finite &= hs_is_finite(hs_widen(m->grad[i], HEARSAY_FLOAT16));
    return is_finite;
}

/* Every gradient is 40000, and the residual makes the second mean 80000. */
static void outgrow_float16(hearsay_session *h, void *unused)
{
    halves m;
    ok(hearsay_set_loss_scale(h, 1));
    start_halves(&m, h);
    for (int step = 1; step <= 3; step++) {
        float scale = step < 3 ? 1 : 0.5F;
        uint64_t before = hash_round_state(h);
        ok(hearsay_set_loss_scale(h, scale));
        for (size_t i = 0; i < MATRIX; i++)
            m.grad[i] = hs_narrow(scale * 40000, HEARSAY_FLOAT16);
        ok(hearsay_after_backward(h));
        REQUIRE(halves_are_finite(&m) == (step != 2) &&
                (hash_round_state(h) == before) == (step == 2));
        ok(hearsay_after_update(h, 0.1));
    }
    hearsay_close(h);
}

Test(loss_scale, a_mean_that_is_too_large_only_for_float16_is_an_overflow)
{
    simulate(METHOD "topk", 2, outgrow_float16, NULL);
    simulate(METHOD "topk" PAIRS, 4, outgrow_float16, NULL);
}

/* The usual rule: halve the scale after an overflow, and double it after a while without one. */
static void descend_with_a_scaler(hearsay_session *h, void *unused)
{
    halves m;
    start_halves(&m, h);
    float scale = 65536;
    int good_steps = 0, skipped = 0;
    double loss = 0;
    for (int64_t step = 0; step < 1500; step++) {
        for (size_t i = 0; i < MATRIX; i++)
            m.grad[i] =
                hs_narrow(scale * (m.master[i] + 100 * sample_gradient(hearsay_rank(h), step, i)),
                          HEARSAY_FLOAT16);
        ok(hearsay_set_loss_scale(h, scale));
        ok(hearsay_after_backward(h));
        bool is_finite = halves_are_finite(&m);
        loss = 0;
        for (size_t i = 0; i < MATRIX; i++) {
            m.master[i] -= is_finite ? 0.005F * hs_widen(m.grad[i], HEARSAY_FLOAT16) / scale : 0;
            loss += (double)m.master[i] * m.master[i] / MATRIX;
        }
        REQUIRE(loss < 0.02); /* twice what it was at first */
        skipped += !is_finite;
        good_steps = is_finite ? good_steps + 1 : 0;
        scale *= !is_finite ? 0.5F : good_steps % 200 == 0 ? 2 : 1;
        ok(hearsay_after_update(h, 0.005));
    }
    REQUIRE(skipped > 0 && skipped < 30 && loss < 0.005);
    hearsay_close(h);
}

Test(loss_scale, error_feedback_follows_a_dynamic_scale)
{
    simulate(METHOD "topk", 2, descend_with_a_scaler, NULL);
    simulate("algorithm.name=dgc algorithm.momentum=0.5 compression.density=0.01", 2,
             descend_with_a_scaler, NULL);
}

/* ---- Ranks that differ ---- */

typedef struct {
    double scales[2][2]; /* of the even and the odd ranks, in two steps; 0 for no call */
    const char *message; /* or NULL if the run succeeds */
} quarrel;

static void give_scales(hearsay_session *h, void *self)
{
    const quarrel *q = self;
    learner l;
    start_learner(&l, h, ON_HOST, true);
    hearsay_status status = HEARSAY_OK;
    for (int step = 0; step < 2 && status == HEARSAY_OK; step++) {
        if (q->scales[hearsay_rank(h) % 2][step] > 0)
            ok(hearsay_set_loss_scale(h, q->scales[hearsay_rank(h) % 2][step]));
        status = average_learner(&l);
        status = status < 0 ? status : hearsay_after_update(h, 0.1);
    }
    status = status < 0 ? status : hearsay_finish(h);
    REQUIRE(q->message
                ? status == HEARSAY_ERROR_MISMATCH && strstr(hearsay_last_error(), q->message)
                : status == HEARSAY_OK);
    close_learner(&l);
}

Test(loss_scale, ranks_that_average_their_gradients_must_have_one_scale)
{
    simulate(METHOD "none", 2, give_scales,
             &(quarrel){{{8}, {4}}, "rank 1 has the loss scale 4, but rank 0 has 8"});
    simulate(METHOD "topk", 2, give_scales,
             &(quarrel){{{8, 8}, {8, 4}},
                        "rank 1 changed its loss scale to 4 for step 2, but rank 0 did not"});
    simulate(METHOD "none", 2, give_scales,
             &(quarrel){{{8}, {0}}, "to 8 for step 1, but rank 1 did not"});
    simulate("algorithm.name=diloco" PAIRS, 4, give_scales,
             &(quarrel){{{8, 8}, {8, 4}}, "have the loss scales 4 and 8"});
    simulate("algorithm.name=diloco algorithm.period=1", 2, give_scales,
             &(quarrel){{{8, 2}, {0, 4}}});
}

static void finish_early(hearsay_session *h, void *unused)
{
    learner l;
    start_learner(&l, h, ON_HOST, false);
    for (int step = 1; step <= 2 * hearsay_rank(h); step++) {
        ok(hearsay_set_loss_scale(h, 1 << step));
        if (step == 3) {
            skip_a_step(&l, 8, 7);
            continue;
        }
        fill_gradients(&l, (float)(1 << step));
        ok(average_learner(&l));
        REQUIRE(!has_overflowed(&l));
        end_learner_step(&l);
    }
    finish_learner(&l);
}

Test(loss_scale, ranks_that_have_finished_need_no_scale)
{
    const char *cases[] = {METHOD "none", METHOD "int8", METHOD "topk", METHOD "lowrank"};
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        simulate(cases[i], 3, finish_early, NULL);
}

static void give_bad_scales(hearsay_session *h, void *unused)
{
    const double bad[] = {0, -1, NAN, INFINITY, 1e39, 1e-39};
    learner l;
    start_learner(&l, h, ON_HOST, false);
    for (size_t i = 0; i < HS_COUNT(bad); i++)
        REFUSED(hearsay_set_loss_scale(h, bad[i]), "but it must be from");
    ok(hearsay_set_loss_scale(h, 3));
    ok(hearsay_gradient_ready(h, "b"));
    ok(hearsay_set_loss_scale(h, 3));
    REFUSED(hearsay_set_loss_scale(h, 2), "between hearsay_gradient_ready and");
    ok(average_learner(&l));
    end_learner_step(&l);
    finish_learner(&l);
}

Test(loss_scale, a_bad_or_late_scale_is_refused)
{
    simulate(METHOD "bf16", 2, give_bad_scales, NULL);
}
