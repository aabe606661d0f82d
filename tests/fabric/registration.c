/* Tests that a provider which needs regions moves the program's memory in place, and for how long
 * that memory stays registered. The stand-in refuses a message from outside a region, and hides
 * registered pages from a child as verbs does. */
#include "tests/fabric/host.h"
#include "tests/support/rank.h"

#include <dlfcn.h>
#include <hearsay/collectives.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

SUITE(registration, SLOW, .init = enter_scratch);

enum { COUNT = 100000, LOCKABLE = 4 << 20 };

/* How many regions with that address the stand-in has opened, or has open. */
static int regions_with(const void *address, bool are_open)
{
    void *library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
    int (*count)(const void *, bool) =
        (int (*)(const void *, bool))dlsym(library, "stand_in_regions");
    REQUIRE(count);
    return count(address, are_open);
}

static void limit_locked_memory(rlim_t bytes)
{
    struct rlimit limit;
    REQUIRE(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    limit.rlim_cur = bytes;
    REQUIRE(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
}

/* Rank 1 may lock too little for its model, and so stages what rank 0 sends in place. */
RANK_PROGRAM(train_in_place)
{
    limit_locked_memory(own_rank() == 1 ? COUNT : LOCKABLE);
    hearsay_session *h = open_session("algorithm.name=%s algorithm.period=1", argument);
    float *x = calloc(COUNT, sizeof *x);
    REQUIRE(x);
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"x", x, .count = COUNT}));
    ok(hearsay_start(h));
    int at_start = regions_with(x, false);
    REQUIRE((at_start > 0) == (own_rank() == 0));
    for (int step = 1; step <= 5; step++) {
        x[0] = x[COUNT - 1] = (float)(2 * step * own_rank());
        ok(hearsay_after_update(h, 0.1));
        REQUIRE(x[0] == (float)step && x[COUNT - 1] == (float)step);
    }
    REQUIRE(regions_with(x, false) == at_start && regions_with(x, true) == at_start);

    pid_t child = fork();
    if (child == 0)
        _exit(x[0] != 5 || x[COUNT / 2] != 0);
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);

    ok(hearsay_finish(h));
    REQUIRE(regions_with(x, true) == 0);
    free(x);
    close_session(h);
}

static job on_verbs(const char *program, const char *its_argument)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_max < LOCKABLE)
        cr_skip_test("the hard limit of `ulimit -l` is below 4 MiB");
    return (job){program, 2, "transport.provider=verbs", plain_fake_host("verbs"), its_argument};
}

Test(registration, a_model_is_registered_once_until_the_finish_and_stays_visible_to_a_child)
{
    run_job(on_verbs("train_in_place", "local_sgd"));
    run_job(on_verbs("train_in_place", "gossip"));
}

RANK_PROGRAM(gather_without_staging)
{
    limit_locked_memory(LOCKABLE);
    hearsay_session *h = open_session("algorithm.name=none");
    float *x = calloc(3 * (size_t)COUNT, sizeof *x), *all = x + COUNT;
    REQUIRE(x);
    for (int turn = 1; turn <= 2; turn++) {
        hearsay_result result = {all, 2 * sizeof *x * COUNT};
        x[COUNT - 1] = (float)(turn + own_rank());
        ok(hearsay_begin(
            h, &(hearsay_collective){HEARSAY_ALLGATHER, "x", x, COUNT, .result = &result}, NULL));
        REQUIRE(all[COUNT - 1] == (float)turn && all[2 * COUNT - 1] == (float)(turn + 1));
        REQUIRE(regions_with(x, false) == turn && regions_with(all, false) == turn);
        REQUIRE(regions_with(x, true) == 0 && regions_with(all, true) == 0);
    }
    free(x);
    close_session(h);
}

Test(registration, a_named_collectives_memory_is_registered_only_while_it_runs)
{
    run_job(on_verbs("gather_without_staging", NULL));
}
