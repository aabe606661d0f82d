/* hearsay_cancel. No timeout here is ever reached, so a wait that misses the request hangs. */
#include "base/files.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"
#include "transport/bootstrap/handshake.h"

#include <hearsay/collectives.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/time.h>

SUITE(cancelling, QUICK | THREADED, .init = enter_scratch);

#define PATIENT "faults.start_timeout=900 faults.peer_timeout=900 faults.stall_timeout=9000 "

/* ---- Every wait of a session, in the simulator ---- */

enum { START, ROUND, EVALUATION, AVERAGE, COLLECTIVE, FINISH, WAITS };

typedef struct {
    int wait;
    hearsay_session *victim; /* rank 1 */
    double cancelled_at;
} drill;

static hearsay_status enter_wait(hearsay_session *h, int wait)
{
    double value = 1;
    switch (wait) {
    case START:
        return hearsay_start(h);
    case ROUND:
        return hearsay_after_backward(h);
    case EVALUATION:
        return hearsay_begin_evaluation(h);
    case AVERAGE:
        return hearsay_average(h, &value, 1);
    case COLLECTIVE:
        return hearsay_begin(h,
                             &(hearsay_collective){HEARSAY_ALLREDUCE, "sum", .data = &value,
                                                   .count = 1, .type = HEARSAY_FLOAT64},
                             NULL);
    default:
        return hearsay_finish(h);
    }
}

/* The other ranks are late, and one of them cancels rank 1, which waits for them. */
static void cancel_a_wait(hearsay_session *h, void *self)
{
    drill *d = self;
    float x[100] = {0}, grad[100] = {0};
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"x", x, grad, HS_COUNT(x)}));
    if (d->wait != START)
        ok(hearsay_start(h));
    if (hearsay_rank(h) == 1) {
        d->victim = h;
        REQUIRE(enter_wait(h, d->wait) == HEARSAY_ERROR_CANCELLED);
        REQUIRE(hearsay_average(h, NULL, 0) == HEARSAY_ERROR_CANCELLED);
        hearsay_close(h);
        REQUIRE(virtual_time() < d->cancelled_at + 0.3);
        return;
    }
    compute_for(h, 1);
    if (hearsay_rank(h) == 0) {
        d->cancelled_at = virtual_time();
        hearsay_cancel(d->victim);
    }
    compute_for(h, 1);
    hearsay_status status = enter_wait(h, d->wait);
    if (h->config.settings[HS_ON_FAILURE].number == HS_OTHERS_CONTINUE && d->wait != START) {
        REQUIRE(status == HEARSAY_OK ||
                (d->wait == COLLECTIVE && status == HEARSAY_ERROR_CUT_SHORT));
        if (d->wait == EVALUATION)
            ok(hearsay_end_evaluation(h));
        if (d->wait != FINISH)
            ok(hearsay_finish(h));
        REQUIRE(hearsay_alive(h, NULL) == 2);
    } else {
        REQUIRE(status == HEARSAY_ERROR_PEER && strncmp(hearsay_last_error(), "rank 1 ", 7) == 0 &&
                strstr(hearsay_last_error(), "was cancelled"));
    }
    hearsay_close(h);
}

Test(cancelling, every_wait_ends_and_the_others_name_the_rank_or_continue)
{
    for (int wait = 0; wait < WAITS; wait++) {
        simulate(PATIENT "algorithm.name=allreduce", 3, cancel_a_wait, &(drill){wait});
        simulate(PATIENT "algorithm.name=allreduce faults.on_failure=continue", 3, cancel_a_wait,
                 &(drill){wait});
    }
}

Test(cancelling, a_step_that_would_not_wait_fails_too_and_earlier_requests_do_not_count)
{
    hearsay_cancel(NULL);
    toy t = start_toy(open_session("algorithm.name=none"), 10);
    hearsay_cancel(NULL);
    run_toy(&t, 1);
    hearsay_cancel(t.h);
    cr_expect_eq(step_toy(&t), HEARSAY_ERROR_CANCELLED);
    expect_text(hearsay_last_error(), "hearsay_cancel");
    close_toy(&t);
}

/* ---- Real processes ---- */

static hearsay_session *_Atomic interrupted;

static void interrupt(int number)
{
    hearsay_cancel(interrupted); // NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe there
}

/* The signal repeats, since a request that comes before the open does not apply to it. */
static void interrupt_soon(hearsay_session *h)
{
    interrupted = h;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{.tv_usec = 100000}, {.tv_usec = 300000}}, NULL);
}

static void expect_cancelled(hearsay_status status)
{
    signal(SIGALRM, SIG_IGN);
    REQUIRE(status == HEARSAY_ERROR_CANCELLED);
}

RANK_PROGRAM(interrupt_the_open)
{
    hearsay_session *h;
    interrupt_soon(NULL);
    expect_cancelled(hearsay_open(&h, "/dev/null"));
    REQUIRE(!h);
}

Test(cancelling, a_signal_handler_ends_the_wait_for_ranks_that_never_come)
{
    for (int rank = 0; rank < 2; rank++) {
        job j = {"interrupt_the_open", 2, PATIENT "algorithm.name=none"};
        start_rank(&j, rank, "");
        await_job(&j);
        expect_success(j.ranks[rank]);
    }
}

