/* Tests that the public collectives give the bits of a serial computation, on random cases
 * (tests/support/collective_batch.h), for many job sizes, providers and devices.
 *
 * HEARSAY_TEST_DRILLS=N runs N times as many cases, and HEARSAY_TEST_SEED selects others.
 */
#include "tests/fabric/host.h"
#include "tests/support/collective_batch.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <inttypes.h>
#include <stdlib.h>

SUITE(random_collectives, SLOW, .init = enter_scratch);
/* These tests depend on the progress thread, so they also run under TSan. */
SUITE(background_collectives, SLOW | THREADED, .init = enter_scratch);

enum { DOZEN = 12, AT_ONCE = 2 * DOZEN };

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

/* Mixes the job's settings into the seed, so that each job has different cases. */
static uint64_t seed_of_job(void)
{
    uint64_t seed = setting("HEARSAY_TEST_SEED", 0);
    const char *parts[] = {getenv("HEARSAY_SET"), getenv("HEARSAY_TEST_FABRIC"), getenv("PLACES")};
    for (size_t i = 0; i < HS_COUNT(parts); i++)
        for (const char *c = parts[i]; c && *c; c++)
            seed = hs_random(seed, (uint64_t)*c);
    return seed;
}

/* PLACES has a digit for each rank, which is its mirror_mode. */
static batch open_ranks_batch(const char *settings)
{
    hearsay_session *h = open_session("run.log=quiet %s", settings);
    const char *places = getenv("PLACES");
    return open_batch(h, places ? (mirror_mode)(places[own_rank()] - '0') : ON_HOST, seed_of_job());
}

static void draw_cases(collective_case *cases, int count, int *drawn, const batch *b,
                       bool are_large)
{
    for (int i = 0; i < count; i++)
        cases[i] = draw_case(seed_of_job(), (*drawn)++, hearsay_size(b->h), are_large);
}

/* The argument is the number of batches, and then the number of large cases. */
RANK_PROGRAM(run_random_collectives)
{
    char *rest;
    long batches = strtol(argument, &rest, 10), large = strtol(rest, NULL, 10);
    batch b = open_ranks_batch("algorithm.name=none");
    collective_case cases[AT_ONCE];
    int drawn = (int)(seed_of_job() % DOZEN);
    for (uint64_t turn = setting("HEARSAY_TEST_DRILLS", 1); turn > 0; turn--) {
        for (long i = 0; i < batches; i++) {
            /* Every third batch is short, so that any operation may come last or alone. */
            int count = i % 3 == 2 ? 1 + drawn % 5 : AT_ONCE;
            draw_cases(cases, count, &drawn, &b, false);
            run_batch(&b, cases, count);
        }
        for (long i = 0; i < large; i += 3) {
            draw_cases(cases, 3, &drawn, &b, true);
            run_batch(&b, cases, 3);
        }
    }
    close_batch(&b);
}

Test(random_collectives, results_match_the_serial_reference_on_1_to_5_ranks)
{
    for (int size = 1; size <= 5; size++)
        run_job((job){"run_random_collectives", size, .argument = size <= 2 ? "6 6" : "5 0"});
}

Test(random_collectives, results_match_the_serial_reference_on_6_to_9_ranks)
{
    for (int size = 6; size <= MAX_MEMBERS; size++)
        run_job((job){"run_random_collectives", size, .argument = "3 0"});
}

Test(random_collectives, results_match_the_serial_reference_on_each_provider)
{
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++)
        run_job((job){"run_random_collectives", 3, format("transport.provider=%s", PROVIDERS[i]),
                      .argument = i < 2 ? "3 12" : "3 0"});
}

Test(random_collectives, results_match_the_serial_reference_under_each_forced_fabric_mode)
{
    for (size_t i = 0; i < HS_COUNT(EACH_SWITCH); i++)
        run_job((job){"run_random_collectives", 3, "transport.provider=net",
                      format(STAND_IN "%s", EACH_SWITCH[i]), "1 0"});
}

Test(random_collectives, results_match_the_serial_reference_on_each_imitated_provider)
{
    for (size_t i = 0; i < HS_COUNT(IMITATED); i++)
        run_job((job){"run_random_collectives", 3, format("transport.provider=%s", IMITATED[i]),
                      plain_fake_host(IMITATED[i]), "1 0"});
}

Test(random_collectives, results_match_the_serial_reference_under_all_forced_fabric_modes)
{
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++)
        run_job((job){"run_random_collectives", 4, format("transport.provider=%s", PROVIDERS[i]),
                      STAND_IN ALL_SWITCHES, "2 0"});
}

Test(random_collectives, results_match_in_stream_order_with_gpus_on_all_or_some_ranks)
{
    run_job((job){"run_random_collectives", 1, NULL, "PLACES=2", "3 0"});
    run_job((job){"run_random_collectives", 3, NULL, "PLACES=212", "6 6"});
    run_job((job){"run_random_collectives", 4, "transport.provider=net",
                  "PLACES=0201 " STAND_IN "mr_local,reorder", "3 3"});
}

