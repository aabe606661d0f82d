/* hearsay_set_loss_scale and hearsay_average_gradients, under every payload of the gradients. */
#include "base/floats.h"
#include "runtime/checkpoint/directory.h"
#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <math.h>
#include <stdlib.h>

SUITE(loss_scale, QUICK, .init = enter_scratch);
SUITE(repeated_mean, QUICK, .init = enter_scratch);

enum { SIDE = 32, MATRIX = SIDE * SIDE, COUNT = MATRIX + 200, STEPS = 6, MOST_RANKS = 4 };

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

static float *grad_of(const learner *l, size_t i)
{
    return (float *)l->mirror.host + i + (i < MATRIX ? 0 : l->gap);
}

static void start_learner(learner *l, hearsay_session *h, mirror_mode mode, bool marks)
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

static void close_learner(learner *l)
{
    hearsay_close(l->h);
    mirror_close(&l->mirror);
}

static void finish(learner *l)
{
    MIRRORED(&l->mirror, hearsay_finish(l->h));
    close_learner(l);
}

static float sample(int rank, int64_t batch, size_t i)
{
    return 0.001F * hs_random_signed(10 * (uint64_t)batch + (uint64_t)rank, i);
}

static void fill(const learner *l, float scale)
{
    for (size_t i = 0; i < COUNT; i++)
        *grad_of(l, i) = scale * sample(hearsay_rank(l->h), hearsay_steps_done(l->h), i);
}

static hearsay_status average(learner *l)
{
    mirror_upload(&l->mirror);
    if (l->marks)
        ok(hearsay_gradient_ready(l->h, "b"));
    HS_TRY(hearsay_after_backward(l->h));
    mirror_download(&l->mirror);
    return HEARSAY_OK;
}

static void end_step(learner *l)
{
    MIRRORED(&l->mirror, hearsay_after_update(l->h, 0.1));
}

/* Of everything that Hearsay keeps from step to step. */
static uint64_t hash_state(const hearsay_session *h)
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

static bool has_overflowed(const learner *l)
{
    bool is_finite = true;
    for (size_t i = 0; i < COUNT; i++)
        is_finite &= isfinite(*grad_of(l, i));
    return !is_finite;
}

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
    uint64_t before = hash_state(l->h);
    fill(l, scale);
    if (hearsay_rank(l->h) == hearsay_size(l->h) - 1)
        *grad_of(l, entry) = entry % 2 ? INFINITY : NAN;
    ok(average(l));
    REQUIRE(has_overflowed(l) &&
            (l->h->config.round != HS_ROUND_GRADIENTS || hash_state(l->h) == before));
    end_step(l);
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
        fill(&l, scale);
        ok(average(&l));
        for (size_t i = 0; i < count; i++)
            mean[i] = *grad_of(&l, first + i) / scale;
        r->hashes[hearsay_rank(h)][step] = hash_bytes(0, mean, count * sizeof(float));
        end_step(&l);
    }
    if (r->scales && !h->writer.directory) {
        skip_a_step(&l, scales[STEPS - 1], 5);
        skip_a_step(&l, scales[STEPS - 1], COUNT - 2);
    }
    finish(&l);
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
        uint64_t before = hash_state(h);
        ok(hearsay_set_loss_scale(h, scale));
        for (size_t i = 0; i < MATRIX; i++)
            m.grad[i] = hs_narrow(scale * 40000, HEARSAY_FLOAT16);
        ok(hearsay_after_backward(h));
        REQUIRE(halves_are_finite(&m) == (step != 2) && (hash_state(h) == before) == (step == 2));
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
            m.grad[i] = hs_narrow(scale * (m.master[i] + 100 * sample(hearsay_rank(h), step, i)),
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
        status = average(&l);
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
        fill(&l, (float)(1 << step));
        ok(average(&l));
        REQUIRE(!has_overflowed(&l));
        end_step(&l);
    }
    finish(&l);
}

Test(loss_scale, ranks_that_have_finished_need_no_scale)
{
    const char *cases[] = {METHOD "none", METHOD "int8", METHOD "topk", METHOD "lowrank"};
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        simulate(cases[i], 3, finish_early, NULL);
}

static void refused(hearsay_status status, const char *text)
{
    REQUIRE(status == HEARSAY_ERROR_USAGE && strstr(hearsay_last_error(), text));
}

static void give_bad_scales(hearsay_session *h, void *unused)
{
    const double bad[] = {0, -1, NAN, INFINITY, 1e39, 1e-39};
    learner l;
    start_learner(&l, h, ON_HOST, false);
    for (size_t i = 0; i < HS_COUNT(bad); i++)
        refused(hearsay_set_loss_scale(h, bad[i]), "but it must be from");
    ok(hearsay_set_loss_scale(h, 3));
    ok(hearsay_gradient_ready(h, "b"));
    ok(hearsay_set_loss_scale(h, 3));
    refused(hearsay_set_loss_scale(h, 2), "between hearsay_gradient_ready and");
    ok(average(&l));
    end_step(&l);
    finish(&l);
}

Test(loss_scale, a_bad_or_late_scale_is_refused)
{
    simulate(METHOD "bf16", 2, give_bad_scales, NULL);
}

/* ---- hearsay_average_gradients ---- */

