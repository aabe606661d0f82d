/* Tests the TensorBoard event files and the timeline that real ranks write. read_events.py reads
 * the former with TensorBoard itself, and read_trace.py validates the latter against the Trace
 * Event Format. */
#include "base/crc32.h"
#include "tests/support/layered_model.h"
#include "tests/support/process.h"

#include <hearsay/collectives.h>
#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

SUITE(tensorboard_timeline, SLOW | THREADED, .init = enter_scratch);

#define TENSORBOARD "run.output=out run.tensorboard=yes "
#define TIMELINE "run.output=out run.timeline=yes "
#define SAVING                                                                                     \
    "algorithm.name=bmuf algorithm.period=4 checkpoint.directory=saves checkpoint.every=20 "

/* The values differ from one attempt to the next, so that a stale value shows. */
static void log_scalars(hearsay_session *h, int64_t step)
{
    if (step % 5 == 0)
        ok(hearsay_log(h, "loss", (double)getpid() / (double)step));
    if (step == 20) {
        ok(hearsay_log(h, "odd/\"é\\", -INFINITY));
        ok(hearsay_log(h, "lost", NAN));
    }
}

/* The argument is the number of steps, optionally followed by `early`, to send gradients during the
 * backward pass, or `hang`, to wait after the last step for a kill. */
RANK_PROGRAM(train_with_telemetry)
{
    char *word;
    int64_t steps = strtol(argument, &word, 10);
    marking marks = strstr(word, "early") ? MARK_ALL : MARK_NONE;
    layers l = start_layers(open_session("%s", ""), (layers_options){20000, ON_HOST, marks, true});
    for (int64_t step = hearsay_steps_done(l.h) + 1; step <= steps; step++) {
        run_layers(&l, step);
        log_scalars(l.h, step);
    }
    if (strstr(word, "hang")) {
        announce(format("hanging.%d", own_rank()));
        wait_for("the kill");
    }
    ok(hearsay_finish(l.h));
    ok(hearsay_log(l.h, "accuracy", getpid()));
    close_layers(&l);
}

/* Returns when the ranks hang after step 27, with a checkpoint of step 20. */
static job start_to_hang(int size, const char *settings)
{
    job j = {"train_with_telemetry", size, format(SAVING "%s", settings), .argument = "27 hang"};
    start_job(&j);
    for (int rank = 0; rank < size; rank++)
        await_word(format("hanging.%d", rank));
    await_word("saves/step-000000020");
    return j;
}

static void kill_job(job *j)
{
    for (int rank = 0; rank < j->size; rank++)
        kill(j->ranks[rank].id, SIGKILL);
    await_job(j);
}

Test(tensorboard_timeline, both_outputs_need_run_output_and_are_off_by_default)
{
    const char *keys[] = {"run.tensorboard", "run.timeline"};
    for (size_t i = 0; i < HS_COUNT(keys); i++) {
        process p = shell(HEARSAY " check " CONFIGS "/bmuf.ini -n 2 %s=yes", keys[i]);
        cr_expect_eq(p.status, 1);
        expect_text(p.output, keys[i]);
        expect_text(p.output, "run.output is not set");
    }
    run_job(
        (job){"train_with_telemetry", 1, "algorithm.name=bmuf run.output=out", .argument = "2"});
    cr_expect_str_eq(shell("echo out/*").output, "out/config.ini out/metrics.0.jsonl\n");
}

/* ---- TensorBoard ---- */

/* The script fails unless the curves are those of the metrics. */
static const char *curves(void)
{
    if (access(BUILD_DIR "/readers/ready", F_OK) != 0)
        cr_skip_test("TensorBoard is not installed in the build folder, as `make test` does");
    process p = shell(BUILD_DIR "/readers/bin/python " SOURCE_DIR
                                "/tests/runtime/telemetry/read_events.py out");
    expect_success(p);
    return p.output;
}

Test(tensorboard_timeline, the_event_checksum_is_crc32c)
{
    static const uint8_t zeros[32];
    cr_expect_eq(hs_crc32c(0, "123456789", 9), 0xe3069283);
    cr_expect_eq(hs_crc32c(0, zeros, sizeof zeros), 0x8a9136aa);
}