/* Runs of similar all-reduces, which can be fused, among other collectives, which cannot. */
RANK_PROGRAM(run_many_small_collectives)
{
    int count = (int)strtol(argument, NULL, 10);
    batch b = open_ranks_batch("algorithm.name=none");
    collective_case *cases = zeroed_bytes((size_t)count * sizeof *cases);
    for (int i = 0; i < count; i++) {
        int kind = i % 10 == 9 ? i / 10 : i / 50 * DOZEN;
        cases[i] = draw_case(seed_of_job(), kind, hearsay_size(b.h), false);
        cases[i].seed += (uint64_t)i;
        cases[i].count = hs_random(0, (uint64_t)i) % (i % 4 == 0 ? 4097 : 20) / cases[i].row;
    }
    run_batch(&b, cases, count);
    close_batch(&b);
    free(cases);
}

Test(background_collectives, fusing_many_small_allreduces_changes_no_bit)
{
    run_job((job){"run_many_small_collectives", 4, "transport.provider=shm", NULL, "2000"});
    run_job((job){"run_many_small_collectives", 3, "transport.provider=net", "PLACES=020", "500"});
}

/* Rank 0's buffers are contiguous, rank 1's are in reverse order, and rank 2's have gaps. */
RANK_PROGRAM(fuse_pieces_of_one_array)
{
    enum { PIECES = 300, LENGTH = 7, UNTOUCHED = -1 };
    hearsay_session *h = open_session("algorithm.name=none");
    int rank = hearsay_rank(h), all[2 * PIECES + 1][LENGTH], *pieces[PIECES];
    hearsay_request *requests[PIECES];
    memset(all, UNTOUCHED, sizeof all);
    for (int i = 0; i < PIECES; i++) {
        pieces[i] = all[rank == 0 ? i : rank == 1 ? PIECES - i : 2 * i];
        for (int j = 0; j < LENGTH; j++)
            pieces[i][j] = (rank + 1) * (i * LENGTH + j);
        hearsay_collective c = {HEARSAY_ALLREDUCE, "piece", pieces[i], LENGTH, HEARSAY_INT32};
        ok(hearsay_begin(h, &c, &requests[i]));
    }
    for (int i = 0; i < PIECES; i++) {
        ok(hearsay_wait(h, &requests[i]));
        for (int j = 0; j < LENGTH; j++)
            REQUIRE(pieces[i][j] == 6 * (i * LENGTH + j));
        memset(pieces[i], UNTOUCHED, sizeof all[0]);
    }
    for (int i = 0; i <= 2 * PIECES; i++)
        REQUIRE(all[i][0] == UNTOUCHED && all[i][LENGTH - 1] == UNTOUCHED);
    hearsay_close(h);
}

Test(background_collectives, one_rank_may_fuse_in_place_while_others_copy)
{
    run_job((job){"fuse_pieces_of_one_array", 3, "transport.provider=shm"});
    run_job((job){"fuse_pieces_of_one_array", 3, "transport.provider=net"});
}

/* With the argument "collectives", a batch is in flight during every training call. */
RANK_PROGRAM(train_beside_collectives)
{
    enum { STEPS = 6 };
    int count = strcmp(argument, "collectives") == 0 ? DOZEN / 2 : 0, drawn = 0;
    batch b = open_ranks_batch("");
    collective_case cases[DOZEN];
    toy t = {0};
    for (int call = 0; call <= STEPS + 2; call++) {
        draw_cases(cases, count, &drawn, &b, false);
        begin_batch(&b, cases, count);
        if (call == 0)
            t = start_toy(b.h, 300000);
        else if (call <= STEPS)
            run_toy(&t, 1);
        else if (call == STEPS + 1)
            ok(hearsay_finish(b.h));
        end_batch(&b);
        printf("%016" PRIx64 "\n", hash_toy(&t));
    }
    close_toy(&t);
}

Test(background_collectives, collectives_beside_training_are_correct_and_change_none_of_its_bits)
{
    const char *settings[] = {
        "algorithm.name=elastic algorithm.period=2 transport.provider=shm",
        "algorithm.name=gossip algorithm.period=2 algorithm.overlap=2 transport.provider=net",
        "algorithm.name=allreduce transport.provider=shm"};
    for (size_t i = 0; i < HS_COUNT(settings); i++) {
        job plain = run_job((job){"train_beside_collectives", 3, settings[i]});
        job busy =
            run_job((job){"train_beside_collectives", 3, settings[i], .argument = "collectives"});
        for (int rank = 0; rank < plain.size; rank++) {
            cr_expect_eq(strlen(plain.ranks[rank].output), 9 * 17);
            cr_expect_str_eq(busy.ranks[rank].output, plain.ranks[rank].output, "%s", settings[i]);
        }
    }
}
