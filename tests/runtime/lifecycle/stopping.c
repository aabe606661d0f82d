/* Tests pre-emption with real ranks. Whether a signal, a call or the time limit requests the stop,
 * all ranks must save at the same step and stop. */
#include "tests/support/process.h"
#include "tests/support/resumable_model.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

SUITE(stopping, SLOW | THREADED, .init = enter_scratch);

#define SAVING "checkpoint.directory=c checkpoint.every=0 "
#define PREEMPTIBLE SAVING "checkpoint.preemptible=yes "

static hearsay_session *volatile asked;
static volatile sig_atomic_t handled;

static void ask(int number)
{
    handled = 1;
    hearsay_request_stop(asked); // NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe
}

/* Trains until it is stopped. Rank 3, if there is one, takes no step and waits in hearsay_finish.
 */
RANK_PROGRAM(train_until_stopped)
{
    if (*argument)
        signal(SIGUSR1, ask);
    announce(format("opening.%d", own_rank()));
    hearsay_session *h = open_session("%s", "");
    asked = strcmp(argument, "asks") == 0 ? h : NULL;
    resumable l = start_resumable(h, ON_HOST);
    announce(format("training.%d", own_rank()));
    hearsay_status status = HEARSAY_OK;
    while (status == HEARSAY_OK && own_rank() != 3) {
        hs_sleep(0.001 * (1 + own_rank()));
        status = step_resumable(&l);
    }
    ok(status == HEARSAY_STOP ? HEARSAY_OK : status);
    REQUIRE(hearsay_finish(h) == HEARSAY_STOP && hearsay_after_update(h, 0.1) == HEARSAY_STOP);
    REQUIRE(hearsay_begin_evaluation(h) == HEARSAY_ERROR_USAGE);
    printf("stopped=%d handled=%d\n", (int)hearsay_steps_done(h), (int)handled);
    asked = NULL;
    close_resumable(&l);
    REQUIRE(signal(SIGTERM, SIG_DFL) == SIG_DFL &&
            signal(SIGUSR1, SIG_IGN) == (*argument ? ask : SIG_DFL));
}

static job start_training(job j)
{
    expect_success(shell("rm -rf c training.*"));
    j.program = "train_until_stopped";
    start_job(&j);
    for (int rank = 0; rank < j.size; rank++)
        await_word(format("training.%d", rank));
    return j;
}

/* Returns the step at which the job stopped. */
static int expect_one_stop(job *j)
{
    await_job(j);
    int step = (int)number_after(j->ranks[0].output, "stopped=");
    for (int rank = 0; rank < j->size; rank++) {
        expect_success(j->ranks[rank]);
        expect_text(j->ranks[rank].output, format("stopped=%d ", rank == 3 ? 0 : step));
    }
    cr_expect_str_eq(shell("ls c").output, format("step-%09d\n", step));
    expect_text(shell(HEARSAY " inspect c").output, "reason = stop");
    return step;
}

RANK_PROGRAM(resume_after_a_stop)
{
    int64_t steps = own_rank() == 3 ? 0 : strtol(argument, NULL, 10);
    REQUIRE(train_resumable("", steps) == train_resumable("checkpoint.directory=", steps));
}

Test(stopping, a_signal_to_one_rank_stops_all_at_one_step_from_which_they_resume)
{
    const char *algorithms[] = {"allreduce", "gossip", "elastic algorithm.period=3",
                                "choco algorithm.period=2 algorithm.overlap=2"};
    for (int i = 0; i < 4; i++) {
        job j = start_training(
            (job){.size = 4, format(PREEMPTIBLE "algorithm.name=%s", algorithms[i])});
        hs_sleep(0.05);
        kill(j.ranks[i].id, i % 2 ? SIGTERM : SIGUSR1);
        int step = expect_one_stop(&j);
        run_job((job){"resume_after_a_stop", 4, j.settings, .argument = format("%d", step + 9)});
    }
}

