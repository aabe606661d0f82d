/* Tests that what people type is taken as they mean it, or that the cause is named: paths as a
 * shell would take them, abbreviated sections, and numbers with separators. Also tests that a path
 * keeps its meaning when the program changes its directory. */
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

static const char *here;

static void set_up(void)
{
    enter_scratch();
    char path[4096];
    cr_assert_not_null(getcwd(path, sizeof path));
    here = format("%s", path);
    setenv("HOME", format("%s/home", here), 1);
    setenv("SCRATCH", format("%s/scratch", here), 1);
    setenv("JOB_7", "job", 1);
    setenv("QUOTED", "~/data", 1);
    setenv("EMPTY", "", 1);
    unsetenv("UNSET");
}

SUITE(typed_values, QUICK, .init = set_up);

#define LOCAL_SGD "[algorithm]\nname = local_sgd\n"

/* Returns what `hearsay check` prints for the file. */
static const char *check(const char *text, int status)
{
    write_file("x.ini", text);
    process p = shell(HEARSAY " check x.ini -n 2");
    cr_expect_eq(p.status, status, "%s gave %s", text, p.output);
    return p.output;
}

/* Returns the path that a program gets for this value, or the error. */
static const char *path_for(const char *value)
{
    hearsay_session *h;
    char *overrides[] = {"algorithm.name=none", "run.log=quiet",
                         (char *)format("my.path=%s", value)};
    cr_assert_eq(hearsay_open_with(&h, "/dev/null", 3, overrides), HEARSAY_OK);
    const char *path = NULL;
    path = format("%s", hearsay_get_path(h, "My.Path", &path) < 0 ? hearsay_last_error() : path);
    hearsay_close(h);
    return path;
}

