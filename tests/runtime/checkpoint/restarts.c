/* Tests that an interrupted and resumed run ends with the bits and the metrics of an uninterrupted
 * one, also when real ranks are killed at random moments. */
#include "base/random.h"
#include "runtime/checkpoint/directory.h"
#include "tests/support/process.h"
#include "tests/support/resumable_model.h"

#include <glob.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

SUITE(restarts, SLOW, .init = enter_scratch);

RANK_PROGRAM(finish_and_run_again)
{
    static const int64_t steps[] = {30, 21, 0};
    int64_t own = steps[own_rank()];
    for (size_t i = 0; every_setting(i); i += 1 + (i > 4)) {
        if (depends_on_timing(every_setting(i)))
            continue;
        const char *saving = format("%s checkpoint.directory=%zu checkpoint.every=25 run.log=quiet",
                                    every_setting(i), i);
        uint64_t unbroken = train_resumable(every_setting(i), own);
        REQUIRE(train_resumable(saving, own) == unbroken);
        REQUIRE(train_resumable(saving, own) == unbroken); /* resumes from the final checkpoint */
        hearsay_session *h = open_session("%s", every_setting(i));
        if (own_rank() == 0)
            REQUIRE(hs_directory_set_aside(format("%zu", i), 30) == HEARSAY_OK);
        close_session(h);
        resumable l = start_resumable(open_session("%s", saving), ON_HOST);
        REQUIRE(hearsay_steps_done(l.h) == (own < 25 ? own : 25));
        ok(finish_resumable(&l, own));
        REQUIRE(close_resumable(&l) == unbroken);
    }
}

Test(restarts, ranks_that_have_finished_save_and_resume_with_the_others)
{
    run_job((job){"finish_and_run_again", 3, "transport.provider=net run.log=quiet"});
}

/* The barrier completes before the rank that waits in hearsay_finish has heard of the save. */
RANK_PROGRAM(average_at_each_save)
{
    resumable l = start_resumable(
        open_session(
            "algorithm.name=none checkpoint.directory=c checkpoint.every=10 checkpoint.keep=9"),
        ON_HOST);
    for (int64_t steps = 10; steps <= (own_rank() ? 50 : 10); steps += 10) {
        ok(run_resumable(&l, steps));
        ok(hearsay_average(l.h, NULL, 0));
    }
    ok(finish_resumable(&l, 0));
    close_resumable(&l);
}

Test(restarts, a_rank_waiting_in_finish_writes_its_shard_of_every_save)
{
    run_job((job){"average_at_each_save", 2});
    cr_expect_str_eq(shell("ls c | cut -c 13- | xargs").output, "10 20 30 40 50\n");
}

/* ---- Kills ---- */

enum { KILLS = 200 };

static int64_t latest_in(const char *directory)
{
    int64_t step = -1;
    hs_directory_latest_step(directory, INT64_MAX, &step);
    return step;
}

static void sync_with_other_parent(int *barriers)
{
    ++*barriers;
    announce(format("at.%d.%d", *barriers, own_rank()));
    wait_for(format("at.%d.%d", *barriers, 1 - own_rank()));
}

static void arm_timer(timer_t timer, uint64_t microseconds)
{
    struct timespec left = {(time_t)(microseconds / 1000000),
                            1 + (long)(microseconds % 1000000) * 1000};
    timer_settime(timer, 0, &(struct itimerspec){.it_value = left}, NULL);
}

/* A timer that sends SIGKILL is armed before hearsay_start, after a random step, or as a save
 * begins. So some ranks die while they resume and some while they write, however slow the machine.
 */
static _Noreturn void train_until_killed(const char *settings, int64_t saved, uint64_t seed)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    timer_t timer;
    struct sigevent death = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    REQUIRE(timer_create(CLOCK_MONOTONIC, &death, &timer) == 0);
    uint64_t delay = hs_random(seed, 0) % (seed % 4 == 1 ? 500 : 8000) +
                     hs_random(seed, 1 + (uint64_t)own_rank()) % 2000;
    resumable l = add_resumable(open_session("%s", settings), ON_HOST);
    if (seed % 4 == 0)
        arm_timer(timer, delay);
    hearsay_status status = hearsay_start(l.h);
    REQUIRE(status < 0 || hearsay_steps_done(l.h) >= saved);
    if (seed % 4 != 0) {
        int64_t steps = seed % 4 == 1 ? 14 : (int64_t)(hs_random(seed, 3) % 20);
        arm_timer(timer, 1000000); /* in case the other rank is gone first */
        status = status < 0 ? status : run_resumable(&l, hearsay_steps_done(l.h) + steps);
        arm_timer(timer, delay);
    }
    status = status < 0 ? status : run_resumable(&l, INT64_MAX);
    REQUIRE(status == HEARSAY_ERROR_PEER);
    for (;;)
        pause();
}

