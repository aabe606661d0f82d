/* Tests the failure detector with real ranks that are killed, frozen, slow or gone. They run
 * without a launcher, so the other ranks must detect and name the fault by themselves. */
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <stdlib.h>
#include <unistd.h>

SUITE(faults, SLOW | THREADED, .init = enter_scratch);

enum { TIMEOUT = 2, VICTIM = 3 };
#define FAULTS "faults.peer_timeout=2 "

/* Trains until the test announces "enough". After an error, Hearsay must not touch the model. */
static void train_on(toy *t)
{
    hearsay_status status = HEARSAY_OK;
    for (double enough = 0; enough == 0 && status == HEARSAY_OK;) {
        for (int i = 0; i < 20 && status == HEARSAY_OK; i++) {
            status = step_toy(t);
            if (i == 4) /* Rounds are under way by now, so the test may cause its fault. */
                announce(format("training.%d", hearsay_rank(t->h)));
        }
        enough = access("enough", F_OK) == 0;
        if (status == HEARSAY_OK)
            status = hearsay_average(t->h, &enough, 1);
    }
    if (status < 0) {
        uint64_t before = hash_toy(t);
        printf("failed=%.3f\n", hs_now());
        hs_sleep(0.1);
        REQUIRE(hash_toy(t) == before && hearsay_finish(t->h) == status);
    }
    ok(status);
    ok(hearsay_finish(t->h));
    close_toy(t);
}

RANK_PROGRAM(train_until_told)
{
    toy t = start_toy(open_session("%s", ""), strtoul(argument, NULL, 10));
    announce(format("started.%d", hearsay_rank(t.h)));
    train_on(&t);
}

static void expect_named(job *j, int victim, double since, double seconds, const char *words)
{
    for (int rank = 0; rank < j->size; rank++) {
        if (rank == victim)
            continue;
        process *p = &j->ranks[rank];
        await(p);
        cr_expect_eq(p->status, LIBRARY_ERROR, "%s: status %d: %s", j->settings, p->status,
                     p->output);
        expect_text(p->output, "status=-4");
        expect_text(p->output, format(": rank %d on ", victim));
        expect_text(p->output, words);
        double failed = number_after(p->output, strstr(p->output, "failed=") ? "failed=" : "at=");
        cr_expect_leq(failed - since, seconds, "rank %d took %.1f s: %s", rank, failed - since,
                      p->output);
    }
}

static job start_training(int size, const char *settings, const char *provider, const char *count)
{
    for (int rank = 0; rank < size; rank++)
        unlink(format("training.%d", rank));
    job j = {"train_until_told", size,
             format(FAULTS "%s transport.provider=%s", settings, provider), .argument = count};
    start_job(&j);
    for (int rank = 0; rank < size; rank++)
        await_word(format("training.%d", rank));
    return j;
}

static void kill_mid_round(const char *provider)
{
    const char *algorithms[] = {"algorithm.name=gossip", "algorithm.name=elastic"};
    for (int i = 0; i < 2; i++) {
        int victim = i == 0 ? VICTIM : 0;
        job j = start_training(6, algorithms[i], provider, "400000");
        hs_sleep(0.05);
        kill(j.ranks[victim].id, SIGKILL);
        expect_named(&j, victim, hs_now(), TIMEOUT + 2, "was at round");
        await_job(&j);
    }
}

Test(faults, a_rank_killed_mid_round_is_named_by_all_on_shm)
{
    kill_mid_round("shm");
}

Test(faults, a_rank_killed_mid_round_is_named_by_all_on_net)
{
    kill_mid_round("net");
}

Test(faults, a_rank_killed_mid_round_is_named_by_all_on_rxm)
{
    kill_mid_round("tcp;ofi_rxm");
}

RANK_PROGRAM(lose_a_rank)
{
    hearsay_session *h = open_session("algorithm.name=gossip");
    bool victim = hearsay_rank(h) == VICTIM;
    if (victim && strcmp(argument, "before its first message") == 0) {
        printf("gone=%.3f\n", hs_now());
        raise(SIGKILL);
    }
    toy t = start_toy(h, 1000);
    run_toy(&t, 5);
    if (!victim) {
        train_on(&t);
        return;
    }
    printf("gone=%.3f\n", hs_now());
    if (strcmp(argument, "closes") == 0)
        close_toy(&t);
    if (strcmp(argument, "leaves a child") == 0 && fork() == 0) {
        hs_sleep(TIMEOUT + 3);
        _exit(0);
    }
    _exit(0);
}

