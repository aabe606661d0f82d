/* Tests the check for NaN and Inf, mostly with real ranks of which rank 2 is given one. The error
 * must name the value's place, and the value must reach neither another rank nor a checkpoint. */
#include "cpu/cpu.h"
#include "tests/fabric/host.h"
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

/* Rank 2 may leave the barrier and fail before a slow rank has left it. The slow rank's later calls
 * then fail with the same error. */
static void barrier_before_poison(hearsay_session *h)
{
    hearsay_status status = hearsay_average(h, NULL, 0);
    if (status != HEARSAY_ERROR_POISON || own_rank() == 2)
        ok(status);
}

/* An Inf weight becomes a NaN in its own update, so the Inf goes into a tensor without a gradient.
 */
RANK_PROGRAM(poison_rank_2)
{
    for (size_t i = 0; every_setting(i); i++) {
        for (int infinite = 0; infinite < 2; infinite++) {
            mirror_mode mode = (i + (size_t)infinite) % 3 ? ON_HOST : ON_OWN_STREAM;
            resumable l = start_resumable(
                open_session("%s run.log=quiet %s", every_setting(i), argument), mode);
            ok(run_resumable(&l, 4));
            barrier_before_poison(l.h);
            if (own_rank() == 2)
                *(infinite ? &l.at->model.masters[40] : &l.at->model.weights[2718]) =
                    infinite ? -INFINITY : NAN;
            hearsay_status status = finish_resumable(&l, 12);
            require_named(status,
                          infinite ? "tensor 'half \"é\"' has " : "tensor 'weights' has a NaN");
            /* An async exchange that is applied before the next is launched turns an Inf into a
             * NaN. */
            require_named(status, !infinite                             ? " at index 2718"
                                  : depends_on_timing(every_setting(i)) ? " at index 40"
                                                                        : "an Inf at index 40");
            if (own_rank() != 2) {
                require_finite((float *)&l.at->model,
                               offsetof(resumable_values, halves) / sizeof(float));
                require_finite(l.at->grad, RESUMABLE_WEIGHTS);
            }
            close_resumable(&l);
        }
    }
}

Test(nonfinite, every_algorithm_names_the_rank_the_tensor_and_the_index)
{
    run_job((job){"poison_rank_2", 3, "transport.provider=net", STAND_IN "small_messages",
                  "compression.scope=tensor"});
}

/* The NaN lies beyond the first chunks of each collective algorithm, and of a compressed message.
 */
RANK_PROGRAM(poison_a_long_model)
{
    const char *algorithms[] = {"allreduce", "local_sgd", "gossip",
                                "choco compression.density=0.5"};
    for (size_t i = 0; i < HS_COUNT(algorithms); i++) {
        toy t = start_toy(open_session("algorithm.name=%s", algorithms[i]), 700001);
        barrier_before_poison(t.h);
        t.x[700000] = own_rank() == 2 ? NAN : 0;
        hearsay_status status = step_toy(&t);
        require_named(status ? status : hearsay_finish(t.h), "at index 700000");
        require_finite(t.x, t.count - (own_rank() == 2));
        close_toy(&t);
    }
}

Test(nonfinite, a_nan_in_the_last_entry_of_a_long_model_is_caught)
{
    run_job((job){"poison_a_long_model", 3});
}

RANK_PROGRAM(poison_what_never_travels)
{
    const char *settings = "algorithm.name=none checkpoint.directory=c checkpoint.every=5";
    resumable l = start_resumable(open_session("%s", settings), ON_HOST);
    ok(run_resumable(&l, 9));
    barrier_before_poison(l.h);
    l.at->model.statistics[1] = own_rank() == 2 ? INFINITY : 0;
    require_named(finish_resumable(&l, 20), "tensor 'variance' has an Inf at index 1");
    close_resumable(&l);
    l = start_resumable(open_session("%s", settings), ON_HOST);
    REQUIRE(hearsay_steps_done(l.h) == 5);
    require_finite(l.at->model.statistics, RESUMABLE_STATISTICS);
    close_resumable(&l);
}

Test(nonfinite, an_inf_that_is_never_sent_does_not_reach_a_checkpoint)
{
    run_job((job){"poison_what_never_travels", 3});
}

RANK_PROGRAM(overflow_an_fp16_payload)
{
    toy t = start_toy(open_session("algorithm.name=gossip compression.method=fp16"), 100);
    barrier_before_poison(t.h);
    t.x[3] = own_rank() == 2 ? 1e6F : 0;
    hearsay_status status = step_toy(&t);
    require_named(status ? status : hearsay_finish(t.h),
                  "finite, but overflow in what compression.method makes");
    close_toy(&t);
}

Test(nonfinite, an_overflow_in_an_fp16_payload_is_caught)
{
    run_job((job){"overflow_an_fp16_payload", 3});
}

Test(nonfinite, the_scan_classifies_every_16_bit_pattern_at_varied_offsets)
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
