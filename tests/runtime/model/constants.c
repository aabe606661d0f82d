/* Tests constants and buffers. tests/runtime/model/layouts.c has them under every algorithm. */
#include "runtime/lifecycle/session.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>

SUITE(constants, QUICK, .init = enter_scratch);

enum { TRAINED = 1000 };

typedef struct {
    size_t count;       /* of the frozen values */
    uint64_t bytes[3];  /* that each rank sent in its rounds */
    uint64_t hashes[3]; /* of the trained values */
} adapter_run;

/* Every third value is that of an attention mask, on which any arithmetic overflows. */
static float frozen_value(int rank, size_t i)
{
    return i % 3 == 0 ? -FLT_MAX : (float)(i + (size_t)rank) / 1024;
}

static void train_adapter(hearsay_session *h, void *self)
{
    adapter_run *r = self;
    int rank = hearsay_rank(h);
    float *frozen = calloc(r->count + 1, sizeof *frozen);
    REQUIRE(frozen);
    for (size_t i = 0; i < r->count; i++)
        frozen[i] = frozen_value(rank, i);
    ok(hearsay_add_tensor(
        h, &(hearsay_tensor){"odd", &(char){1}, .count = 1, HEARSAY_INT8, HEARSAY_CONSTANT}));
    ok(hearsay_add_tensor(
        h, &(hearsay_tensor){"frozen", frozen, .count = r->count, .kind = HEARSAY_CONSTANT}));
    toy t = start_toy(h, TRAINED);
    uint64_t before = hs_rounds_counters(&h->rounds).bytes_sent;
    run_toy(&t, 8);
    r->bytes[rank] = hs_rounds_counters(&h->rounds).bytes_sent - before;
    ok(hearsay_finish(h));
    for (size_t i = 0; i < r->count; i++)
        REQUIRE(frozen[i] == frozen_value(0, i));
    r->hashes[rank] = hash_toy(&t);
    close_toy(&t);
    free(frozen);
}

static adapter_run adapter_trained(const char *settings, int ranks, size_t frozen)
{
    adapter_run r = {frozen};
    simulate(format("algorithm.period=4 %s", settings), ranks, train_adapter, &r);
    return r;
}

Test(constants, a_frozen_tensor_keeps_every_bit_and_changes_none_of_the_trained)
{
    static const char *const settings[] = {"algorithm.name=local_sgd compression.method=sign",
                                           "algorithm.name=allreduce"};
    for (size_t i = 0; i < HS_COUNT(settings); i++) {
        adapter_run with = adapter_trained(settings[i], 3, 4096),
                    without = adapter_trained(settings[i], 3, 0);
        cr_expect_arr_eq(with.hashes, without.hashes, sizeof with.hashes, "%s", settings[i]);
    }
}

/* The constants also take more than one broadcast. */
Test(constants, beside_millions_of_constants_a_round_carries_only_the_trained_values)
{
    adapter_run r = adapter_trained("algorithm.name=diloco", 2, 2200000);
    double per_round = (double)r.bytes[0] / 2;
    cr_expect(per_round >= TRAINED * sizeof(float) && per_round < 1.1 * TRAINED * sizeof(float),
              "%g bytes", per_round);
}

static void start_on_read_only_memory(hearsay_session *h, void *unused)
{
    char *page = hs_map_pages(64, "a constant");
    REQUIRE(page);
    memset(page, 7, 64);
    REQUIRE(mprotect(page, 64, PROT_READ) == 0);
    ok(hearsay_add_tensor(
        h, &(hearsay_tensor){"mapped", page, .count = 16, .kind = HEARSAY_CONSTANT}));
    ok(hearsay_start(h));
    ok(hearsay_after_update(h, 0.1));
    ok(hearsay_finish(h));
    hearsay_close(h);
    hs_unmap_pages(page, 64);
}

Test(constants, a_constant_that_is_right_already_may_be_read_only)
{
    simulate("algorithm.name=local_sgd algorithm.period=1", 2, start_on_read_only_memory, NULL);
}

