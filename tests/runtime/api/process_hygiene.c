/* Tests that Hearsay leaves the program's process alone: its signal handlers, random numbers,
 * standard output, children, floating-point mode, locale, memory and processor time. Each test runs
 * real ranks, which check their own process. */
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <locale.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

SUITE(process_hygiene, SLOW, .init = enter_scratch);

static void on_each_provider(const char *program, int size, const char *argument)
{
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++)
        run_job(
            (job){program, size, format("transport.provider=%s", PROVIDERS[i]), NULL, argument});
}

static void handle(int number)
{
}

RANK_PROGRAM(keep_dispositions)
{
    if (own_rank() == 0)
        signal(SIGTERM, handle);
    struct sigaction before[32] = {0}, after;
    for (int number = 1; number < 32; number++)
        sigaction(number, NULL, &before[number]);
    toy t = start_toy(open_session("algorithm.name=elastic"), 100);
    for (int closed = 0; closed <= 1; closed++) {
        for (int number = 1; number < 32; number++)
            REQUIRE(sigaction(number, NULL, &after) == 0 &&
                    after.sa_handler == before[number].sa_handler);
        if (!closed)
            close_toy(&t);
    }
}

Test(process_hygiene, signal_dispositions_stay_as_they_were)
{
    on_each_provider("keep_dispositions", 2, "");
}

RANK_PROGRAM(leave_rand_and_stdout_alone)
{
    srandom(5);
    long expected = random();
    srandom(5);
    REQUIRE(freopen(format("stdout.%d", own_rank()), "w", stdout));
    toy t = start_toy(open_session("algorithm.name=choco"), 100000);
    run_toy(&t, 3);
    close_toy(&t);
    REQUIRE(random() == expected && fflush(stdout) == 0 && lseek(fileno(stdout), 0, SEEK_END) == 0);
}

Test(process_hygiene, the_programs_random_numbers_and_standard_output_are_untouched)
{
    on_each_provider("leave_rand_and_stdout_alone", 2, "");
}

static double processor_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

RANK_PROGRAM(wait_for_a_late_peer)
{
    toy t = start_toy(open_session("algorithm.name=%s", argument), 100000);
    run_toy(&t, 2);
    if (hearsay_rank(t.h) == 1)
        hs_sleep(5);
    double began = hs_now(), used = processor_seconds();
    run_toy(&t, 2);
    double share = (processor_seconds() - used) / (hs_now() - began);
    if (hearsay_rank(t.h) == 0 && share > 0.05)
        rank_fails("waiting took %.1f%% of a core", 100 * share);
    close_toy(&t);
}

Test(process_hygiene, waiting_takes_under_5_percent_of_a_core)
{
    skip_if_sanitized("its own work would be counted");
    job jobs[HS_COUNT(PROVIDERS)];
    for (size_t i = 0; i < HS_COUNT(jobs); i++) {
        jobs[i] = (job){"wait_for_a_late_peer", 2, format("transport.provider=%s", PROVIDERS[i]),
                        .argument = i == 1 ? "gossip" : "elastic"};
        start_job(&jobs[i]);
    }
    for (size_t i = 0; i < HS_COUNT(jobs); i++) {
        await_job(&jobs[i]);
        expect_success(jobs[i].ranks[0]);
    }
}

static void spawn_children(toy *t)
{
    pid_t child = fork();
    if (child == 0) {
        /* A careless child uses the session, closes it, and runs the libraries' destructors. */
        hearsay_status status = step_toy(t);
        hearsay_close(t->h);
        if (SANITIZERS[0] != '\0')
            _exit(status != HEARSAY_ERROR_USAGE);
        exit(status != HEARSAY_ERROR_USAGE);
    }
    int how;
    REQUIRE(waitpid(child, &how, 0) == child && how == 0);
    REQUIRE(system("exit 0") == 0);     // NOLINT(cert-env33-c): the call under test
    FILE *pipe = popen("echo hi", "r"); // NOLINT(cert-env33-c)
    REQUIRE(pipe && fgetc(pipe) == 'h');
    pclose(pipe);
}

RANK_PROGRAM(fork_between_rounds)
{
    uint64_t hashes[2];
    for (int forks = 0; forks <= 1; forks++) {
        toy t = start_toy(open_session("algorithm.name=elastic"), 300000);
        for (int step = 0; step < 6; step++) {
            run_toy(&t, 1);
            if (forks)
                spawn_children(&t);
        }
        ok(hearsay_finish(t.h));
        hashes[forks] = hash_toy(&t);
        close_toy(&t);
    }
    REQUIRE(hashes[0] == hashes[1]);
}

Test(process_hygiene, fork_popen_and_system_between_rounds_do_no_harm)
{
    on_each_provider("fork_between_rounds", 2, "");
}

RANK_PROGRAM(outrun_a_slow_rank)
{
    toy t = start_toy(open_session("algorithm.name=%s", argument), 500);
    size_t early = 0;
    for (int round = 0; round < 10000; round++) {
        run_toy(&t, 1); /* a round's own work takes about a microsecond */
        if (hearsay_rank(t.h) == 1)
            hs_sleep(100e-6);
        if (round == 2000)
            early = resident_bytes();
    }
    if (resident_bytes() > early + (1 << 20))
        rank_fails("memory grew from %zu to %zu bytes", early, resident_bytes());
    close_toy(&t);
}