Test(stopping, repeated_signals_to_all_ranks_stop_them_once_and_before_the_next_round)
{
    job j = start_training(
        (job){.size = 3, PREEMPTIBLE "algorithm.name=bmuf algorithm.period=1000000"});
    kill(j.ranks[2].id, SIGSTOP); /* so that none has closed before the last signal */
    for (int i = 0; i < 6; i++) {
        kill(j.ranks[i % 3].id, SIGTERM);
        hs_sleep(0.01);
    }
    kill(j.ranks[2].id, SIGCONT);
    cr_expect_lt(expect_one_stop(&j), 1000000);
}

Test(stopping, a_signal_during_the_rendezvous_stops_the_ranks_at_the_first_step)
{
    for (size_t i = 0; i < 2; i++) {
        job j = {
            "train_until_stopped", 2,
            format(PREEMPTIBLE "algorithm.name=allreduce transport.provider=%s", PROVIDERS[i])};
        expect_success(shell("rm -rf c opening.*"));
        start_rank(&j, 1, "");
        await_word("opening.1");
        while (shell("grep -q 'SigBlk:.*4200$' /proc/%d/status", j.ranks[1].id).status != 0)
            hs_sleep(0.01);
        kill(j.ranks[1].id, SIGTERM);
        start_rank(&j, 0, "");
        cr_expect_leq(expect_one_stop(&j), 3);
    }
}

Test(stopping, the_programs_own_handler_is_still_called_and_can_request_the_stop)
{
    const char *cases[][2] = {{SAVING, "asks"}, {PREEMPTIBLE, "only notes"}};
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        job j = start_training((job){
            .size = 2, format("algorithm.name=none %s", cases[i][0]), .argument = cases[i][1]});
        kill(j.ranks[1].id, SIGUSR1);
        expect_one_stop(&j);
        expect_text(j.ranks[1].output, "handled=1");
    }
}

Test(stopping, a_job_stops_before_its_slurm_time_limit)
{
    for (int size = 1; size <= 2; size++) {
        time_t end = time(NULL) + 1003;
        job j = start_training(
            (job){.size = size,
                  PREEMPTIBLE "algorithm.name=gossip checkpoint.margin=1000",
                  format("HEARSAY_OUTCOME=outcome SLURM_JOB_END_TIME=%ld", (long)end)});
        expect_one_stop(&j);
        cr_expect_geq(time(NULL), end - 1000);
        cr_expect_str_eq(read_file("outcome"), "stopped 0\n");
    }
}

/* With no round in between, ranks may make the same collective call at different steps. */
RANK_PROGRAM(stop_between_two_halves_of_a_call)
{
    resumable l = start_resumable(open_session(SAVING "algorithm.name=none"), ON_HOST);
    ok(run_resumable(&l, 2));
    if (own_rank() == 1) {
        wait_for("waiting");
        hearsay_request_stop(l.h);
        ok(run_resumable(&l, 9));
    }
    announce("waiting");
    double value = own_rank();
    ok(hearsay_average(l.h, &value, 1));
    REQUIRE(value == 0.5 && run_resumable(&l, 100) == HEARSAY_STOP &&
            hearsay_steps_done(l.h) == 10);
    close_resumable(&l);
}

Test(stopping, a_stop_waits_for_a_collective_call_that_some_ranks_have_entered)
{
    run_job((job){"stop_between_two_halves_of_a_call", 2});
}

RANK_PROGRAM(end_a_worker)
{
    hearsay_session *h = open_session(PREEMPTIBLE "algorithm.name=none");
    pid_t worker = fork();
    if (worker == 0) {
        raise(SIGTERM);
        _exit(0);
    }
    int how;
    REQUIRE(waitpid(worker, &how, 0) == worker && WIFSIGNALED(how) && WTERMSIG(how) == SIGTERM);
    close_session(h);
}

Test(stopping, a_forked_worker_still_ends_on_sigterm)
{
    run_job((job){"end_a_worker", 1});
}
