/* Tests checkpoint.retune in the simulator. Where a run with no break can have the same settings at
 * each step, the retuned run must give its bits. Elsewhere the tests look at the state itself. */
#include "runtime/lifecycle/session.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

SUITE(retune, QUICK, .init = enter_scratch);

enum { RANKS = 4, SIDE = 12, COUNT = SIDE * SIDE };

/* What a rank holds when it has taken its last step. */
typedef struct {
    float x[COUNT];
    struct {
        char name[32];
        float values[COUNT];
    } vectors[HS_MAX_SAVED_VECTORS];
} holdings;

typedef struct {
    int64_t steps;
    holdings ranks[RANKS];
    const char *log;
} run;

static void train(hearsay_session *h, void *self)
{
    run *r = self;
    holdings *own = &r->ranks[hearsay_rank(h)];
    float grad[COUNT];
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"w", own->x, grad, COUNT, .shape = {SIDE, SIDE}}));
    ok(hearsay_start(h));
    for (int64_t step; (step = hearsay_steps_done(h)) < r->steps;) {
        for (size_t i = 0; i < COUNT; i++)
            grad[i] = own->x[i] - hs_random_signed((uint64_t)(8 * step + hearsay_rank(h)), i);
        ok(hearsay_after_backward(h));
        for (size_t i = 0; i < COUNT; i++)
            own->x[i] -= 0.1F * grad[i];
        ok(hearsay_after_update(h, 0.1));
    }
    const hs_saved_vector *saved = hs_rounds_saved_vectors(&h->rounds);
    for (size_t i = 0; saved[i].name; i++) {
        hs_format(own->vectors[i].name, sizeof own->vectors[i].name, "%s", saved[i].name);
        if (saved[i].data)
            memcpy(own->vectors[i].values, saved[i].data, saved[i].count * sizeof(float));
    }
    close_session(h);
}

static run trained(const char *settings, int ranks, int64_t steps)
{
    run r = {steps};
    r.log = simulate_logged(settings, ranks, train, &r);
    return r;
}

static int directories;

static run saved_at(const char *settings, int64_t step)
{
    return trained(format("%s checkpoint.directory=%d checkpoint.every=%d", settings, ++directories,
                          (int)step),
                   RANKS, step);
}

/* Resumes the latest of those checkpoints. With 0 steps, the run shows the state that it starts
 * with. */
static run retuned(const char *settings, const char *changes, int ranks, int64_t steps)
{
    return trained(format("%s %s checkpoint.directory=%d checkpoint.every=0 checkpoint.retune=yes",
                          settings, changes, directories),
                   ranks, steps);
}

static void expect_same_models(const run *a, const run *b, const char *what)
{
    for (int rank = 0; rank < RANKS; rank++)
        cr_expect_arr_eq(a->ranks[rank].x, b->ranks[rank].x, sizeof a->ranks->x, "%s", what);
}

static const float *vector(const run *r, int rank, const char *name)
{
    size_t i = 0;
    while (i < HS_MAX_SAVED_VECTORS - 1 && strcmp(r->ranks[rank].vectors[i].name, name) != 0)
        i++;
    cr_assert_str_eq(r->ranks[rank].vectors[i].name, name);
    return r->ranks[rank].vectors[i].values;
}

static const float ZEROS[COUNT];

static void expect_kept(const run *before, const char *was, const run *after, const char *is)
{
    cr_expect_arr_neq(vector(before, 1, was), ZEROS, sizeof ZEROS, "%s", was);
    for (int rank = 0; rank < RANKS; rank++)
        cr_expect_arr_eq(vector(after, rank, is), vector(before, rank, was), sizeof ZEROS, "%s",
                         is);
}

#define DILOCO "algorithm.name=diloco algorithm.period=4 "

Test(retune, a_new_period_gives_the_bits_of_a_schedule_that_changes_there)
{
    const char *all[] = {DILOCO,
                         DILOCO "algorithm.overlap=2 compression.method=int8",
                         DILOCO "algorithm.fragments=2 algorithm.overlap=1",
                         DILOCO "compression.method=topk compression.density=0.2",
                         DILOCO "topology.replica_size=2 algorithm.overlap=1",
                         "algorithm.period=4 algorithm.name=choco compression.density=0.2",
                         "algorithm.period=4 algorithm.name=cocod compression.method=bf16",
                         "algorithm.period=4 algorithm.name=elastic",
                         "algorithm.period=4 algorithm.name=push_sum topology.graph=star"};
    for (size_t i = 0; i < HS_COUNT(all); i++) {
        run unbroken = trained(format("%s algorithm.schedule=12:6", all[i]), RANKS, 33);
        saved_at(all[i], 12);
        run resumed = retuned(all[i], "algorithm.period=6", RANKS, 33);
        expect_same_models(&resumed, &unbroken, all[i]);
        expect_text(resumed.log, "algorithm.period was 4, and is now 6");
        cr_expect_null(strstr(resumed.log, "drops"), "%s", resumed.log);
    }
}