/* Rank 0 drops out, and rank 1 takes fewer steps than the rest. */
static void count_through_a_loss(hearsay_session *h, void *unused)
{
    int rank = hearsay_rank(h);
    int32_t constant = 7 + rank, counter = 100 * rank;
    ok(hearsay_add_tensor(
        h, &(hearsay_tensor){"constant", &constant, .count = 1, HEARSAY_INT32, HEARSAY_CONSTANT}));
    ok(hearsay_add_tensor(
        h, &(hearsay_tensor){"counter", &counter, .count = 1, HEARSAY_INT32, HEARSAY_BUFFER}));
    toy t = start_toy(h, 10);
    run_toy(&t, 2);
    if (rank == 0) {
        t.x[0] = NAN;
        REQUIRE(step_toy(&t) == HEARSAY_ERROR_POISON);
    } else {
        counter += rank;
        run_toy(&t, rank == 1 ? 2 : 4);
        REQUIRE(hearsay_alive(h, NULL) == hearsay_size(h) - 1 && constant == 7 && counter == rank);
        ok(hearsay_finish(h));
        REQUIRE(constant == 7 && counter == 2);
    }
    close_toy(&t);
}

Test(constants, after_a_loss_buffers_come_from_the_lowest_survivor_with_the_most_steps)
{
    for (int ranks = 4; ranks <= 18; ranks += 14)
        simulate("algorithm.name=local_sgd algorithm.period=1 faults.on_failure=continue", ranks,
                 count_through_a_loss, NULL);
}

/* Each replica's first rank holds three entries, and its second rank one. Replica 0 stops early. */
static void hold_slices(hearsay_session *h, void *unused)
{
    int rank = hearsay_rank(h), place = rank % 2;
    size_t count = place ? 1 : 3;
    int32_t constant[3] = {rank, rank, rank}, counter[3] = {rank, rank, rank};
    hearsay_whole whole = {{4}, {place ? 3 : 0}};
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"constant", constant, .count = count, HEARSAY_INT32,
                                               HEARSAY_CONSTANT, .slice_of = &whole}));
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"counter", counter, .count = count, HEARSAY_INT32,
                                               HEARSAY_BUFFER, .slice_of = &whole}));
    toy t = start_toy(h, 10);
    REQUIRE(constant[count - 1] == place && counter[count - 1] == place);
    counter[count - 1] = 10 * rank;
    run_toy(&t, rank < 2 ? 1 : 2);
    ok(hearsay_finish(h));
    REQUIRE(constant[count - 1] == place && counter[count - 1] == 10 * (2 + place));
    close_toy(&t);
}

Test(constants, a_slice_comes_from_the_rank_that_holds_it_in_another_replica)
{
    simulate(
        "algorithm.name=local_sgd algorithm.period=1 topology.replica_size=2 topology.external=yes",
        6, hold_slices, NULL);
}

RANK_PROGRAM(start_with_a_frozen_tensor)
{
    static float frozen[30];
    hearsay_session *h = open_session("algorithm.name=local_sgd");
    hearsay_kind kind = strcmp(argument, "constant") == 0 ? HEARSAY_CONSTANT : HEARSAY_PARAMETER;
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"empty"}));
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"base", frozen, .count = 30, .kind = kind}));
    toy t = start_toy(h, 10);
    close_toy(&t);
}

Test(constants, parameters_without_a_gradient_get_one_warning)
{
    job j = run_job((job){"start_with_a_frozen_tensor", 2, .argument = "parameter"});
    expect_text(j.ranks[0].output,
                "30 of the 40 parameter values have no gradient, beginning with tensor 'base'");
    expect_text(j.ranks[0].output, "HEARSAY_CONSTANT");
    cr_expect_null(strstr(j.ranks[1].output, "HEARSAY_CONSTANT"));
    j = run_job((job){"start_with_a_frozen_tensor", 1, .argument = "constant"});
    cr_expect_null(strstr(j.ranks[0].output, "HEARSAY_CONSTANT"));
}