Test(process_hygiene, memory_does_not_grow_beside_a_slow_rank)
{
    skip_if_sanitized("its own memory would be counted");
    const char *algorithms[] = {"choco", "elastic", "gossip"};
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++)
        run_job((job){"outrun_a_slow_rank", 3, format("transport.provider=%s", PROVIDERS[i]),
                      .argument = algorithms[i]});
}

#ifdef __SSE__
/* Linking with -Ofast sets the flush-to-zero and denormals-are-zero bits of the whole process. */
RANK_PROGRAM(average_subnormals)
{
    const unsigned flush_to_zero = 0x8040;
    _mm_setcsr(_mm_getcsr() | flush_to_zero);
    hearsay_session *h = open_session("algorithm.name=%s", argument);
    uint32_t bits = 0;
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"x", &bits, .count = 1}));
    ok(hearsay_start(h));
    REQUIRE(hearsay_after_update(h, NAN) == HEARSAY_ERROR_USAGE);
    bits = hearsay_rank(h) == 0 ? 4000 : 12000;
    for (int step = 0; step < 60; step++)
        ok(hearsay_after_update(h, 0.1));
    /* Two ranks and the centre, which starts at 0, share the total between them. */
    REQUIRE(abs((int)bits - (strcmp(argument, "elastic") == 0 ? 5333 : 8000)) <= 3);
    REQUIRE((_mm_getcsr() & flush_to_zero) == flush_to_zero);
    close_session(h);
}
#endif

Test(process_hygiene, a_program_built_with_ofast_gets_the_same_results)
{
#ifndef __SSE__
    cr_skip_test("the test sets x86's control register");
#endif
    run_job((job){"average_subnormals", 2, .argument = "local_sgd"});
    run_job((job){"average_subnormals", 2, .argument = "elastic"});
}

RANK_PROGRAM(train_in_a_comma_locale)
{
    REQUIRE(setlocale(LC_ALL, "de_DE.UTF-8") && strcmp(format("%.1f", 0.5), "0,5") == 0);
    toy t = start_toy(open_session("algorithm.name=choco algorithm.gamma=0.25 train.lr=1.5 "
                                   "run.output=out"),
                      10);
    double lr = 0;
    ok(hearsay_get_double(t.h, "train.lr", &lr));
    ok(hearsay_log(t.h, "lr", lr));
    REQUIRE(hearsay_after_update(t.h, -0.5) < 0 && strstr(hearsay_last_error(), "-0.5"));
    close_toy(&t);
    REQUIRE(strcmp(format("%.1f", 0.5), "0,5") == 0);
}

Test(process_hygiene, numbers_have_a_point_in_a_decimal_comma_locale)
{
    if (shell("localedef -i de_DE -f UTF-8 ./de_DE.UTF-8").status != 0)
        cr_skip_test("localedef cannot make a German locale: install the package locales");
    /* glibc's newlocale leaks its copy of LOCPATH. */
    run_job((job){"train_in_a_comma_locale", 1, NULL,
                  "LOCPATH=$PWD ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0"});
    expect_text(read_file("out/config.ini"), "gamma = 0.25\n");
    expect_text(read_file("out/metrics.0.jsonl"), "\"value\":1.5}");
}

static int count_entries(const char *folder)
{
    int count = 0;
    for (int i = 0; i < 1000; i++)
        count += access(format("%s/%d", folder, i), F_OK) == 0;
    return count;
}

RANK_PROGRAM(open_and_close_often)
{
    int files = 0;
    for (int i = 0; i < 100; i++) {
        toy t = start_toy(
            open_session("%s run.log=quiet", every_setting((size_t)i / 2 % setting_count())), 1000);
        run_toy(&t, 2);
        if (i % 2)
            ok(hearsay_finish(t.h));
        close_toy(&t);
        if (i == 0)
            files = count_entries("/proc/self/fd");
    }
    REQUIRE(count_entries("/proc/self/fd") == files);
}

/* The test counts file descriptors, and the leak checker watches the heap. */
Test(process_hygiene, a_hundred_sessions_leak_nothing)
{
    run_job((job){"open_and_close_often", 1});
    run_job((job){"open_and_close_often", 2, "transport.provider=shm", "LSAN_OPTIONS="});
}

static bool stepped;

/* Any system call other than exit kills this thread before it sets `stepped`. */
static void *step_under_seccomp(void *session)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL)};
    REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                  &(struct sock_fprog){HS_COUNT(rules), rules}) == 0);
    for (int step = 0; step < 99; step++) {
        ok(hearsay_after_backward(session));
        ok(hearsay_after_update(session, 0.1));
    }
    stepped = true;
    syscall(SYS_exit, 0);
    return NULL;
}

RANK_PROGRAM(step_without_the_kernel)
{
    toy t =
        start_toy(open_session("algorithm.name=elastic algorithm.period=100 run.output=out"), 9);
    run_toy(&t, 100);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, step_under_seccomp, t.h) == 0);
    REQUIRE(pthread_join(thread, NULL) == 0 && stepped);
    close_toy(&t);
}

Test(process_hygiene, a_step_with_no_round_makes_no_system_call)
{
    skip_if_sanitized("its own calls would be counted");
    run_job((job){"step_without_the_kernel", 2});
}