/* Up to the checkpoint, the changed settings have had no effect. */
Test(retune, the_first_round_in_flight_goes_on_under_the_new_settings)
{
    const struct {
        const char *settings, *changes;
        int64_t step;
    } cases[] = {
        /* The round is unsent. */
        {DILOCO "algorithm.overlap=2", "algorithm.overlap=0", 4},
        {DILOCO "algorithm.overlap=2", "algorithm.outer_lr=0.4", 4},
        {DILOCO "algorithm.overlap=2", "compression.method=topk algorithm.overlap=1", 4},
        {DILOCO "algorithm.overlap=2", "algorithm.period=5", 4},
        {DILOCO "algorithm.overlap=2", "algorithm.name=bmuf", 4},
        /* It has been transferred, and the new overlap is just over. */
        {DILOCO "algorithm.overlap=3", "algorithm.overlap=2", 6},
        {DILOCO "algorithm.overlap=3 topology.replica_size=2", "algorithm.overlap=1", 5},
        {DILOCO "algorithm.period=8 algorithm.fragments=2 algorithm.overlap=3 algorithm.blend=0.3",
         "algorithm.overlap=2", 6},
        /* There is none yet. */
        {DILOCO, "algorithm.overlap=2 compression.method=int8", 3},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        run unbroken = trained(format("%s %s", cases[i].settings, cases[i].changes), RANKS, 23);
        saved_at(cases[i].settings, cases[i].step);
        run resumed = retuned(cases[i].settings, cases[i].changes, RANKS, 23);
        expect_same_models(&resumed, &unbroken, cases[i].changes);
        bool is_dropped = strstr(cases[i].changes, "period") != NULL;
        cr_expect_eq(strstr(resumed.log, "drops the round in flight") != NULL, is_dropped);
    }
}

Test(retune, ending_an_overlap_applies_the_fragment_in_flight)
{
    const char *settings = DILOCO "algorithm.period=8 algorithm.fragments=2 algorithm.overlap=3";
    run before = saved_at(settings, 10);
    run after = retuned(settings, "algorithm.overlap=0 algorithm.fragments=1", RANKS, 0);
    const float *x = before.ranks[2].x, *result = vector(&before, 2, "overlap_result");
    size_t second = hs_dense_fragment(COUNT, 1, 2).first;
    for (size_t i = 0; i < COUNT; i++)
        cr_assert_eq(after.ranks[2].x[i],
                     i < second ? x[i] : result[i] + 0.5F * (x[i] - result[i]));
    cr_expect_arr_neq(after.ranks[2].x, x, sizeof ZEROS);
    expect_kept(&before, "m", &after, "m");
}

Test(retune, error_feedback_is_kept_across_compressors_and_dropped_with_the_last)
{
    const char *settings = DILOCO "compression.method=topk";
    run before = saved_at(settings, 10);
    run after = retuned(settings, "compression.method=int8 algorithm.outer_lr=0.3", RANKS, 0);
    expect_same_models(&after, &before, settings);
    expect_kept(&before, "residual", &after, "residual");
    after = retuned(settings, "compression.method=none", RANKS, 0);
    expect_kept(&before, "z", &after, "z");
    expect_kept(&before, "m", &after, "m");
    expect_text(after.log, "retuning drops hearsay/residual");

    settings = "algorithm.name=allreduce compression.method=lowrank compression.rank=2";
    before = saved_at(settings, 10);
    after = retuned(settings, "compression.method=bf16", RANKS, 0);
    expect_kept(&before, "residual", &after, "gradient_residual");
    expect_text(retuned(settings, "compression.rank=1", RANKS, 14).log, "drops hearsay/lowrank_q");
}

Test(retune, lowrank_keeps_the_error_feedback_only_of_what_it_factors)
{
    const char *settings = "algorithm.name=allreduce compression.method=topk";
    run before = saved_at(settings, 10);
    run after = retuned(settings, "compression.method=lowrank compression.rank=2", RANKS, 0);
    expect_kept(&before, "residual", &after, "residual");
    cr_expect_null(strstr(after.log, "drops"), "%s", after.log);
    after = retuned(settings, "compression.method=lowrank compression.rank=6", RANKS, 0);
    cr_expect_arr_eq(vector(&after, 1, "residual"), ZEROS, sizeof ZEROS);
    expect_text(after.log, "drops any error feedback of the tensors that lowrank sends whole");
}

Test(retune, a_new_compressor_starts_from_a_reference_that_all_ranks_share)
{
    const char *settings = "algorithm.name=local_sgd algorithm.period=4";
    run before = saved_at(settings, 10);
    run after = retuned(settings, "compression.method=topk", RANKS, 0);
    for (int rank = 0; rank < RANKS; rank++)
        cr_expect_arr_eq(vector(&after, rank, "last_result"), before.ranks[0].x, sizeof ZEROS);
    after = retuned(settings, "compression.method=topk", RANKS, 12);
    cr_expect_arr_eq(after.ranks[3].x, after.ranks[0].x, sizeof ZEROS);
}

