/* Tests run.sum_order = tree: its bits on any number of ranks, what it covers, and how few ranks it
 * connects. tests/transport/collectives.c tries each collective algorithm under it. */
#include "base/floats.h"
#include "tests/support/process.h"
#include "tests/support/resumable_model.h"
#include "tests/support/simulation.h"

#include <hearsay/collectives.h>
#include <hearsay/replicas.h>
#include <math.h>
#include <stdlib.h>

SUITE(sum_order, SLOW, .init = enter_scratch);

enum { COUNT = 2500, MOST_RANKS = 1024 };

static const char *in_tree_order(const char *settings)
{
    return format("%s run.sum_order=tree", settings);
}

/* Magnitudes vary widely, so that another order of the sum gives other bits. */
static float entry(int rank, size_t i)
{
    return ldexpf(hs_random_signed((uint64_t)rank, i), (int)(hs_random(i, (uint64_t)rank) % 8));
}

static void fill(float *v, int rank)
{
    for (size_t i = 0; i < COUNT; i++)
        v[i] = entry(rank, i);
}

/* In a large job whole stretches of the tree are then empty. */
static bool has_finished(int rank)
{
    return rank % 5 == 1 || (rank >= 16 && rank < 48);
}

/* The order as the manual gives it. Adding −0 changes nothing, so it stands for a missing rank. */
static float tree_mean(size_t i, int ranks, bool (*is_missing)(int rank))
{
    float sums[MOST_RANKS] = {0};
    int contributors = 0;
    for (int rank = 0; rank < ranks; rank++) {
        bool contributes = !is_missing || !is_missing(rank);
        sums[rank] = contributes ? entry(rank, i) : -0.0F;
        contributors += contributes;
    }
    for (int n = ranks; n > 1; n /= 2) {
        float odd = n % 2 ? sums[n - 1] : -0.0F;
        for (int pair = 0; pair < n / 2; pair++)
            sums[pair] = sums[2 * pair] + sums[2 * pair + 1];
        sums[n / 2 - 1] += odd;
    }
    return sums[0] / (float)contributors;
}

/* ---- The bits ---- */

static void average_gradients(hearsay_session *h, void *expected)
{
    toy t = start_toy(h, COUNT);
    if (!has_finished(hearsay_rank(h))) {
        fill(t.grad, hearsay_rank(h));
        ok(hearsay_after_backward(h));
        cr_assert_arr_eq(t.grad, expected, sizeof(float[COUNT]), "%d ranks", hearsay_size(h));
        ok(hearsay_after_update(h, 1));
    }
    ok(hearsay_finish(h));
    close_toy(&t);
}

/* The larger sizes leave nodes over at the first stages, at a stage of eight, and at none. */
Test(sum_order, a_mean_of_the_gradients_has_the_trees_bits_though_some_ranks_have_finished)
{
    static const int sizes[] = {2, 3, 4, 7, 15, 16, 17, 22, 31, 64, 127, 128, 136, 191};
    float expected[COUNT];
    for (size_t k = 0; k < HS_COUNT(sizes); k++) {
        for (size_t i = 0; i < COUNT; i++)
            expected[i] = tree_mean(i, sizes[k], has_finished);
        simulate(in_tree_order("algorithm.name=allreduce"), sizes[k], average_gradients, expected);
    }
}

static void average_model(hearsay_session *h, void *tolerance)
{
    static uint64_t first_hash;
    toy t = start_toy(h, COUNT);
    ok(hearsay_after_backward(h));
    fill(t.x, hearsay_rank(h));
    ok(hearsay_after_update(h, 1));
    for (size_t i = 0; hearsay_rank(h) == 0 && i < COUNT; i++)
        cr_assert_float_eq(t.x[i], tree_mean(i, hearsay_size(h), NULL), *(double *)tolerance);
    uint64_t hash = hash_toy(&t);
    first_hash = hearsay_rank(h) == 0 ? hash : first_hash;
    ok(hearsay_finish(h));
    cr_assert_eq(hash, first_hash);
    close_toy(&t);
}

/* The entries reach 128, and int8 rounds those to multiples of 1. */
Test(sum_order, a_round_takes_the_mean_also_in_low_precision)
{
    struct {
        const char *method;
        double tolerance;
    } cases[] = {{"none", 0}, {"fp16", 0.03}, {"bf16", 0.25}, {"int8", 0.6}};
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        for (int ranks = 7; ranks < 100; ranks *= 3)
            simulate(in_tree_order(
                         format("algorithm.name=local_sgd compression.method=%s", cases[i].method)),
                     ranks, average_model, &cases[i].tolerance);
}

static void run(hearsay_session *h, hearsay_collective c)
{
    ok(hearsay_begin(h, &c, NULL));
}

/* A reduction to a root takes all parts at once, and an all-reduce on many ranks takes stages. The
 * sum of the float16 values is far beyond that type's range. */
