/* A NaN or an Inf is named, and reaches neither another rank nor a checkpoint. */
#include "cpu/cpu.h"
#include "tests/support/process.h"
#include "tests/support/resumable_model.h"

#include <math.h>
#include <stdlib.h>

SUITE(nonfinite, SLOW, .init = enter_scratch);

static void require_finite(const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        REQUIRE(isfinite(values[i]));
}

static void require_named(hearsay_status status, const char *words)
{
    if (status != HEARSAY_ERROR_POISON || !strstr(hearsay_last_error(), words) ||
        strncmp(hearsay_last_error(), "rank 2 on ", 10) != 0)
        rank_fails("status %d, and not: %s", status, words);
}

/* Rank 2 may be through, and have failed, before a slow rank is. That one's next calls fail alike.
 */
static void meet_before_poison(hearsay_session *h)
{
    hearsay_status status = hearsay_average(h, NULL, 0);
    if (status != HEARSAY_ERROR_POISON || own_rank() == 2)
        ok(status);
}

/* An Inf weight is a NaN after its own update, so an Inf goes where no gradient does. */
RANK_PROGRAM(poison_rank_2)
{
    for (size_t i = 0; every_setting(i); i++) {
        for (int infinite = 0; infinite < 2; infinite++) {
            twin_mode mode = (i + (size_t)infinite) % 3 ? ON_HOST : ON_OWN_STREAM;
            learner l = start_learner(
                open_session("%s run.log=quiet %s", every_setting(i), argument), mode);
            ok(run_learner(&l, 4));
            meet_before_poison(l.h);
            if (own_rank() == 2)
                *(infinite ? &l.at->model.masters[40] : &l.at->model.weights[2718]) =
                    infinite ? -INFINITY : NAN;
            hearsay_status status = finish_learner(&l, 12);
            require_named(status,
                          infinite ? "tensor 'half \"é\"' has " : "tensor 'weights' has a NaN");
            /* A swap that lands before the next one leaves makes an Inf into a NaN. */
            require_named(status, !infinite                             ? " at index 2718"
                                  : depends_on_timing(every_setting(i)) ? " at index 40"
                                                                        : "an Inf at index 40");
            if (own_rank() != 2) {
                require_finite((float *)&l.at->model,
                               offsetof(learner_model, halves) / sizeof(float));
                require_finite(l.at->grad, LEARNER_WEIGHTS);
            }
            close_learner(&l);
        }
    }
}

Test(nonfinite, every_algorithm_names_the_rank_the_tensor_and_the_index)
{
    run_job((job){"poison_rank_2", 3, "transport.provider=net",
                  "HEARSAY_TEST_FABRIC=small_messages", "compression.scope=tensor"});
}

/* Past the first stripes of each route, and of a compressed message. */
RANK_PROGRAM(poison_a_long_model)
{
    const char *algorithms[] = {"allreduce", "local_sgd", "gossip",
                                "choco compression.density=0.5"};
    for (size_t i = 0; i < HS_COUNT(algorithms); i++) {
        toy t = start_toy(open_session("algorithm.name=%s", algorithms[i]), 700001);
        meet_before_poison(t.h);
        t.x[700000] = own_rank() == 2 ? NAN : 0;
        hearsay_status status = step_toy(&t);
        require_named(status ? status : hearsay_finish(t.h), "at index 700000");
        require_finite(t.x, t.count - (own_rank() == 2));
        close_toy(&t);
    }
}

Test(nonfinite, is_caught_at_the_very_end_of_a_long_model)
{
    run_job((job){"poison_a_long_model", 3});
}

RANK_PROGRAM(poison_what_never_travels)
{
    const char *settings = "algorithm.name=none checkpoint.directory=c checkpoint.every=5";
    learner l = start_learner(open_session("%s", settings), ON_HOST);
    ok(run_learner(&l, 9));
    meet_before_poison(l.h);
    l.at->model.statistics[1] = own_rank() == 2 ? INFINITY : 0;
    require_named(finish_learner(&l, 20), "tensor 'variance' has an Inf at index 1");
    close_learner(&l);
    l = start_learner(open_session("%s", settings), ON_HOST);
    REQUIRE(hearsay_steps_done(l.h) == 5);
    require_finite(l.at->model.statistics, LEARNER_STATISTICS);
    close_learner(&l);
}

Test(nonfinite, never_reaches_a_checkpoint)
{
    run_job((job){"poison_what_never_travels", 3});
}

RANK_PROGRAM(overflow_a_narrow_wire)
{
    toy t = start_toy(open_session("algorithm.name=gossip compression.method=fp16"), 100);
    meet_before_poison(t.h);
    t.x[3] = own_rank() == 2 ? 1e6F : 0;
    hearsay_status status = step_toy(&t);
    require_named(status ? status : hearsay_finish(t.h),
                  "finite, but overflow in what compression.method makes");
    close_toy(&t);
}

Test(nonfinite, that_a_narrow_wire_would_make_is_caught_too)
{
    run_job((job){"overflow_a_narrow_wire", 3});
}

Test(nonfinite, the_scan_knows_every_16_bit_number_at_every_place)
{
    for (hearsay_type type = HEARSAY_FLOAT32; type <= HEARSAY_BFLOAT16; type++) {
        for (uint32_t bits = 0; bits < 1 << 16; bits++) {
            char data[150] = {0}, copy[150] = {0};
            size_t width = hs_width(type), count = 1 + bits % 37,
                   at = 1 + bits / 37 % count * width;
            memcpy(data + at + width - 2, &(uint16_t){(uint16_t)bits}, 2);
            bool finite = isfinite(
                hs_widen((uint16_t)bits, type == HEARSAY_FLOAT32 ? HEARSAY_BFLOAT16 : type));
            if (hs_cpu_is_finite(data + 1, count * width, type, bits % 2 ? copy + 1 : NULL) !=
                    finite ||
                (bits % 2 && memcmp(data, copy, sizeof data) != 0))
                cr_assert_fail("%#x of type %d", bits, type);
        }
    }
}