/* Each run is a child of a rank that has loaded libfabric, since loading would dominate the time.
 */
RANK_PROGRAM(kill_again_and_again)
{
    int barriers = 0, kills = 0, during_saves = 0;
    train_resumable("algorithm.name=none", 0);
    for (size_t i = 0; every_setting(i); i++) {
        const char *directory = format("%zu", i);
        const char *settings =
            format("%s checkpoint.directory=%s checkpoint.every=7", every_setting(i), directory);
        for (int turn = 0; turn <= KILLS / (int)setting_count(); turn++, kills++) {
            int64_t saved = latest_in(directory);
            sync_with_other_parent(&barriers);
            pid_t child = fork();
            if (child == 0)
                train_until_killed(settings, saved, (uint64_t)kills);
            int how;
            REQUIRE(waitpid(child, &how, 0) == child && WIFSIGNALED(how) &&
                    WTERMSIG(how) == SIGKILL);
            sync_with_other_parent(&barriers);
            glob_t found;
            during_saves += glob(format("%s/partial-*", directory), 0, NULL, &found) == 0;
            globfree(&found);
            REQUIRE(latest_in(directory) >= saved);
        }
        int64_t steps = latest_in(directory) + 30;
        sync_with_other_parent(&barriers);
        if (train_resumable(settings, steps) != train_resumable(every_setting(i), steps) &&
            !depends_on_timing(settings))
            rank_fails("other bits under %s", settings);
    }
    printf("kills=%d during_saves=%d\n", kills, during_saves);
}

Test(restarts, two_hundred_kills_lose_no_checkpoint_and_change_no_bit)
{
    job j = run_job((job){"kill_again_and_again", 2, "transport.provider=net run.log=warning"});
    cr_expect_geq(number_after(j.ranks[0].output, "kills="), 200);
    cr_expect_geq(number_after(j.ranks[0].output, "during_saves="), 10);
    for (int rank = 0; rank < j.size; rank++)
        cr_expect_null(strstr(j.ranks[rank].output, "damaged"), "%s", j.ranks[rank].output);
    cr_log_info("%s", strstr(j.ranks[0].output, "kills="));
}

/* ---- Metrics ---- */

/* Logs both before and after a step's last call, as programs do. */
RANK_PROGRAM(log_until)
{
    resumable l =
        start_resumable(open_session("algorithm.name=gossip algorithm.period=2 run.output=out "
                                     "checkpoint.directory=c checkpoint.every=10"),
                        ON_HOST);
    int64_t steps = strtol(argument, NULL, 10);
    while (hearsay_steps_done(l.h) < steps) {
        ok(hearsay_log(l.h, "before", 1));
        ok(step_resumable(&l));
        ok(hearsay_log(l.h, "after", 2));
    }
    if (steps % 10 == 0)
        ok(finish_resumable(&l, steps));
    close_resumable(&l);
}

Test(restarts, metrics_record_every_step_once_across_restarts)
{
    if (shell("command -v jq").status != 0)
        cr_skip_test("jq is not installed");
    run_job((job){"log_until", 3, .argument = "17"});
    expect_success(shell("printf '{\"record\":\"rou' >>out/metrics.1.jsonl"));
    run_job((job){"log_until", 2, .argument = "30"});
    run_job((job){"log_until", 2, .argument = "40"});
    const char *checks[] = {
        "map(select(.record == \"round\") | [.step, .rounds]) == [range(1; 21) | [2 * ., .]]",
        "map(select(.name == \"before\").step) == [range(40)]",
        "map(select(.name == \"after\").step) == [range(1; 41)]",
        "map(.record) - [\"round\", \"scalar\"] | join(\" \") == \"start resume resume finish\"",
        "map(.seconds // empty) | . == sort",
        "last.bytes_sent >= (map(select(.record == \"round\").bytes_sent) | add)",
    };
    for (int rank = 0; rank < 2; rank++)
        for (size_t i = 0; i < HS_COUNT(checks); i++)
            cr_expect_eq(shell("jq -es '%s' out/metrics.%d.jsonl", checks[i], rank).status, 0, "%s",
                         checks[i]);
    cr_expect_eq(number_after(read_file("out/metrics.2.jsonl"), "\"step\":"), 10);
    cr_expect_neq(access("out/run-2", F_OK), 0);
}
