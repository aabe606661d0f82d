/* Tests evaluation on the mean model and hearsay_average, neither of which may change the training,
 * and rounds that progress in the background. The ranks are real processes. */
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <math.h>
#include <stdlib.h>

SUITE(evaluation, SLOW | THREADED, .init = enter_scratch);

enum { COUNT = 50 };

static void evaluate(toy *t, bool all_are_training)
{
    double mean[COUNT];
    for (int i = 0; i < COUNT; i++)
        mean[i] = t->x[i];
    uint64_t own = hash_toy(t);
    ok(hearsay_average(t->h, mean, COUNT));
    ok(hearsay_begin_evaluation(t->h));
    for (int i = 0; i < COUNT && all_are_training; i++)
        REQUIRE(fabs(t->x[i] - mean[i]) < 1e-6);
    printf("%a ", t->x[0]);
    t->x[1] = NAN; /* whatever the program does to the mean is undone */
    ok(hearsay_end_evaluation(t->h));
    REQUIRE(hash_toy(t) == own);
}

/* The last rank finishes after 5 steps, and still takes part in the later evaluations. */
RANK_PROGRAM(evaluate_in_mid_run)
{
    for (size_t a = 0; every_algorithm(a); a++) {
        if (depends_on_timing(every_algorithm(a)))
            continue;
        uint64_t hashes[2];
        for (int evaluates = 0; evaluates <= 1; evaluates++) {
            toy t = start_toy(open_session("%s run.log=quiet", every_algorithm(a)), COUNT);
            int steps = hearsay_rank(t.h) == hearsay_size(t.h) - 1 ? 5 : 11;
            for (int step = 1; step <= steps; step++) {
                run_toy(&t, 1);
                if (evaluates && step % 3 != 2)
                    evaluate(&t, step <= 5);
            }
            ok(hearsay_finish(t.h));
            hashes[evaluates] = hash_toy(&t);
            close_toy(&t);
        }
        REQUIRE(hashes[0] == hashes[1]);
    }
}

Test(evaluation, the_mean_model_is_right_and_changes_no_bit_of_the_training)
{
    job j = run_job((job){"evaluate_in_mid_run", 4, "transport.provider=net"});
    expect_text(j.ranks[0].output, "p-");
    cr_expect_str_eq(j.ranks[0].output, j.ranks[2].output);
}

/* Every step adds 1, so the mean model counts all ranks' steps, whatever the order of exchanges. */
RANK_PROGRAM(evaluate_between_async_exchanges)
{
    enum { LONG = 70001 };
    toy t = start_toy(open_session("algorithm.name=async_gossip checkpoint.directory=c "
                                   "checkpoint.every=25 checkpoint.keep=9"),
                      LONG);
    int rank = hearsay_rank(t.h);
    float first = t.x[LONG - 1];
    for (int step = 1; step <= (rank == 3 ? 10 : 60); step++) {
        t.x[LONG - 1] += 1;
        hs_sleep(0.0005 * rank);
        ok(hearsay_after_update(t.h, 0.1));
        if (step % 20 != 0)
            continue;
        uint64_t own = hash_toy(&t);
        ok(hearsay_begin_evaluation(t.h));
        REQUIRE(fabsf(t.x[LONG - 1] - first - (float)(3 * step + 10) / 4) < 1e-3F);
        ok(hearsay_end_evaluation(t.h));
        REQUIRE(hash_toy(&t) == own);
    }
    ok(hearsay_finish(t.h));
    REQUIRE(fabsf(t.x[LONG - 1] - first - 47.5F) < 1e-3F);
    printf("first=%.6f\n", first);
    close_toy(&t);
}

Test(evaluation, under_async_gossip_the_mean_model_and_a_checkpoint_count_every_step_once)
{
    job j = run_job((job){"evaluate_between_async_exchanges", 4});
    process p = shell(
        HEARSAY " export c/step-000000050 m >/dev/null && echo last=$(tail -c 4 m | od -An -f)");
    cr_expect_float_eq(number_after(p.output, "last=") - number_after(j.ranks[0].output, "first="),
                       40, 1e-3);
}

