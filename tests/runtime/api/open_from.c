/* hearsay_open_from: sessions that need neither a file nor a launcher. */
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

SUITE(open_from, QUICK | THREADED, .init = enter_scratch);

typedef struct {
    hearsay_options options;
    uint64_t hash;
} worker;

static void *train(void *self)
{
    worker *w = self;
    hearsay_session *h;
    int64_t steps = 0;
    ok(hearsay_open_from(&h, &w->options));
    REQUIRE(hearsay_rank(h) == w->options.rank && hearsay_size(h) == 2);
    ok(hearsay_get_int(h, "train.steps", &steps));
    toy t = start_toy(h, 100000);
    run_toy(&t, (int)steps);
    REQUIRE(hearsay_steps_done(h) == 6);
    w->hash = hash_toy(&t);
    ok(hearsay_finish(h));
    close_toy(&t);
    return NULL;
}

RANK_PROGRAM(train_in_two_threads)
{
    worker workers[2];
    pthread_t threads[2];
    const char *address = format("%s", getenv("HEARSAY_ADDRESS"));
    setenv("HEARSAY_ADDRESS", "not an address", 1);
    for (int rank = 0; rank < 2; rank++) {
        workers[rank].options = (hearsay_options){
            .text =
                "\xef\xbb\xbf[algorithm]\r\nname = diloco\r\nperiod = 3\r\n[train]\r\nsteps = 6",
            .overrides = &argument,
            .override_count = 1,
            .rank = rank,
            .size = 2,
            .address = address};
        REQUIRE(pthread_create(&threads[rank], NULL, train, &workers[rank]) == 0);
    }
    for (int rank = 0; rank < 2; rank++)
        pthread_join(threads[rank], NULL);
    REQUIRE(workers[0].hash == workers[1].hash);
}

Test(open_from, two_threads_are_two_ranks_whatever_a_launcher_has_set)
{
    const char *launcher = "HEARSAY_RANK=5 HEARSAY_SIZE=7 WORLD_SIZE=9 HEARSAY_OUTCOME=outcome";
    run_job((job){"train_in_two_threads", 1, NULL, launcher, "transport.provider=auto"});
    run_job((job){"train_in_two_threads", 1, NULL, launcher, "transport.provider=tcp"});
    cr_expect_neq(access("outcome", F_OK), 0);
}

/* Each rank closes as soon as it has failed, while others may still be telling it of the failure.
 */
static void *fail_to_start(void *self)
{
    worker *w = self;
    hearsay_session *h;
    float weights[2] = {0};
    ok(hearsay_open_from(&h, &w->options));
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"w", weights, .count = w->options.rank ? 2 : 1}));
    REQUIRE(hearsay_start(h) < 0);
    hearsay_close(h);
    return NULL;
}

RANK_PROGRAM(fail_in_four_threads)
{
    enum { SIZE = 4 };
    worker workers[SIZE];
    pthread_t threads[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        workers[rank].options =
            (hearsay_options){.text = "[algorithm]\nname = diloco\n[transport]\nprovider = shm",
                              .rank = rank,
                              .size = SIZE,
                              .address = getenv("HEARSAY_ADDRESS")};
        REQUIRE(pthread_create(&threads[rank], NULL, fail_to_start, &workers[rank]) == 0);
    }
    for (int rank = 0; rank < SIZE; rank++)
        pthread_join(threads[rank], NULL);
}

Test(open_from, a_thread_that_closes_leaves_its_shared_memory_to_the_others)
{
    for (int run = 0; run < 6; run++)
        run_job((job){"fail_in_four_threads", 1});
}

RANK_PROGRAM(open_without_a_size)
{
    hearsay_session *h;
    ok(hearsay_open_from(&h, &(hearsay_options){.text = "[algorithm]\nname = allreduce"}));
    REQUIRE(hearsay_rank(h) == own_rank() && hearsay_size(h) == 2);
    hearsay_close(h);
}

Test(open_from, without_a_size_the_launcher_decides)
{
    run_job((job){"open_without_a_size", 2});
}

Test(open_from, bad_options_are_refused_with_their_cause)
{
    static const char VALID[] = "[algorithm]\nname = none";
    char *long_text = calloc(2 << 20, 1);
    cr_assert_not_null(long_text);
    memset(long_text, '\n', (2 << 20) - 1);
    const struct {
        hearsay_options options;
        hearsay_status status;
        const char *message;
    } cases[] = {
        {{"a.ini", VALID}, HEARSAY_ERROR_USAGE, "its text, not both"},
        {{NULL, VALID, NULL, 2}, HEARSAY_ERROR_USAGE, "there are not 2 overrides"},
        {{NULL, VALID, .rank = 1}, HEARSAY_ERROR_USAGE, "needs a size too"},
        {{NULL, VALID, .reserved[3] = 1}, HEARSAY_ERROR_USAGE, "a reserved field"},
        {{NULL, VALID, .size = -1}, HEARSAY_ERROR_CONFIG, "the size must be from 1 to 65536"},
        {{NULL, VALID, .rank = 2, 2}, HEARSAY_ERROR_CONFIG, "the rank must be from 0 to 1, not 2"},
        {{NULL, VALID, .size = 2}, HEARSAY_ERROR_CONFIG, "the address must be rank 0's HOST:PORT"},
        {{NULL, VALID, .size = 2, "localhost:0"}, HEARSAY_ERROR_CONFIG, "not 'localhost:0'"},
        /* The text is bad too, so the call would not connect even if it missed the token. */
        {{NULL, "", .size = 2, "node01:1", ""}, HEARSAY_ERROR_CONFIG, "it needs a token"},
        {{NULL, "[algorithm]\nname", .size = 1}, HEARSAY_ERROR_CONFIG, "<text>:2: expected"},
        {{NULL, long_text, .size = 1}, HEARSAY_ERROR_CONFIG, "<text> is over 1 MiB"},
        {{.size = 1}, HEARSAY_ERROR_CONFIG, "does not set algorithm.name"}};
    hearsay_session *h;
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        cr_expect_eq(hearsay_open_from(&h, &cases[i].options), cases[i].status, "case %zu", i);
        expect_text(hearsay_last_error(), cases[i].message);
        cr_expect_null(h);
    }
    cr_expect_eq(hearsay_open_from(&h, NULL), HEARSAY_ERROR_USAGE);
    cr_expect_eq(hearsay_open_from(NULL, &cases[0].options), HEARSAY_ERROR_USAGE);
    free(long_text);
}