static void lose(const char *how, const char *words)
{
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++) {
        job j = {"lose_a_rank", 6, format(FAULTS "transport.provider=%s", PROVIDERS[i]), NULL, how};
        start_job(&j);
        await(&j.ranks[VICTIM]);
        expect_named(&j, VICTIM, number_after(j.ranks[VICTIM].output, "gone="), TIMEOUT + 2, words);
    }
}

Test(faults, a_rank_killed_before_its_first_message_is_named_by_all)
{
    lose("before its first message", "is dead");
}

Test(faults, a_rank_that_exits_without_closing_is_named_by_all)
{
    lose("exits", "is dead");
}

Test(faults, a_surviving_child_does_not_hide_its_parents_death)
{
    lose("leaves a child", "is dead");
}

Test(faults, a_rank_that_closes_early_is_named_by_all)
{
    lose("closes", "called hearsay_close after step 5");
}

static void signal_job(const job *j, int first, int end, int number)
{
    for (int rank = first; rank < end; rank++)
        kill(j->ranks[rank].id, number);
}

static void freeze_and_thaw(int first, int end, double seconds)
{
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++) {
        unlink("enough");
        job j = start_training(4, "algorithm.name=gossip", PROVIDERS[i], "100000");
        signal_job(&j, first, end, SIGSTOP);
        hs_sleep(seconds);
        signal_job(&j, first, end, SIGCONT);
        hs_sleep(0.2);
        write_file("enough", "");
        await_job(&j);
        for (int rank = 0; rank < j.size; rank++)
            expect_success(j.ranks[rank]);
    }
}

Test(faults, a_rank_frozen_for_half_the_timeout_does_not_fail_the_job)
{
    freeze_and_thaw(VICTIM, VICTIM + 1, TIMEOUT / 2.0);
}

Test(faults, a_job_suspended_for_longer_than_the_timeout_goes_on)
{
    freeze_and_thaw(0, 4, TIMEOUT * 1.5);
}

Test(faults, a_rank_frozen_for_twice_the_timeout_is_named_and_fails_too)
{
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++) {
        job j = start_training(6, "algorithm.name=gossip", PROVIDERS[i], "100000");
        kill(j.ranks[VICTIM].id, SIGSTOP);
        expect_named(&j, VICTIM, hs_now(), TIMEOUT + 2, "silent for 2 s");
        kill(j.ranks[VICTIM].id, SIGCONT);
        await_job(&j);
        cr_expect_eq(j.ranks[VICTIM].status, LIBRARY_ERROR, "%s", j.ranks[VICTIM].output);
    }
}

/* The rank in the argument makes no call for five timeouts of 1 s, or until the others give up. */
RANK_PROGRAM(stall_one_rank)
{
    toy t = start_toy(open_session("faults.peer_timeout=1"), 1000);
    run_toy(&t, 4);
    if (hearsay_rank(t.h) == strtol(argument, NULL, 10)) {
        printf("gone=%.3f\n", hs_now());
        hs_sleep(5);
    }
    run_toy(&t, 10);
    ok(hearsay_finish(t.h));
    close_toy(&t);
}

Test(faults, a_slow_rank_is_not_declared_dead_and_the_log_names_it)
{
    job j = run_job((job){"stall_one_rank", 6, "algorithm.name=gossip", .argument = "0"});
    for (int rank = 1; rank < j.size; rank++)
        expect_text(j.ranks[rank].output, "waiting for rank 0 on ");
}

Test(faults, a_rank_that_exceeds_the_stall_timeout_is_named_by_all)
{
    /* Under `none` all ranks wait for rank 0, which waits for the stalled rank. */
    const char *algorithms[] = {"gossip", "none"};
    for (int i = 0; i < 2; i++) {
        job j = {"stall_one_rank", 6,
                 format("algorithm.name=%s faults.stall_timeout=2 faults.start_timeout=60",
                        algorithms[i]),
                 .argument = "3"};
        start_job(&j);
        await_job(&j);
        expect_named(&j, VICTIM, number_after(j.ranks[VICTIM].output, "gone="), 2 + 2,
                     "faults.stall_timeout");
        expect_text(j.ranks[VICTIM].output, "rank 3 on ");
    }
}

Test(faults, killed_ranks_leave_nothing_in_shared_memory)
{
    job j = start_training(2, "algorithm.name=gossip", "shm", "100");
    const char *maps = read_file(format("/proc/%d/maps", j.ranks[0].id));
    signal_job(&j, 0, 2, SIGKILL);
    await_job(&j);
    int files = 0;
    for (const char *at = strstr(maps, "/dev/shm/"); at; at = strstr(at + 1, "/dev/shm/")) {
        const char *path = format("%.*s", (int)strcspn(at, " \n"), at);
        cr_expect_neq(access(path, F_OK), 0, "%s is left", path);
        files++;
    }
    cr_expect_eq(files, 1);
}