RANK_PROGRAM(stop_early_together)
{
    toy t = start_toy(open_session("algorithm.name=elastic algorithm.period=3"), COUNT);
    int rank = hearsay_rank(t.h);
    for (double loss = INFINITY; rank < 2 && loss > 10;) {
        run_toy(&t, 1);
        loss = 100.0 / (double)hearsay_steps_done(t.h) * (rank == 0 ? 0.5 : 1.5);
        ok(hearsay_average(t.h, &loss, 1));
    }
    ok(hearsay_finish(t.h));
    double steps = (double)hearsay_steps_done(t.h);
    REQUIRE(steps == (rank < 2 ? 10 : 0)); /* the finished rank stayed out of the mean */
    ok(hearsay_average(t.h, &steps, 1));
    REQUIRE(steps == 20.0 / 3);
    close_toy(&t);
}

Test(evaluation, ranks_stop_early_together_on_a_mean_loss)
{
    run_job((job){"stop_early_together", 3});
}

RANK_PROGRAM(call_differently)
{
    toy t = start_toy(open_session("algorithm.period=8"), COUNT);
    bool odd = hearsay_rank(t.h) == 1;
    double values[3] = {0};
    run_toy(&t, odd && strcmp(argument, "step") == 0 ? 7 : 9 + odd);
    if (odd && strcmp(argument, "call") == 0)
        ok(hearsay_begin_evaluation(t.h));
    ok(hearsay_average(t.h, values, odd && strcmp(argument, "count") == 0 ? 3 : 2));
    close_toy(&t);
}

Test(evaluation, mismatched_calls_are_named_on_every_rank)
{
    run_job((job){"call_differently", 3, "algorithm.name=gossip", .argument = "harmless"});
    const char *cases[][3] = {
        {"gossip", "call",
         "rank 1 called hearsay_begin_evaluation, but rank 0 called hearsay_average"},
        {"gossip", "count", "rank 1 gave hearsay_average 3 values, but rank 0 gave it 2"},
        {"gossip", "step", "rank 1 called hearsay_average after step 7, but rank"},
        {"elastic", "step", "went on to the round of step 8"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        job j = {"call_differently", 3, format("algorithm.name=%s", cases[i][0]), NULL,
                 cases[i][1]};
        start_job(&j);
        await_job(&j);
        for (int rank = 0; rank < j.size; rank++) {
            expect_text(j.ranks[rank].output, "status=-3");
            expect_text(j.ranks[rank].output, cases[i][2]);
        }
    }
}

/* Rank 0's round returns before rank 1 has begun. Rank 1's second round needs the first to be
 * complete, while rank 0 makes no call at all. */
RANK_PROGRAM(overlap)
{
    toy t = start_toy(open_session("algorithm.name=%s", argument), 2000000);
    if (hearsay_rank(t.h) == 0) {
        run_toy(&t, 1);
        announce(format("%s.begun", argument));
        wait_for(format("%s.complete", argument));
    } else {
        wait_for(format("%s.begun", argument));
        run_toy(&t, 2);
        announce(format("%s.complete", argument));
    }
    ok(hearsay_finish(t.h));
    close_toy(&t);
}

Test(evaluation, the_all_reduce_runs_while_the_program_computes)
{
    run_job((job){"overlap", 2, .argument = "elastic"});
    run_job((job){"overlap", 2, "transport.provider=net", .argument = "async_bmuf"});
}

/* From 16 ranks up, barriers use a tree, and a gossip job's mean model uses a chain. */
RANK_PROGRAM(average_on_many_ranks)
{
    toy t = start_toy(
        open_session("algorithm.name=gossip algorithm.period=9 transport.provider=net"), 70000);
    int rank = hearsay_rank(t.h), size = hearsay_size(t.h);
    double value = rank * rank;
    ok(hearsay_average(t.h, &value, 1));
    REQUIRE(value == 88);
    for (size_t i = 0; i < t.count; i++)
        t.x[i] = hs_random_signed((uint64_t)rank, i);
    ok(hearsay_begin_evaluation(t.h));
    for (size_t i = 0; i < t.count; i += 97) {
        float sum = 0;
        for (int other = 0; other < size; other++)
            sum += hs_random_signed((uint64_t)other, i);
        REQUIRE(t.x[i] == sum / (float)size);
    }
    ok(hearsay_end_evaluation(t.h));
    REQUIRE(hearsay_average(t.h, &value, rank != 15) == HEARSAY_ERROR_MISMATCH);
    REQUIRE(strstr(hearsay_last_error(), "rank 15 gave hearsay_average 0 values"));
    close_toy(&t);
}

Test(evaluation, seventeen_ranks_get_the_same_means_and_the_same_errors)
{
    process p = shell(HEARSAY " run -n 17 -- %s", rank_command("average_on_many_ranks"));
    expect_success(p);
}
