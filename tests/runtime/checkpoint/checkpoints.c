/* Tests the checkpoint directory with real ranks: commits, damaged files, full disks, refusals,
 * resuming on another number of ranks, the file format, and the inspect and export commands. */
#include "runtime/checkpoint/directory.h"
#include "runtime/checkpoint/shard.h"
#include "tests/support/process.h"
#include "tests/support/resumable_model.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

SUITE(checkpoints, SLOW, .init = enter_scratch);

#define SAVING "checkpoint.directory=c checkpoint.every=10 "
#define BMUF SAVING "algorithm.name=bmuf algorithm.period=4 "
#define FIXTURE SOURCE_DIR "/tests/fixtures/checkpoint-1"

static void dump(const char *name, const void *data, size_t bytes)
{
    int file = open(format("%s.%d", name, own_rank()), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    REQUIRE(hs_write_fully(file, data, bytes) && close(file) == 0);
}

static resumable_arrays read_dump(const char *name, int rank)
{
    resumable_arrays arrays;
    int file = open(format("%s.%d", name, rank), O_RDONLY);
    cr_assert(hs_read_fully(file, &arrays, sizeof arrays, 0) && close(file) == 0);
    return arrays;
}

/* The argument is a number of steps, followed by any of the words fill, stop, finish and wait. The
 * rank dumps its arrays to files at the start and at the end. */
RANK_PROGRAM(learn)
{
    resumable l = start_resumable(open_session("%s", ""), ON_HOST);
    printf("from=%d\n", (int)hearsay_steps_done(l.h));
    dump("first", l.at, sizeof *l.at);
    if (strstr(argument, "fill") && own_rank() == 1)
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){26000, 26000});
    if (strstr(argument, "stop"))
        hearsay_request_stop(l.h);
    int64_t steps = strtol(argument, NULL, 10);
    ok(strstr(argument, "finish") ? finish_resumable(&l, steps) : run_resumable(&l, steps));
    dump("last", l.at,
         sizeof l.at->model + (strstr(argument, "fill") ? 0 : sizeof *l.at - sizeof l.at->model));
    if (strstr(argument, "wait"))
        wait_for("enough");
    printf("hash=%u\n", (unsigned)close_resumable(&l));
}

static job failed_job(job j, const char *words)
{
    start_job(&j);
    await_job(&j);
    for (int rank = 0; rank < j.size; rank++) {
        cr_expect_eq(j.ranks[rank].status, LIBRARY_ERROR, "%s", j.ranks[rank].output);
        expect_text(j.ranks[rank].output, words);
    }
    return j;
}

static void expect_fallback(int size, int step, const char *words)
{
    job j = run_job((job){"learn", size, BMUF, .argument = "35"});
    for (int rank = 0; rank < size; rank++) {
        cr_expect_eq(number_after(j.ranks[rank].output, "from="), step);
        expect_text(j.ranks[rank].output,
                    format("%s, so the run falls back to step %d", words, step));
    }
}

Test(checkpoints, a_save_commits_with_no_further_call_and_the_last_few_are_kept)
{
    expect_success(shell("mkdir -p c/step-5 c/notes && touch c/step-5/mine"));
    job j = {"learn", 3, BMUF "checkpoint.keep=2", .argument = "50 wait"};
    start_job(&j);
    await_word("c/step-000000050");
    failed_job((job){"learn", 2, BMUF, .argument = "1"}, "another run is using c");
    announce("enough");
    await_job(&j);
    cr_expect_str_eq(shell("ls c c/step-5").output,
                     "c:\nnotes\nstep-000000040\nstep-000000050\nstep-5\n\nc/step-5:\nmine\n");
}

Test(checkpoints, all_ranks_fall_back_from_a_damaged_or_unfinished_checkpoint)
{
    const char *damages[] = {
        "truncate -s -1 rank-1.safetensors",
        "printf '\\1' | dd of=rank-2.safetensors bs=1 seek=9000 conv=notrunc",
        "sed -i 's/\"steps_done\":\"30\"/\"steps_done\":\"20\"/' rank-0.safetensors",
        "rm rank-2.safetensors",
        "cp ../step-000000020/rank-1.safetensors .",
    };
    run_job((job){"learn", 3, BMUF, .argument = "35"});
    for (size_t i = 0; i < HS_COUNT(damages); i++) {
        expect_success(shell("cd c/step-000000030 && %s", damages[i]));
        process p = shell(HEARSAY " inspect c");
        cr_expect_eq(p.status, 1);
        expect_text(p.output, "step-000000030/rank-");
        expect_fallback(3, 20, "step 30 is damaged");
    }
    cr_expect_str_eq(shell("ls -d c/*damaged* | wc -l").output, "5\n");
    expect_success(shell(
        "cd c && rm step-000000030/rank-1* && mv step-000000030 partial-30-3-0123456789abcdef"));
    expect_fallback(3, 20, "step 30 is unfinished");

    expect_success(shell("truncate -s 100 c/step-*/rank-0.safetensors"));
    failed_job((job){"learn", 3, BMUF, .argument = "35"}, "c is damaged, as");
    cr_expect_eq(access("c/step-000000010/rank-1.safetensors", F_OK), 0);
}