/* A step has two rounds here: the gradients' and the statistics'. */
Test(tensorboard_timeline, tensorboard_reads_the_scalars_and_the_counters_of_the_metrics)
{
    run_job((job){"train_with_telemetry", 2, TENSORBOARD "algorithm.name=allreduce",
                  .argument = "130"});
    const char *found = curves();
    expect_text(found, "rank 1 hearsay/waiting_seconds: 1 1 2 2 3 3 ");
    expect_text(found, " 120 125 130.\n");
    expect_text(found, "rank 0 odd/\"é\\: 20.\n");
    expect_text(found, "rank 0 accuracy: 130.\n");
}

Test(tensorboard_timeline, tensorboard_reads_a_live_run_and_no_stale_or_doubled_step_after_a_resume)
{
    job j = start_to_hang(3, TENSORBOARD);
    expect_text(curves(), "rank 2 loss: 5 10 15 20 25.\n");
    kill_job(&j);
    for (int attempt = 0; attempt < 2; attempt++) /* the second has nothing left to train */
        run_job((job){"train_with_telemetry", 2, SAVING TENSORBOARD, .argument = "24"});
    const char *found = curves();
    expect_text(found, "rank 0 loss: 5 10 15 20.\n");
    expect_text(found, "rank 0 lost: 20.\n");
    expect_text(found, "rank 1 accuracy: 24.\n");
    expect_text(found, "rank 1 hearsay/bytes_sent: 4 8 12 16 20 24.\n");
    expect_text(found, "rank 2 hearsay/bytes_sent: 4 8 12 16 20.\n");
}

/* ---- The timeline ---- */

/* The script fails unless the file keeps to the format. */
static const char *slices_in(const char *file)
{
    process p = shell("python3 " SOURCE_DIR "/tests/runtime/telemetry/read_trace.py %s", file);
    cr_assert_eq(p.status, 0, "%s", p.output);
    return p.output;
}

/* Returns the slices of all ranks, merged by the command in docs/viewers.md. */
static const char *slices(void)
{
    expect_success(shell("eval \"$(grep '> timeline.json$' " SOURCE_DIR "/docs/viewers.md)\""));
    return slices_in("timeline.json");
}

/* `phases` is separated by commas. */
static void expect_phases(const char *found, int rank, int round, int step, const char *phases)
{
    for (const char *at = phases; *at; at += strspn(at, ",")) {
        int length = (int)strcspn(at, ",");
        const char *slice = format("rank %d round %d step %d %.*s:", rank, round, step, length, at);
        cr_expect(strstr(found, slice), "there is no '%s'", slice);
        at += length;
    }
}

typedef struct {
    const char *settings;
    int period, overlap;
    const char *phases, *at_apply;
} rounds_case;

static const char *expect_in_every_round(rounds_case c, const char *word)
{
    enum { ROUNDS = 4, RANKS = 3 };
    expect_success(shell("rm -rf out"));
    run_job((job){"train_with_telemetry", RANKS, format(TIMELINE "%s", c.settings),
                  .argument = format("%d %s", ROUNDS * c.period + c.overlap, word)});
    const char *found = slices();
    for (int rank = 0; rank < RANKS; rank++) {
        for (int round = 1; round <= ROUNDS; round++) {
            expect_phases(found, rank, round, round * c.period, c.phases);
            expect_phases(found, rank, round, round * c.period + c.overlap,
                          c.at_apply ? c.at_apply : "");
        }
    }
    return found;
}

#define IN_ROUND "program/compute,program/round,program/flatten,"
#define CHUNKS "rounds/send,rounds/merge,"