Test(typed_values, a_path_is_expanded_as_a_shell_would)
{
    const char *cases[][2] = {
        {"~", "home"},
        {"~/a b", "home/a b"},
        {"$SCRATCH/a", "scratch/a"},
        {"${JOB_7}x/$JOB_7.$JOB_7", "jobx/job.job"},
        {"$QUOTED/a", "home/data/a"},
        {"./~/a~", "./~/a~"},
        {"a\\$UNSET\\b", "a$UNSET\\b"},
        {"c$/$5/%j$", "c$/$5/%j$"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        cr_expect_str_eq(path_for(cases[i][0]), format("%s/%s", here, cases[i][1]));
    const char *root = format("%s/a", getpwnam("root")->pw_dir);
    cr_expect_str_eq(path_for("~root/a"), root);
    cr_expect_str_eq(path_for(""), "");
}

Test(typed_values, a_name_that_cannot_be_expanded_is_an_error_in_every_path_key)
{
    const char *cases[][2] = {
        {"$UNSET/a", "variable UNSET is not set"},  {"a/${EMPTY}", "variable EMPTY is empty"},
        {"~no-one/a", "there is no user 'no-one'"}, {"$(date)", "expands only ~, $NAME"},
        {"${JOB_7:-a}", "expands only ~, $NAME"},   {"${JOB_7", "expands only ~, $NAME"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        expect_text(path_for(cases[i][0]), cases[i][1]);
    const char *keys[] = {"algorithm.plugin", "compression.plugin", "topology.file",
                          "checkpoint.directory", "run.output"};
    for (size_t i = 0; i < HS_COUNT(keys); i++) {
        process p = shell(
            "HEARSAY_SET='%s=$UNSET/a' " HEARSAY " check /dev/null algorithm.name=gossip", keys[i]);
        cr_expect_eq(p.status, 1);
        expect_text(p.output, format("HEARSAY_SET: %s is $UNSET/a, but the environment", keys[i]));
    }
    expect_text(shell(MLP " " CONFIGS "/none.ini 'train.data=~/a'").output,
                format("%s/home/a", here));
    expect_text(shell(BUILD_DIR "/bin/hearsay-gpt " CONFIGS "/none.ini 'train.data=$UNSET'").output,
                "UNSET is not set");
}

/* A run that did not expand its paths made such folders, and they may hold checkpoints. */
Test(typed_values, a_path_that_exists_as_typed_is_kept_with_a_warning)
{
    expect_success(shell("mkdir -p './~/old' 'a$UNSET' 'a$JOB_7'"));
    cr_expect_str_eq(path_for("~/old"), format("%s/~/old", here));
    cr_expect_str_eq(path_for("~/new"), format("%s/home/new", here));
    cr_expect_str_eq(path_for("a$UNSET/new"), format("%s/a$UNSET/new", here));
    cr_expect_str_eq(path_for("a$JOB_7/new"), format("%s/ajob/new", here));
    expect_text(check(LOCAL_SGD "[checkpoint]\ndirectory = ~/old", 0),
                "x.ini:4: checkpoint.directory is ~/old, which is taken for");
}

Test(typed_values, the_resolved_file_has_expanded_paths_and_reads_back)
{
    setenv("ODD", "a$JOB_7", 1);
    const char *resolved =
        strstr(check(LOCAL_SGD "[checkpoint]\ndirectory = ~/c\n[run]\noutput = $ODD/b", 0), "\n[");
    expect_text(resolved, format("%s/home/c", here));
    expect_text(resolved, "output = \"a\\$JOB_7/b\"\n");
    expect_text(check(resolved, 0), resolved);
}

Test(typed_values, a_simulation_needs_no_variable_of_the_folders)
{
    expect_success(shell(HEARSAY " simulate " CONFIGS "/bmuf.ini -n 2 --parameters 1000 "
                                 "'run.output=$UNSET' 'checkpoint.directory=$UNSET'"));
}

Test(typed_values, hearsays_keys_under_another_name_draw_a_warning)
{
    const char *cases[][2] = {
        {"[ckpt]\ndirectory = a", "'directory' under [checkpoint]"},
        {"[chkpt]\ndir = a", "'directory' under [checkpoint]"},
        {"[my_checkpoints]\nkeep = 2", "'keep' under [checkpoint]"},
        {"[save]\ndirectory = a\nevery = 5", "'every' under [checkpoint]"},
        {"[alg]\nperiod = 8", "'period' under [algorithm]"},
        {"[hearsay]\nseed = 8", "'seed' under [run]"},
        {"[cmp]\nmethod = int8", "'method' under [compression]"},
        {"[failures]\non_failure = continue", "'on_failure' under [faults]"},
        {"[train]\nrun.output = a", "'output' under [run]"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        expect_text(check(format(LOCAL_SGD "%s", cases[i][0]), 0), cases[i][1]);
    const char *own = check(LOCAL_SGD "[data]\ndirectory = a\n[model]\nname = b\nrank = 2\n"
                                      "[train]\nseed = 1\nthreads = 2\nlr = 1\n[tp]\nsize = 2\n",
                            0);
    cr_expect_null(strstr(own, "warning"), "%s", own);
}

Test(typed_values, a_whole_number_with_a_separator_is_never_misread_in_silence)
{
    const char *refused[] = {"1,000", "1.500", "1.000.000", "10k", "1_000", "1 000", "1'000"};
    for (size_t i = 0; i < HS_COUNT(refused); i++)
        expect_text(check(format(LOCAL_SGD "period = %s", refused[i]), 1), "is written 10000");
    expect_text(check(LOCAL_SGD "period = 12.000", 0),
                "x.ini:3: algorithm.period has 12.000, which is read as 12: write 12 or 12000");
    expect_text(check(LOCAL_SGD "schedule = 1:2, 5.000:8", 0), "has 5.000, which is read as 5");
    expect_text(check(LOCAL_SGD "[topology]\nreplica_size = 2.000", 0), "has 2.000");
    const char *plain[] = {"1e3", "1000.0", "1000.000", "1.000e3", "1000;1.000"};
    for (size_t i = 0; i < HS_COUNT(plain); i++) {
        const char *output = check(format(LOCAL_SGD "period = %s", plain[i]), 0);
        expect_text(output, "period = 1000\n");
        cr_expect_null(strstr(output, "warning"), "%s", output);
    }
}

/* Reads its keys, and trains for `argument` steps in another directory. */
RANK_PROGRAM(train_elsewhere)
{
    hearsay_session *h = open_session("%s", "");
    REQUIRE(chdir("elsewhere") == 0);
    const char *data = "none", *output = "none";
    int64_t steps = 0;
    ok(hearsay_get_path(h, "ckpt.directory", &data));
    ok(hearsay_get_string(h, "run.output", &output));
    ok(hearsay_get_int(h, "train.steps", &steps));
    toy t = start_toy(h, 100);
    printf("data=%s output=%s from=%d\n", data, output, (int)hearsay_steps_done(h));
    run_toy(&t, (int)(steps - hearsay_steps_done(h)));
    ok(hearsay_finish(h));
    close_toy(&t);
}

Test(typed_values, a_run_writes_where_its_user_meant_and_names_what_it_doubts)
{
    expect_success(shell("mkdir elsewhere"));
    job j = run_job((job){"train_elsewhere", 2,
                          "algorithm.name=local_sgd checkpoint.directory=~/saved "
                          "checkpoint.every=2.000 run.output=\\$SCRATCH/out train.steps=4.000 "
                          "ckpt.directory=mine ckpt.preemptible=yes"});
    const char *log = j.ranks[0].output;
    expect_success(shell("ls home/saved/step-000000004 scratch/out/metrics.1.jsonl"));
    expect_text(log, "checkpoint.every has 2.000");
    expect_text(log, "train.steps has 4.000");
    expect_text(log, "ignores 'preemptible' under [ckpt]");
    cr_expect_null(strstr(log, "ignores 'directory'"), "the program reads that key: %s", log);
}

Test(typed_values, paths_keep_their_meaning_when_the_program_changes_its_directory)
{
    expect_success(shell("mkdir elsewhere && echo 0 1 >edges && cp edges copy"));
    const char *settings = "algorithm.name=gossip checkpoint.directory=c checkpoint.every=2 "
                           "run.output=out run.timeline=yes run.tensorboard=yes run.dump=* "
                           "ckpt.directory=mine";
    job j = run_job((job){"train_elsewhere", 2,
                          format("%s topology.file=edges train.steps=4", settings),
                          "HEARSAY_OUTCOME=outcome"});
    expect_text(j.ranks[1].output, format("data=%s/mine output=out from=0", here));
    expect_success(shell("ls outcome out/timeline.1.json out/tensorboard/rank-1 out/gradients"));
    setenv("EDGES", "copy", 1);
    j = run_job(
        (job){"train_elsewhere", 2, format("%s topology.file=\\$EDGES train.steps=6", settings)});
    expect_text(j.ranks[1].output, "from=4");
    cr_expect_str_empty(shell("ls -A elsewhere").output);
}