Test(checkpoints, a_write_failure_warns_during_training_and_fails_a_stop)
{
    run_job((job){"learn", 3, BMUF, .argument = "15"});
    job j = run_job((job){"learn", 3, BMUF, .argument = "35 fill"});
    expect_text(j.ranks[1].output, "step 30 is not saved: cannot write in ");
    expect_text(j.ranks[1].output, "c (File too large)");
    failed_job((job){"learn", 3, BMUF, .argument = "1000000 fill stop"}, "is not saved");
    j = run_job((job){"learn", 3, BMUF, .argument = "15"});
    for (int rank = 0; rank < j.size; rank++)
        expect_text(j.ranks[rank].output, "from=10\n");
}

Test(checkpoints, a_full_disk_loses_no_earlier_checkpoint)
{
    if (shell("mkdir c && unshare --mount mount -t tmpfs none c").status != 0)
        cr_skip_test("mounting a small file system needs root");
    const char *run =
        format("HEARSAY_SET='" BMUF "' " HEARSAY " run -n 2 -- %s", rank_command("learn"));
    process p = shell(
        "unshare --mount bash -c \"mount -t tmpfs -o size=260k none c && %s 25 && %s 45 && %s 21\"",
        run, run, run);
    expect_success(p);
    expect_text(p.output, "step 40 is not saved: cannot write in ");
    expect_text(p.output, "c (No space left on device)");
    expect_text(p.output, "from=20\nfrom=20\n");
}

/* With keep = 1, a checkpoint directory may hold three folders. */
static void step_and_count_folders(toy *t, int steps, bool is_in_step)
{
    while (steps-- > 0) {
        run_toy(t, 1);
        glob_t found;
        glob("c/*", GLOB_NOSORT, NULL, &found);
        REQUIRE(found.gl_pathc <= 3);
        globfree(&found);
        if (is_in_step)
            ok(hearsay_average(t->h, &(double){0}, 1));
    }
}

/* Rank 1 begins when rank 0 is twenty saves ahead, and catches up. */
RANK_PROGRAM(run_ahead)
{
    toy t = start_toy(open_session(SAVING "algorithm.name=none checkpoint.keep=1"), 100);
    if (own_rank() == 1)
        wait_for("ahead");
    step_and_count_folders(&t, 200, false);
    announce("ahead");
    wait_for("c/step-000000030");
    ok(hearsay_average(t.h, &(double){0}, 1));
    step_and_count_folders(&t, 100, true);
    wait_for("c/step-000000300");
    step_and_count_folders(&t, 5, true);
    ok(hearsay_finish(t.h));
    close_toy(&t);
}

Test(checkpoints, a_slow_rank_leaves_few_partial_saves_and_checkpoints_are_still_committed)
{
    job j = run_job((job){"run_ahead", 2});
    expect_text(j.ranks[0].output, "saves are skipped from step 40 on");
    cr_expect_str_eq(shell("ls c").output, "step-000000305\n");
}

RANK_PROGRAM(lose_the_folders)
{
    toy t = start_toy(open_session("%s", ""), 100);
    run_toy(&t, 10);
    wait_for("c/step-000000010");
    announce("saved");
    wait_for("removed");
    run_toy(&t, 5);
    ok(hearsay_finish(t.h));
    close_toy(&t);
}

Test(checkpoints, folders_that_are_removed_during_a_run_are_reported)
{
    job j = {"lose_the_folders", 1, BMUF "run.output=out run.tensorboard=yes run.timeline=yes"};
    start_job(&j);
    await_word("saved");
    expect_success(shell("rm -r c out && touch removed"));
    await_job(&j);
    expect_success(j.ranks[0]);
    const char *warnings[] = {"so earlier saves may be gone", "the metrics are lost",
                              "TensorBoard's events are lost", "the timeline is lost"};
    for (size_t i = 0; i < HS_COUNT(warnings); i++)
        expect_text(j.ranks[0].output, warnings[i]);
    cr_expect_str_eq(shell("ls -A c").output, ".lock\nstep-000000015\n");
}