Test(tensorboard_timeline, the_timeline_has_every_phase_of_a_blocking_round)
{
    const char *found = expect_in_every_round(
        (rounds_case){"algorithm.name=bmuf algorithm.period=3", 3, 0,
                      IN_ROUND CHUNKS "rounds/all-reduce,program/wait,program/unflatten"},
        "");
    expect_text(found, " us in all-reduce\n");
    expect_text(found, " us in round\n");
    expect_phases(found, 2, 0, 0, "program/start,means/broadcast");
    expect_phases(found, 2, 4, 12, "program/meet,meetings/all-reduce,program/mean model");
    expect_text(slices_in("out/timeline.1.json"), "rank 1 round 4 step 12 program/round:");
}

Test(tensorboard_timeline, the_timeline_has_every_phase_of_overlapped_and_background_rounds)
{
    expect_in_every_round(
        (rounds_case){"algorithm.name=gossip algorithm.period=4 algorithm.overlap=2", 4, 2,
                      IN_ROUND CHUNKS "program/snapshot,rounds/exchange",
                      "program/land,program/wait,program/apply,program/unflatten"},
        "");
    expect_in_every_round((rounds_case){"algorithm.name=cocod algorithm.period=2", 2, 0,
                                        IN_ROUND CHUNKS "program/send,rounds/all-reduce"},
                          "");
}

Test(tensorboard_timeline, the_timeline_has_every_phase_of_a_compressed_round)
{
    expect_in_every_round((rounds_case){"algorithm.name=choco algorithm.period=2", 2, 0,
                                        IN_ROUND "program/compress,rounds/exchange,program/wait,"
                                                 "program/merge,program/unflatten"},
                          "");
}

/* The statistics' mean is each step's second round. */
Test(tensorboard_timeline, the_timeline_has_every_phase_of_a_mean_of_gradients)
{
    const char *cases[][3] = {
        {"allreduce", "3 early", "means/all-reduce,means/send,means/merge,program/wait"},
        {"dgc", "3", "program/compress,rounds/exchange,program/merge"},
        {"allreduce compression.method=lowrank", "3",
         "program/compress,means/all-reduce,program/merge"},
        {"allreduce topology.replica_size=2", "3", "replica/all-reduce"}};
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        expect_success(shell("rm -rf out"));
        run_job((job){"train_with_telemetry", 2, format(TIMELINE "algorithm.name=%s", cases[i][0]),
                      .argument = cases[i][1]});
        const char *found = slices();
        for (int step = 1; step <= 3; step++)
            expect_phases(found, 1, 2 * step - 1, step, cases[i][2]);
    }
}

RANK_PROGRAM(do_a_bit_of_everything)
{
    toy t = start_toy(open_session("%s", ""), 1000);
    run_toy(&t, 60);
    ok(hearsay_begin_evaluation(t.h));
    for (double until = hs_now() + 0.02; hs_now() < until;)
        hs_sleep(0.005);
    ok(hearsay_end_evaluation(t.h));
    hearsay_request *request;
    ok(hearsay_begin(t.h, &(hearsay_collective){HEARSAY_ALLREDUCE, "x", t.grad, 1000}, &request));
    ok(hearsay_wait(t.h, &request));
    hearsay_request_stop(t.h);
    while (step_toy(&t) == HEARSAY_OK)
        continue;
    close_toy(&t);
}

Test(tensorboard_timeline,
     the_timeline_shows_async_exchanges_saves_evaluations_collectives_and_stops)
{
    run_job((job){"do_a_bit_of_everything", 2,
                  TIMELINE "algorithm.name=async_gossip algorithm.period=2 "
                           "checkpoint.directory=saves checkpoint.every=10"});
    const char *found = slices();
    const char *names[] = {
        "program/land:",   "rounds/swap:",        "program/save:",       "checkpoints/write:",
        "program/sample:", "program/mean model:", "stopping/all-reduce", "collectives/collective:"};
    for (size_t i = 0; i < HS_COUNT(names); i++)
        cr_expect(strstr(found, names[i]), "there is no %s", names[i]);
    cr_expect_geq(number_after(found, "program/evaluate: "), 19999);
}

RANK_PROGRAM(outlive_rank_2)
{
    toy t = start_toy(open_session("%s", ""), 1000);
    run_toy(&t, 4);
    if (own_rank() == 2)
        raise(SIGKILL);
    run_toy(&t, 4);
    ok(hearsay_finish(t.h));
    close_toy(&t);
}