static void reduce_by_name(hearsay_session *h, void *unused)
{
    float floats[COUNT];
    uint16_t everywhere[COUNT], at_root[COUNT];
    fill(floats, hearsay_rank(h));
    for (size_t i = 0; i < COUNT; i++)
        everywhere[i] = at_root[i] = hs_narrow(20000 + 50 * floats[i], HEARSAY_FLOAT16);
    run(h, (hearsay_collective){HEARSAY_ALLREDUCE, "a", floats, COUNT, .reduction = HEARSAY_MEAN});
    run(h, (hearsay_collective){HEARSAY_ALLREDUCE, "b", everywhere, COUNT, HEARSAY_FLOAT16,
                                HEARSAY_MEAN});
    run(h,
        (hearsay_collective){HEARSAY_REDUCE, "c", at_root, COUNT, HEARSAY_FLOAT16, HEARSAY_MEAN});
    for (size_t i = 0; hearsay_rank(h) == 0 && i < COUNT; i++) {
        cr_assert_eq(floats[i], tree_mean(i, hearsay_size(h), NULL));
        cr_assert_eq(everywhere[i], at_root[i]);
        cr_assert_float_eq(hs_widen(at_root[i], HEARSAY_FLOAT16), 20000 + 50 * floats[i], 40);
    }
    close_session(h);
}

static void reduce_eagerly(hearsay_session *h, void *unused)
{
    enum { SHORT = 50 };
    float floats[COUNT];
    fill(floats, hearsay_rank(h));
    run(h, (hearsay_collective){HEARSAY_ALLREDUCE, "a", floats, SHORT, .reduction = HEARSAY_MEAN});
    for (size_t i = 0; i < SHORT; i++)
        cr_assert_eq(floats[i], tree_mean(i, hearsay_size(h), NULL));
    close_session(h);
}

Test(sum_order, an_eager_collective_follows_it)
{
    simulate(in_tree_order("algorithm.name=none"), 7, reduce_eagerly, NULL);
}

Test(sum_order, named_collectives_follow_it_and_a_float16_mean_does_not_overflow)
{
    static const int sizes[] = {6, 19, 143};
    for (size_t k = 0; k < HS_COUNT(sizes); k++)
        simulate(in_tree_order("algorithm.name=none"), sizes[k], reduce_by_name, NULL);
}

static void average_in_replica(hearsay_session *h, void *marks)
{
    toy t = start_toy(h, COUNT);
    fill(t.grad, hearsay_rank(h));
    if (marks)
        ok(hearsay_gradient_ready(h, "toy"));
    ok(hearsay_after_backward(h));
    size_t first, count;
    ok(hearsay_slice(h, "toy", &first, &count));
    for (size_t i = first; i < first + count; i++)
        cr_assert_eq(t.grad[i], tree_mean(i, hearsay_size(h), NULL));
    ok(hearsay_after_update(h, 1));
    ok(hearsay_finish(h));
    close_toy(&t);
}

Test(sum_order, a_replica_gets_the_same_bits_by_a_reduce_scatter_as_by_an_allreduce)
{
    const char *settings =
        in_tree_order("algorithm.name=none topology.replica_size=all topology.sharded=yes");
    simulate(settings, 18, average_in_replica, NULL);
    simulate(settings, 18, average_in_replica, "marks");
}

static void train_on(hearsay_session *h, mirror_mode mode, uint64_t *hash)
{
    resumable r = start_resumable(h, mode);
    ok(finish_resumable(&r, 2));
    *hash = close_resumable(&r);
}

static void train_on_host(hearsay_session *h, void *hash)
{
    train_on(h, ON_HOST, hash);
}

static void train_on_gpu(hearsay_session *h, void *hash)
{
    train_on(h, ON_OWN_STREAM, hash);
}

RANK_PROGRAM(print_models_hash)
{
    uint64_t hash;
    train_on_host(open_session("%s", ""), &hash);
    printf("hash %016llx\n", (unsigned long long)hash);
}

Test(sum_order, providers_and_devices_give_the_same_bits_which_rank_order_does_not)
{
    const char *settings = "algorithm.name=diloco compression.method=int8";
    uint64_t simulated, by_rank, on_gpu;
    simulate(in_tree_order(settings), 5, train_on_host, &simulated);
    simulate(settings, 5, train_on_host, &by_rank);
    cr_expect_neq(simulated, by_rank);
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++) {
        const char *all = format("%s transport.provider=%s", in_tree_order(settings), PROVIDERS[i]);
        job j = run_job((job){"print_models_hash", 5, all});
        expect_text(j.ranks[0].output, format("hash %016llx", (unsigned long long)simulated));
    }
    simulate(in_tree_order(settings), 17, train_on_host, &simulated);
    simulate(in_tree_order(settings), 17, train_on_gpu, &on_gpu);
    cr_expect_eq(simulated, on_gpu);
}

Test(sum_order, seeded_faults_break_no_invariant)
{
    const char *settings[] = {"algorithm.name=allreduce", "algorithm.name=diloco",
                              "algorithm.name=local_sgd compression.method=bf16"};
    hs_fault_totals totals = {0};
    for (uint64_t seed = 1; seed <= (SANITIZERS[0] ? 4 : 12); seed++) {
        hs_experiment e = experiment(in_tree_order(settings[seed % 3]), 18);
        cr_assert_eq(hs_simulator_try_faults(e, seed, false, &totals), HEARSAY_OK, "%s",
                     hearsay_last_error());
    }
    cr_expect_gt(totals.reduced, 0);
}