Test(checkpoints, another_model_or_algorithm_is_refused_with_the_reason)
{
    const char *cases[][3] = {
        {"learn", BMUF "algorithm.name=elastic",
         "it has algorithm.name = bmuf, and this run has elastic"},
        {"learn", BMUF "algorithm.period=5", "it has algorithm.period = 4, and this run has 5"},
        {"learn", BMUF "run.seed=2", "it has run.seed = 1, and this run has 2"},
        {"learn", BMUF "algorithm.momentum=0.6", "algorithm.momentum = 0.5, and this run has 0.6"},
        {"train_until_told", BMUF, "it has no tensor 'toy'"},
        {"resize_weights", BMUF,
         "its tensor 'weights' is F32 [30,100], and this program's is F32 [100,30]"},
    };
    run_job((job){"learn", 2, BMUF, .argument = "15"});
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        failed_job((job){cases[i][0], 2, cases[i][1], .argument = "20"}, cases[i][2]);
    cr_expect_str_eq(shell("ls c").output, "step-000000010\n");
}

Test(checkpoints, resuming_is_refused_if_a_setting_reverts_to_its_default)
{
    run_job(
        (job){"learn", 2, SAVING "algorithm.name=elastic algorithm.alpha=0.05", .argument = "10"});
    failed_job((job){"learn", 3, SAVING "algorithm.name=elastic", .argument = "20"},
               "algorithm.alpha = 0.05, and this run has 0.3");
}

RANK_PROGRAM(resize_weights)
{
    static float weights[RESUMABLE_WEIGHTS];
    hearsay_session *h = open_session("%s", "");
    ok(hearsay_add_tensor(
        h, &(hearsay_tensor){"weights", weights, .count = RESUMABLE_WEIGHTS, .shape = {100, 30}}));
    ok(hearsay_start(h));
}

Test(checkpoints, a_directory_that_is_not_shared_is_an_error_at_the_start)
{
    job j = {"learn", 2, BMUF "faults.start_timeout=3", .argument = "1"};
    start_rank(&j, 0, "");
    start_rank(&j, 1,
               "HEARSAY_SET='" BMUF "faults.start_timeout=3 checkpoint.directory=elsewhere'");
    await_job(&j);
    for (int rank = 0; rank < j.size; rank++)
        expect_text(j.ranks[rank].output, "must be one folder that all ranks share");
}

static void convert(const char *algorithm, int before, int after)
{
    const char *settings =
        format("algorithm.period=4 algorithm.name=%s " SAVING "checkpoint.directory=%s", algorithm,
               algorithm);
    run_job((job){"learn", before, settings, .argument = "10"});
    resumable_arrays saved[4];
    for (int rank = 0; rank < before; rank++)
        saved[rank] = read_dump("last", rank);
    job j = run_job((job){"learn", after, settings, .argument = "20 finish"});
    expect_text(j.ranks[0].output,
                format("is of %d ranks, so these %d start from its mean", before, after));
    for (int rank = 0; rank < after; rank++) {
        resumable_arrays first = read_dump("first", rank);
        expect_text(j.ranks[rank].output, "from=10\n");
        cr_expect_eq(number_after(j.ranks[rank].output, "hash="),
                     number_after(j.ranks[0].output, "hash="));
        cr_expect_arr_eq(first.velocity, saved[rank % before].velocity, sizeof first.velocity);
        for (size_t i = 0; i < offsetof(resumable_values, halves) / sizeof(float); i++) {
            float sum = 0;
            for (int from = 0; from < before; from++)
                sum += ((float *)&saved[from].model)[i];
            cr_assert_eq(((float *)&first.model)[i], sum / (float)before, "%s: entry %zu",
                         algorithm, i);
        }
    }
}

Test(checkpoints, another_number_of_ranks_starts_from_the_mean_model)
{
    convert("elastic", 4, 3);
    convert("choco", 2, 5);
    convert("bmuf", 3, 1);
}

/* Reads a file by the format's rules alone, and compares its model with a rank's dump. */
static const char READER[] =
    "import json, sys, zlib\n"
    "raw = open(sys.argv[1], 'rb').read()\n"
    "end = 8 + int.from_bytes(raw[:8], 'little')\n"
    "header, data = json.loads(raw[8:end]), raw[end:]\n"
    "facts = header.pop('__metadata__')\n"
    "spans = sorted(t['data_offsets'] for t in header.values())\n"
    "assert end % 8 == 0 and [0] + [b for a, b in spans] == [a for a, b in spans] + [len(data)]\n"
    "if 'data_crc32' in facts:\n"
    "    blank = raw[8:end].replace(facts['header_crc32'].encode(), b'0' * 8, 1)\n"
    "    assert '%08x' % zlib.crc32(blank) == facts['header_crc32']\n"
    "    assert '%08x' % zlib.crc32(data) == facts['data_crc32']\n"
    "assert header['weights']['shape'] == [30, 100] and header['half \"é\"']['dtype'] == 'BF16'\n"
    "mine = open(sys.argv[2], 'rb').read()\n"
    "for name, at in ('weights', 0), ('variance', 12164), ('half \"é\"', 12176):\n"
    "    a, b = header[name]['data_offsets']\n"
    "    assert b > a and data[a:b] == mine[at:at + b - a], name\n"
    "print(*header)\n";