Test(tensorboard_timeline, the_timeline_shows_a_recovery_and_keeps_the_dead_ranks_rounds)
{
    job j = {"outlive_rank_2", 3,
             TIMELINE "algorithm.name=gossip faults.on_failure=continue faults.peer_timeout=2"};
    start_job(&j);
    await_job(&j);
    expect_success(j.ranks[0]);
    const char *found = slices();
    expect_text(found, " losses/regroup:");
    expect_text(found, " program/recover:");
    expect_phases(found, 2, 4, 4, "program/round,rounds/exchange");
    expect_text(found, " step 8 program/round:");
}

Test(tensorboard_timeline, a_timeline_opens_while_live_and_after_a_kill_and_a_resume_adds_to_it)
{
    job j = start_to_hang(2, TIMELINE);
    expect_phases(slices_in("out/timeline.0.json"), 0, 6, 24, "program/round");
    kill_job(&j);
    /* As if the kill had come within a write. */
    expect_success(shell("sed -i '$s/]/,{\"name\":\"ro/' out/timeline.0.json"));
    expect_phases(slices(), 1, 6, 24, "program/round");

    run_job((job){"train_with_telemetry", 2, SAVING TIMELINE, .argument = "32"});
    const char *found = slices_in("out/timeline.0.json");
    for (int round = 1; round <= 8; round++)
        expect_phases(found, 0, round, 4 * round, "program/round,rounds/all-reduce");
    cr_expect_str_eq(shell("grep -c '\"round\",.*\"step\":24,' out/timeline.0.json").output, "2\n");
}

Test(tensorboard_timeline, both_outputs_may_be_switched_on_at_a_resume)
{
    run_job((job){"train_with_telemetry", 2, SAVING "run.output=out", .argument = "8"});
    run_job(
        (job){"train_with_telemetry", 2, SAVING TENSORBOARD "run.timeline=yes", .argument = "12"});
    expect_phases(slices(), 1, 3, 12, "program/round");
    cr_expect_str_eq(shell("echo out/tensorboard/*").output,
                     "out/tensorboard/rank-0 out/tensorboard/rank-1\n");
}

/* ---- Limits ---- */

RANK_PROGRAM(take_one_large_step)
{
    toy t = start_toy(open_session("%s", ""), 2000000);
    run_toy(&t, 1);
    ok(hearsay_finish(t.h));
    close_toy(&t);
}

Test(tensorboard_timeline, one_slice_stands_for_the_later_chunks_of_a_large_model)
{
    run_job((job){"take_one_large_step", 2, TIMELINE "algorithm.name=bmuf transport.provider=shm"});
    expect_phases(slices(), 0, 1, 1, "rounds/merge,rounds/more stripes,rounds/all-reduce");
    cr_expect_str_eq(shell("grep -cE '\"(send|merge)\"' out/timeline.0.json").output, "64\n");
}

/* Every file ends at 10000 bytes, which cuts a write short as a full disk does. */
RANK_PROGRAM(run_out_of_room)
{
    toy t = start_toy(open_session("%s", ""), 10);
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit usual;
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){10000, usual.rlim_max}) == 0);
    run_toy(&t, 100);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0); /* for the coverage, which is written at exit */
    ok(hearsay_finish(t.h));
    close_toy(&t);
}

Test(tensorboard_timeline, a_full_disk_ends_both_outputs_with_a_warning_each_and_not_the_run)
{
    expect_success(shell("mkdir out && ln -s /dev/null out/metrics.0.jsonl"));
    job j =
        run_job((job){"run_out_of_room", 1, TENSORBOARD "run.timeline=yes algorithm.name=bmuf"});
    expect_text(j.ranks[0].output, "the timeline ends here");
    expect_text(j.ranks[0].output, "TensorBoard's events end here");
    cr_expect_str_eq(shell("grep -c 'cannot write' %s", j.ranks[0].log).output, "2\n");
    expect_phases(slices_in("out/timeline.0.json"), 0, 1, 1, "program/round");
}