typedef struct {
    int first, count;
    mirror_mode mode;
} accumulation;

/* The ranks from `first` on train, in groups of `count`. The others finish at once. */
static void accumulate(hearsay_session *h, void *self)
{
    const accumulation *a = self;
    int rank = hearsay_rank(h), lowest = rank - (rank - a->first) % a->count;
    learner l;
    start_learner(&l, h, a->mode, true);
    for (int step = 0; rank >= a->first && step < 2; step++) {
        float expected[COUNT];
        fill(&l, 1);
        ok(average(&l));
        for (int batch = 100; batch < 102; batch++) {
            for (size_t i = 0; i < COUNT; i++) {
                expected[i] = *grad_of(&l, i);
                for (int other = lowest; other < lowest + a->count; other++)
                    expected[i] += sample(other, batch, i) / (float)a->count;
                *grad_of(&l, i) += sample(rank, batch, i);
            }
            MIRRORED(&l.mirror, hearsay_average_gradients(h));
            for (size_t i = 0; i < COUNT; i++)
                REQUIRE(fabsf(*grad_of(&l, i) - expected[i]) < 2e-9F);
        }
        end_step(&l);
    }
    finish(&l);
}

Test(repeated_mean, is_exact_among_the_ranks_that_average_in_this_step)
{
    simulate(METHOD "none", 3, accumulate, &(accumulation){0, 3});
    simulate(METHOD "int8", 3, accumulate, &(accumulation){1, 2, ON_OWN_STREAM});
    simulate(METHOD "topk", 3, accumulate, &(accumulation){1, 2});
    simulate(METHOD "lowrank", 2, accumulate, &(accumulation){0, 2});
    simulate(METHOD "topk" PAIRS, 6, accumulate, &(accumulation){2, 4});
    simulate("algorithm.name=local_sgd algorithm.warmup=2", 2, accumulate, &(accumulation){0, 2});
    simulate("algorithm.name=diloco" PAIRS, 4, accumulate, &(accumulation){0, 2});
    simulate("algorithm.name=diloco", 2, accumulate, &(accumulation){0, 1});
}

static void overflow_in_the_second_batch(hearsay_session *h, void *unused)
{
    learner l;
    start_learner(&l, h, ON_HOST, false);
    ok(hearsay_set_loss_scale(h, 8));
    uint64_t before = hash_state(h);
    fill(&l, 8);
    ok(average(&l));
    REQUIRE(hash_state(h) != before);
    *grad_of(&l, 3) += hearsay_rank(h) == 1 ? INFINITY : 0;
    ok(hearsay_average_gradients(h));
    REQUIRE(has_overflowed(&l) && hash_state(h) == before);
    end_step(&l);
    finish(&l);
}

Test(repeated_mean, an_overflow_undoes_the_first_mean_too)
{
    simulate(METHOD "topk", 2, overflow_in_the_second_batch, NULL);
    simulate(METHOD "int8", 2, overflow_in_the_second_batch, NULL);
}

/* Rank 1 alone repeats the mean. */
static void repeat_alone(hearsay_session *h, void *steps)
{
    learner l;
    start_learner(&l, h, ON_HOST, false);
    ok(average(&l));
    hearsay_status status = hearsay_rank(h) == 1 ? hearsay_average_gradients(h) : HEARSAY_OK;
    status = status < 0 ? status : hearsay_after_update(h, 0.1);
    status = status < 0 ? status : *(int *)steps > 1 ? average(&l) : hearsay_finish(h);
    REQUIRE(status == HEARSAY_ERROR_MISMATCH &&
            strstr(hearsay_last_error(), "hearsay_average_gradients"));
    close_learner(&l);
}

Test(repeated_mean, a_rank_that_repeats_alone_fails_the_job)
{
    for (int steps = 1; steps <= 2; steps++) {
        simulate(METHOD "none", 2, repeat_alone, &steps);
        simulate("algorithm.name=diloco algorithm.period=9" PAIRS, 2, repeat_alone, &steps);
    }
}

static void lose_a_rank(hearsay_session *h, void *unused)
{
    learner l;
    start_learner(&l, h, ON_HOST, false);
    ok(average(&l));
    if (hearsay_rank(h) == 0) {
        compute_for(h, 1);
        hearsay_cancel(h);
        close_learner(&l);
        return;
    }
    *grad_of(&l, 0) = (float)hearsay_rank(h);
    ok(hearsay_average_gradients(h));
    REQUIRE(*grad_of(&l, 0) == 1.5F);
    end_step(&l);
    finish(&l);
}

Test(repeated_mean, goes_on_without_a_rank_that_is_lost)
{
    simulate(METHOD "none faults.on_failure=continue", 3, lose_a_rank, NULL);
}

static void expect_refusal(hearsay_session *h, void *reason)
{
    learner l;
    start_learner(&l, h, ON_HOST, false);
    refused(hearsay_average_gradients(h), "without hearsay_after_backward");
    ok(average(&l));
    refused(hearsay_average_gradients(h), reason);
    end_step(&l);
    finish(&l);
}

Test(repeated_mean, is_refused_where_it_has_no_meaning)
{
    simulate("algorithm.name=dgc", 2, expect_refusal, "dgc");
    simulate(METHOD "none topology.sharded=yes" PAIRS, 2, expect_refusal, "topology.sharded");
}