static void *cancel_on_word(void *word)
{
    wait_for(word);
    hs_sleep(0.3); /* for the other thread to reach its wait */
    hearsay_cancel(interrupted);
    return NULL;
}

RANK_PROGRAM(open_until_told)
{
    hearsay_session *h;
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, cancel_on_word, "arrived") == 0);
    REQUIRE(hearsay_open(&h, "/dev/null") == HEARSAY_ERROR_CANCELLED);
    pthread_join(thread, NULL);
}

/* The test plays rank 1 by hand, since only so can it tell when that rank has been admitted. */
Test(cancelling, ranks_that_have_arrived_hear_that_rank_0_was_cancelled)
{
    job j = {"open_until_told", 3, PATIENT "algorithm.name=none"};
    start_rank(&j, 0, "");
    hs_launch launch;
    ok(hs_launch_from_options(&launch, &(hearsay_options){.size = 3, j.address}));
    double deadline = hs_now() + 60;
    int socket;
    while ((socket = hs_socket_connect(launch.host, launch.port, deadline)) < 0 &&
           hs_now() < deadline)
        hs_sleep(0.005);
    hs_hello hello = {.time_left = 900, HS_PROTOCOL, .rank = 1, .size = 3};
    uint64_t proof;
    cr_assert(hs_socket_read(socket, &hello.server_challenge, sizeof proof, deadline));
    hello.proof = hs_handshake_sign_hello(hs_handshake_key_of("secret"), &hello);
    cr_assert(hs_socket_write(socket, &hello, sizeof hello, deadline) &&
              hs_socket_read(socket, &proof, sizeof proof, deadline));
    announce("arrived");
    hs_frame answer;
    cr_assert(hs_frame_receive(socket, &answer, deadline));
    cr_expect_eq(answer.status, HEARSAY_ERROR_PEER);
    expect_text(answer.data, "rank 0 was cancelled while the ranks connected");
    free(answer.data);
    hs_socket_close(&socket);
    await_job(&j);
    expect_success(j.ranks[0]);
}

/* Rank 1 is cancelled as soon as it has begun to save. */
RANK_PROGRAM(cancel_after_a_save)
{
    toy t = start_toy(open_session("%s", ""), 1 << 18);
    pthread_t thread;
    if (hearsay_steps_done(t.h) > 0) {
        REQUIRE(hearsay_steps_done(t.h) == 2);
    } else if (own_rank() == 0) {
        run_toy(&t, 2);
        announce("saving");
        wait_for("closed");
        REQUIRE(hearsay_finish(t.h) == HEARSAY_ERROR_PEER);
        REQUIRE(strstr(hearsay_last_error(), "rank 1 on") &&
                strstr(hearsay_last_error(), "was cancelled"));
    } else {
        run_toy(&t, 2);
        interrupted = t.h;
        REQUIRE(pthread_create(&thread, NULL, cancel_on_word, "saving") == 0);
        REQUIRE(step_toy(&t) == HEARSAY_ERROR_CANCELLED);
        pthread_join(thread, NULL);
    }
    close_toy(&t);
    announce("closed");
}

Test(cancelling, another_thread_ends_a_round_and_the_save_under_way_is_completed)
{
    for (int run = 0; run < 2; run++)
        run_job((job){"cancel_after_a_save", 2,
                      PATIENT
                      "algorithm.name=allreduce checkpoint.directory=c checkpoint.every=2"});
    expect_text(shell("ls c").output, "step-000000002");
}

/* Rank 1 leaves, and rank 0's agreement on the survivors then waits for rank 2, which is frozen.
 * A thread cancels, because TSan holds back a signal for as long as its thread waits for a mutex.
 */
RANK_PROGRAM(cancel_the_agreement)
{
    pthread_t thread;
    toy t = start_toy(open_session("%s", ""), 10);
    announce(hs_path_of("started-%d", own_rank()).text);
    wait_for("frozen");
    if (own_rank() == 1)
        hearsay_cancel(t.h);
    if (own_rank() == 0) {
        wait_for("left");
        interrupted = t.h;
        REQUIRE(pthread_create(&thread, NULL, cancel_on_word, "left") == 0);
        REQUIRE(step_toy(&t) == HEARSAY_ERROR_CANCELLED);
        pthread_join(thread, NULL);
    } else {
        expect_cancelled(step_toy(&t));
    }
    close_toy(&t);
    announce("left");
}

Test(cancelling, another_thread_ends_the_recovery_from_a_loss)
{
    job j = {"cancel_the_agreement", 3,
             PATIENT "algorithm.name=allreduce faults.on_failure=continue transport.provider=tcp"};
    start_job(&j);
    for (int rank = 0; rank < 3; rank++)
        await_word(format("started-%d", rank));
    kill(j.ranks[2].id, SIGSTOP);
    announce("frozen");
    for (int rank = 0; rank < 2; rank++) {
        await(&j.ranks[rank]);
        expect_success(j.ranks[rank]);
    }
    kill(j.ranks[2].id, SIGKILL);
    await_job(&j);
}