Test(checkpoints, python_reads_a_shard_and_the_export_is_the_final_model)
{
    write_file("read.py", READER);
    run_job((job){"learn", 3, BMUF, .argument = "10"});
    process p = shell("python3 read.py c/step-000000010/rank-2.safetensors last.2");
    expect_success(p);
    expect_text(p.output, "velocity hearsay/algorithm/z hearsay/algorithm/m");

    run_job((job){"learn", 3, BMUF, .argument = "23 finish"});
    expect_success(shell(HEARSAY " export c model.safetensors"));
    cr_expect_str_eq(shell("python3 read.py model.safetensors last.1").output,
                     "weights half \"é\" empty variance\n");
    expect_text(shell(HEARSAY " export c model.safetensors").output, "exists already");
    p = shell(HEARSAY " inspect c/step-000000023/rank-1.safetensors");
    expect_success(p);
    expect_text(p.output,
                "step = 23\nranks = 3\nreason = finish\nversion = 1\nalgorithm.name = bmuf\n");
    expect_text(shell(HEARSAY " inspect c").output, "  c/step-000000010\n");
    expect_text(shell(HEARSAY " inspect .").output, ". holds no checkpoint");
}

/* ---- The fixture of each format version ---- */

#define SAMPLE "algorithm.name=bmuf algorithm.period=4 algorithm.overlap=2 compression.method=int8 "

RANK_PROGRAM(train_the_sample)
{
    toy t = start_toy(open_session(SAMPLE "%s", argument), 6);
    printf("from=%d\n", (int)hearsay_steps_done(t.h));
    run_toy(&t, 20 - (int)hearsay_steps_done(t.h));
    ok(hearsay_finish(t.h));
    printf("hash=%u\n", (unsigned)hash_toy(&t));
    close_toy(&t);
}

Test(checkpoints, format_1_resumes_to_the_bits_of_an_uninterrupted_run)
{
    expect_success(shell("cp -r " FIXTURE " c"));
    job resumed = run_job((job){"train_the_sample", 2, .argument = "checkpoint.directory=c"});
    job unbroken = run_job((job){"train_the_sample", 2});
    expect_text(resumed.ranks[1].output, "from=8\n");
    cr_expect_eq(number_after(resumed.ranks[1].output, "hash="),
                 number_after(unbroken.ranks[1].output, "hash="));
}

static hearsay_status verify(const char *checkpoint)
{
    hs_shard first;
    hearsay_status status = hs_shard_open(&first, checkpoint, 0);
    status = status < 0 ? status : hs_shard_verify(&first, checkpoint, 0);
    hs_shard_close(&first);
    return status;
}

Test(checkpoints, every_flipped_bit_and_every_truncation_is_detected)
{
    expect_success(shell("cp -r " FIXTURE "/step-* c"));
    cr_assert_eq(verify("c"), HEARSAY_OK);
    int file = open("c/rank-0.safetensors", O_RDWR);
    off_t length = lseek(file, 0, SEEK_END);
    for (off_t bit = 0; bit < 8 * length; bit++) {
        char byte, flipped;
        cr_assert(pread(file, &byte, 1, bit / 8) == 1);
        flipped = (char)(byte ^ 1 << bit % 8);
        if (pwrite(file, &flipped, 1, bit / 8) != 1 || verify("c") != HS_DAMAGED ||
            pwrite(file, &byte, 1, bit / 8) != 1)
            cr_assert_fail("bit %ld", (long)bit);
    }
    while (length-- > 0)
        if (ftruncate(file, length) != 0 || verify("c") != HS_DAMAGED)
            cr_assert_fail("at %ld bytes", (long)length);
    close(file);
}

Test(checkpoints, a_later_format_version_is_refused_and_not_treated_as_damage)
{
    hs_text header = {0};
    hs_shard_begin_header(&header, 9);
    hs_safetensors_end_header(&header, NULL, 0);
    hs_shard_seal_header(&header, "", 0);
    cr_assert_eq(
        hs_directory_write_shard("c", (hs_save){10, 1}, 0, &header, "", 0, 1, &(hs_logger){0}),
        HEARSAY_OK);
    hs_text_free(&header);
    failed_job((job){"learn", 2, BMUF, .argument = "1"},
               "format version 9, and this Hearsay reads up to 2");
}