Test(retune, choco_keeps_its_copies_unless_the_graph_changes)
{
    const char *settings = "algorithm.name=choco algorithm.period=2";
    run before = saved_at(settings, 10);
    run after = retuned(settings, "compression.method=sign", RANKS, 0);
    expect_kept(&before, "x_hat", &after, "x_hat");
    expect_kept(&before, "s", &after, "s");
    after = retuned(settings, "topology.graph=complete", RANKS, 0);
    expect_same_models(&after, &before, settings);
    cr_expect_arr_eq(vector(&after, 2, "x_hat"), vector(&before, 0, "x_hat"), sizeof ZEROS);
    cr_expect_arr_eq(vector(&after, 2, "s"), ZEROS, sizeof ZEROS);
    expect_text(after.log, "repairs the algorithm's state for the new graph");
}

Test(retune, another_algorithm_or_fewer_ranks_start_from_the_mean_model)
{
    run before = saved_at(DILOCO, 10);
    float mean[COUNT] = {0};
    for (size_t i = 0; i < COUNT; i++)
        for (int rank = 0; rank < RANKS; rank++)
            mean[i] += before.ranks[rank].x[i] / RANKS;
    run after = retuned(DILOCO, "algorithm.name=slowmo", RANKS, 0);
    cr_expect_arr_eq(after.ranks[3].x, mean, sizeof mean);
    cr_expect_arr_eq(vector(&after, 3, "z"), mean, sizeof mean);
    cr_expect_arr_eq(vector(&after, 3, "m"), ZEROS, sizeof ZEROS);
    expect_text(after.log, "drops hearsay/algorithm/m, which has no meaning under the new algo");
    cr_expect_null(strstr(after.log, "never mixes"));
    after = retuned(DILOCO, "algorithm.name=allreduce", RANKS, 0);
    expect_text(after.log, "allreduce never mixes the models, but each rank resumes its own state");

    after = retuned(DILOCO, "algorithm.period=7 compression.method=int8", 3, 0);
    cr_expect_arr_eq(after.ranks[2].x, mean, sizeof mean);
    cr_expect_arr_eq(vector(&after, 2, "m"), vector(&before, 0, "m"), sizeof ZEROS);
}

/* Each setting takes over from its neighbour in the table, whatever their kinds of round. */
Test(retune, every_setting_takes_over_from_another_and_stays_near_the_data)
{
    for (size_t i = 0; every_setting(i + 1); i++) {
        if (strstr(every_setting(i), "replica") || strstr(every_setting(i + 1), "replica"))
            continue;
        saved_at(every_setting(i), 12 + (int64_t)i % 2);
        run after = retuned("", every_setting(i + 1), RANKS, 30);
        expect_text(after.log, "resuming from");
        for (size_t j = 0; j < COUNT; j++)
            if (!(after.ranks[1].x[j] > -2 && after.ranks[1].x[j] < 2))
                cr_assert_fail("%s has %g", every_setting(i + 1), after.ranks[1].x[j]);
    }
}

static void be_refused(hearsay_session *h, void *words)
{
    float x[COUNT] = {0};
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"w", x, .count = COUNT, .shape = {SIDE, SIDE}}));
    cr_expect_eq(hearsay_start(h), HEARSAY_ERROR_MISMATCH);
    expect_text(hearsay_last_error(), words);
    close_session(h);
}

Test(retune, a_refusal_points_to_the_key_unless_the_replicas_differ)
{
    saved_at(DILOCO, 4);
    simulate(DILOCO "algorithm.period=5 checkpoint.directory=1", 1, be_refused,
             "this run has 5. To resume all the same, set checkpoint.retune = yes");
    saved_at(DILOCO "topology.replica_size=2", 4);
    simulate(DILOCO "checkpoint.retune=yes checkpoint.directory=2", 1, be_refused,
             "replica_size = 2, and this run has 1. To change that, export");
}

Test(retune, a_change_in_the_programs_own_keys_is_logged)
{
    saved_at(DILOCO "train.lr=1e-3 train.batch=32 train.gone=1 train.data=a\\b\"\xff", 4);
    const char *log = trained(DILOCO "train.lr=0.001 train.batch=64 train.new=x "
                                     "train.data=a\\b\"\xff checkpoint.directory=1",
                              RANKS, 0)
                          .log;
    expect_text(log, "train.batch has changed from 32 to 64");
    expect_text(log, "train.gone has changed from 1 to unset");
    expect_text(log, "train.new has changed from unset to x");
    cr_expect(!strstr(log, "train.lr") && !strstr(log, "train.data"), "%s", log);
}