static void lose_the_last_rank(hearsay_session *h, void *unused)
{
    int survivors = hearsay_size(h) - 1;
    toy t = start_toy(h, COUNT);
    if (hearsay_rank(h) == survivors) {
        compute_for(h, 0.1);
        hs_engine_fail(h->engine, hs_fail(HEARSAY_ERROR_SYSTEM, "the test ends this rank"));
        close_toy(&t);
        return;
    }
    for (int step = 0; step < 3; step++) {
        fill(t.grad, hearsay_rank(h));
        ok(hearsay_after_backward(h));
        ok(hearsay_after_update(h, 1));
    }
    for (size_t i = 0; i < COUNT; i++)
        cr_assert_eq(t.grad[i], tree_mean(i, survivors, NULL));
    ok(hearsay_finish(h));
    close_toy(&t);
}

Test(sum_order, the_survivors_of_a_loss_make_a_tree_of_their_own)
{
    simulate(in_tree_order("algorithm.name=allreduce faults.on_failure=continue"), 18,
             lose_the_last_rank, NULL);
}

/* ---- A thousand ranks ---- */

Test(sum_order, on_1024_ranks_a_mean_has_at_most_40_peers_and_fills_the_links)
{
    int ranks = SANITIZERS[0] ? 128 : 1024;
    hs_prediction p;
    hs_conditions conditions = {1.25e9, 5e-5, 25e6, 1};
    cr_assert_eq(hs_simulator_predict(experiment(in_tree_order("algorithm.name=local_sgd"), ranks),
                                      conditions, &p),
                 HEARSAY_OK);
    double least_bytes = 2 * sizeof(float) * conditions.parameters;
    cr_expect_leq(p.busiest.peers, 40);
    cr_expect_float_eq(p.busiest.bytes / least_bytes, 1, 0.02);
    cr_expect_leq(p.seconds, 1.25 * least_bytes / conditions.bandwidth);
    cr_expect_eq(p.disagreement, 0);
}

/* ---- The key ---- */

RANK_PROGRAM(open_and_close)
{
    close_session(open_session("%s", ""));
}

/* Named collectives and the choice of GPUs come before hearsay_start, so the check cannot wait. */
Test(sum_order, ranks_that_disagree_on_it_are_told_when_they_open)
{
    job j = {"open_and_close", 2, "algorithm.name=none"};
    start_rank(&j, 0, "");
    start_rank(&j, 1, "HEARSAY_SET='algorithm.name=none run.sum_order=tree'");
    await_job(&j);
    for (int rank = 0; rank < 2; rank++)
        expect_text(j.ranks[rank].output,
                    "rank 1 has run.sum_order = tree, but rank 0 has run.sum_order = rank");
}

static void resume(hearsay_session *h, void *error)
{
    resumable r = add_resumable(h, ON_HOST);
    hearsay_status status = hearsay_start(h);
    cr_assert_eq(status, error ? HEARSAY_ERROR_MISMATCH : HEARSAY_OK, "%s", hearsay_last_error());
    if (error)
        expect_text(hearsay_last_error(), (const char *)error);
    else
        ok(finish_resumable(&r, hearsay_steps_done(h) + 2));
    close_resumable(&r);
}

Test(sum_order, a_run_resumes_under_another_order_only_if_it_retunes)
{
    const char *settings = "algorithm.name=local_sgd checkpoint.directory=saved";
    simulate(settings, 1, resume, NULL);
    cr_expect_neq(shell("grep -rq sum_order saved").status, 0);
    simulate(in_tree_order(settings), 1, resume, "it has run.sum_order = rank");
    simulate(in_tree_order(format("%s checkpoint.retune=yes", settings)), 1, resume, NULL);
    simulate(in_tree_order(settings), 1, resume, NULL);
    simulate(settings, 1, resume, "it has run.sum_order = tree");
}

static void declare(hearsay_plan *plan)
{
    plan->exchange = HEARSAY_EXCHANGE_MEAN;
    if (plan->option[0] != 7)
        hs_format(plan->refusal, sizeof plan->refusal, "the option was not passed on");
}

Test(sum_order, a_plugin_and_a_program_keep_their_own_keys_of_that_name)
{
    static const hearsay_algorithm own = {
        HEARSAY_PLUGIN_VERSION, "own",
        .options = {{"algorithm.sum_order", HEARSAY_WHOLE, .fallback = "0"}}, .declare = declare};
    ok(hearsay_register_algorithm(&own));
    hs_experiment e = experiment("algorithm.name=own algorithm.sum_order=7 model.sum_order=any", 2);
    hs_config config;
    cr_assert_eq(hs_config_load(&config, e.path, e.override_count, e.overrides, e.ranks),
                 HEARSAY_OK, "%s", hearsay_last_error());
    cr_expect_eq(config.settings[HS_SUM_ORDER].number, HS_RANK_ORDER);
    hs_config_free(&config);
}
