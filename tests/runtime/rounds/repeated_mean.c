/* hearsay_average_gradients, which repeats the mean of the gradients within a step. */
#include "tests/support/learner.h"
#include "tests/support/process.h"
#include "tests/support/simulation.h"

#include <math.h>

SUITE(repeated_mean, QUICK, .init = enter_scratch);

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
        fill_gradients(&l, 1);
        ok(average_learner(&l));
        for (int batch = 100; batch < 102; batch++) {
            for (size_t i = 0; i < COUNT; i++) {
                expected[i] = *grad_of(&l, i);
                for (int other = lowest; other < lowest + a->count; other++)
                    expected[i] += sample_gradient(other, batch, i) / (float)a->count;
                *grad_of(&l, i) += sample_gradient(rank, batch, i);
            }
            MIRRORED(&l.mirror, hearsay_average_gradients(h));
            for (size_t i = 0; i < COUNT; i++)
                REQUIRE(fabsf(*grad_of(&l, i) - expected[i]) < 2e-9F);
        }
        end_learner_step(&l);
    }
    finish_learner(&l);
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
    uint64_t before = hash_round_state(h);
    fill_gradients(&l, 8);
    ok(average_learner(&l));
    REQUIRE(hash_round_state(h) != before);
    *grad_of(&l, 3) += hearsay_rank(h) == 1 ? INFINITY : 0;
    ok(hearsay_average_gradients(h));
    REQUIRE(has_overflowed(&l) && hash_round_state(h) == before);
    end_learner_step(&l);
    finish_learner(&l);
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
    ok(average_learner(&l));
    hearsay_status status = hearsay_rank(h) == 1 ? hearsay_average_gradients(h) : HEARSAY_OK;
    status = status < 0 ? status : hearsay_after_update(h, 0.1);
    status = status < 0 ? status : *(int *)steps > 1 ? average_learner(&l) : hearsay_finish(h);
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
    ok(average_learner(&l));
    if (hearsay_rank(h) == 0) {
        compute_for(h, 1);
        hearsay_cancel(h);
        close_learner(&l);
        return;
    }
    *grad_of(&l, 0) = (float)hearsay_rank(h);
    ok(hearsay_average_gradients(h));
    REQUIRE(*grad_of(&l, 0) == 1.5F);
    end_learner_step(&l);
    finish_learner(&l);
}

Test(repeated_mean, goes_on_without_a_rank_that_is_lost)
{
    simulate(METHOD "none faults.on_failure=continue", 3, lose_a_rank, NULL);
}

static void expect_refusal(hearsay_session *h, void *reason)
{
    learner l;
    start_learner(&l, h, ON_HOST, false);
    REFUSED(hearsay_average_gradients(h), "without hearsay_after_backward");
    ok(average_learner(&l));
    REFUSED(hearsay_average_gradients(h), reason);
    end_learner_step(&l);
    finish_learner(&l);
}

Test(repeated_mean, is_refused_where_it_has_no_meaning)
{
    simulate("algorithm.name=dgc", 2, expect_refusal, "dgc");
    simulate(METHOD "none topology.sharded=yes" PAIRS, 2, expect_refusal, "topology.sharded");
}
