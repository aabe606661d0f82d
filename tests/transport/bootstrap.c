/* Tests how real ranks find each other under each launcher (environment variables, Slurm, mpirun,
 * torchrun), and the errors when a rank is missing or the ranks disagree. */
#include "base/sockets.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

SUITE(bootstrap, SLOW, .init = enter_scratch);

#define GOSSIP "algorithm.name=gossip "

/* A step of Slurm job 7 on one node, so that rank 0 listens on loopback and writes an address file.
 */
#define SLURM_STEP                                                                                 \
    "HOME=$PWD/home SLURM_SUBMIT_DIR=$PWD SLURM_CLUSTER_NAME=lab SLURM_JOB_ID=7 "                  \
    "SLURM_STEP_NUM_NODES=1 HEARSAY_SET='" GOSSIP "' "

/* The argument is the run's number. The mean of the numbers shows a rank of another run. */
RANK_PROGRAM(connect_within_one_run)
{
    hearsay_session *h = open_session("%s", "");
    double run = strtod(argument, NULL), mean = run;
    ok(hearsay_average(h, &mean, 1));
    REQUIRE(mean == run);
    printf("rank %d of %d\n", hearsay_rank(h), hearsay_size(h));
    close_session(h);
}

static process start_task(int step, int rank, int size, const char *more)
{
    return start(SLURM_STEP
                 "SLURM_STEP_ID=%d SLURM_PROCID=%d SLURM_STEP_NUM_TASKS=%d %s exec %s %d",
                 step, rank, size, more, rank_command("connect_within_one_run"), step);
}

static void expect_all_fail(job *j, const char *status, const char *words, const char *more_words)
{
    await_job(j);
    for (const process *p = j->ranks; p < j->ranks + j->size; p++) {
        if (p->id == 0)
            continue;
        cr_expect_eq(p->status, LIBRARY_ERROR, "%s", p->output);
        expect_text(p->output, status);
        expect_text(p->output, words);
        expect_text(p->output, more_words);
    }
}

Test(bootstrap, an_absent_rank_is_named_within_the_deadline)
{
    for (int absent = 0; absent <= 2; absent += 2) {
        job j = {"connect_within_one_run", 4, GOSSIP "faults.start_timeout=2"};
        double began = hs_now();
        for (int rank = 0; rank < j.size; rank++)
            if (rank != absent)
                start_rank(&j, rank, "");
        expect_all_fail(&j, "status=-4", format("rank %d did not arrive within 2 s", absent),
                        "faults.start_timeout");
        cr_expect_lt(number_after(j.ranks[1].output, "at=") - began, 2 + 2);
    }
}

Test(bootstrap, every_rank_names_a_setting_that_differs_and_both_values)
{
    const char *cases[][3] = {
        {"algorithm.period=8", "algorithm.period = 8", "algorithm.period = 16"},
        {"algorithm.name=elastic", "algorithm.name = elastic", "algorithm.name = gossip"},
        {"transport.provider=net", "transport.provider = net", "transport.provider = auto"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        job j = {"train_briefly", 4, GOSSIP "algorithm.period=16"};
        for (int rank = 0; rank < j.size; rank++) {
            j.argument = rank == (int)i ? cases[i][0] : "";
            start_rank(&j, rank, "");
        }
        expect_all_fail(&j, "status=-3", cases[i][1], cases[i][2]);
    }
}

Test(bootstrap, files_that_differ_only_in_spelling_agree)
{
    write_file("0.ini", "[algorithm]\nname = choco\nperiod = 4\n[compression]\ndensity = 0.5\n");
    write_file("1.ini", "; mine\n[Compression]\nDensity: 50%\n[train]\nshard = 1\n[algorithm]\n"
                        "period = 4.0 # steps\nstart = model\nname = CHOCO\n");
    process p = shell(HEARSAY " run -n 2 -- sh -c 'exec " LINE " $HEARSAY_RANK.ini'");
    expect_success(p);
    expect_text(p.output, "rank 1: y = 2.00x -1.00");
}

RANK_PROGRAM(add_differing_tensors)
{
    static float a[1000], b[1000];
    hearsay_tensor t[] = {{"a", a, .count = 1000},
                          {"b", b, .count = 1000, .type = HEARSAY_FLOAT16}};
    hearsay_session *h = open_session(GOSSIP);
    char change = argument[0];
    if (hearsay_rank(h) != 2)
        change = '-';
    t[0].count -= change == 'c' ? 2 : 0;
    t[0].kind = change == 'k' ? HEARSAY_STATISTIC : HEARSAY_PARAMETER;
    t[1].type = change == 't' ? HEARSAY_BFLOAT16 : HEARSAY_FLOAT16;
    t[1].shape[0] = change == 's' ? 100 : 10;
    t[1].shape[1] = 1000 / t[1].shape[0];
    ok(hearsay_add_tensor(h, &t[change == 'o']));
    if (change != 'm')
        ok(hearsay_add_tensor(h, &t[change != 'o']));
    ok(hearsay_start(h));
}

Test(bootstrap, every_rank_names_a_tensor_that_differs_and_both_sides)
{
    const char *cases[][3] = {
        {"count", "rank 2 has tensor 0 'a' (998 ", "rank 0 has tensor 0 'a' (1000 "},
        {"order", "rank 2 has tensor 0 'b'", "rank 0 has tensor 0 'a'"},
        {"type", "rank 2 has tensor 1 'b' (1000 bf16", "rank 0 has tensor 1 'b' (1000 fp16"},
        {"shape", "shape 100x10", "shape 10x100"},
        {"kind", "'a' (1000 float32, a statistic)", "rank 0 has tensor 0 'a'"},
        {"missing", "rank 2 has no more than 1 tensors", "rank 0 has tensor 1 'b'"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        job j = {"add_differing_tensors", 3, .argument = cases[i][0]};
        start_job(&j);
        expect_all_fail(&j, "status=-3", cases[i][1], cases[i][2]);
    }
}

Test(bootstrap, ranks_that_disagree_on_the_size_or_share_a_rank_get_an_error)
{
    job sizes = {"connect_within_one_run", 3, GOSSIP};
    start_rank(&sizes, 0, "");
    start_rank(&sizes, 1, "HEARSAY_SIZE=2");
    expect_all_fail(&sizes, "status=-3", "there are 2 ranks", "rank 0 that there are 3");

    job duplicates = {"connect_within_one_run", 3, GOSSIP};
    for (int rank = 0; rank < duplicates.size; rank++)
        start_rank(&duplicates, rank, rank == 2 ? "HEARSAY_RANK=1" : "");
    expect_all_fail(&duplicates, "status=-3", "two processes claim to be rank 1", "");
}

Test(bootstrap, bad_launch_variables_are_explained)
{
    const char *cases[][2] = {
        {"HEARSAY_RANK=4 HEARSAY_SIZE=4", "HEARSAY_RANK must be a whole number from 0 to 3"},
        {"HEARSAY_RANK=0", "HEARSAY_SIZE must be"},
        {"HEARSAY_RANK=0 HEARSAY_SIZE=2", "set HEARSAY_ADDRESS and HEARSAY_TOKEN"},
        {"HEARSAY_RANK=0 HEARSAY_SIZE=2 HEARSAY_ADDRESS=localhost", "HOST:PORT"},
        {"HEARSAY_RANK=0 HEARSAY_SIZE=2 HEARSAY_ADDRESS=localhost:1", "needs HEARSAY_TOKEN"},
        {"SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0", "was not started by srun"},
        {"OMPI_COMM_WORLD_SIZE=4", "each rank would train alone"},
        {"SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=4", "was not started by srun"},
        {"SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1",
         "was not started by srun"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        process p = shell("%s " LINE " " CONFIGS "/gossip.ini", cases[i][0]);
        cr_expect_eq(p.status, 1);
        expect_text(p.output, cases[i][1]);
    }
}

Test(bootstrap, a_program_runs_alone_and_hearsay_run_works_inside_an_allocation)
{
    const char *command = format("%s 1", rank_command("connect_within_one_run"));
    expect_text(shell("HEARSAY_SET=" GOSSIP "%s", command).output, "rank 0 of 1");
    expect_text(shell(SLURM_STEP "SLURM_NTASKS=4 HEARSAY_SIZE=1 %s", command).output,
                "rank 0 of 1");
    expect_text(shell(SLURM_STEP "SLURM_NTASKS=4 " HEARSAY " run -n 3 -- %s", command).output,
                "rank 2 of 3");
}

/* Under a Slurm step too, as when srun starts the launcher. */
Test(bootstrap, two_launches_by_mpirun_from_one_folder_each_find_their_own_ranks)
{
    if (shell("mpirun --version | grep 'Open MPI'").status != 0)
        cr_skip_test("Open MPI is not installed");
    process launches[2];
    for (int i = 0; i < 2; i++)
        launches[i] = start(
            "mkdir %d; HOME=$PWD TMPDIR=$PWD/%d HEARSAY_SET=" GOSSIP "mpirun --allow-run-as-root "
            "--oversubscribe --bind-to none --mca oob_tcp_if_include lo -n 3 env " SLURM_STEP
            "%s %d",
            i, i, rank_command("connect_within_one_run"), i);
    for (int i = 0; i < 2; i++) {
        await(&launches[i]);
        expect_success(launches[i]);
        expect_text(launches[i].output, "rank 2 of 3");
    }
}

/* PyTorch is too large to install for this, so the variables are set as torchrun sets them. */
Test(bootstrap, ranks_connect_with_the_variables_of_torchrun)
{
    process ranks[4];
    for (int i = 0; i < 4; i++)
        ranks[i] =
            start("HOME=$PWD HEARSAY_SET=" GOSSIP SLURM_STEP "TORCHELASTIC_RUN_ID=none RANK=%d "
                  "WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=%d %s %d",
                  i / 2, 29500 + i % 2, rank_command("connect_within_one_run"), i % 2);
    for (int i = 0; i < 4; i++) {
        await(&ranks[i]);
        expect_success(ranks[i]);
        expect_text(ranks[i].output, format("rank %d of 2", i / 2));
    }
}

Test(bootstrap, eight_runs_from_one_folder_never_connect_to_each_other)
{
    mkdir("home", 0700);
    process all[12];
    int n = 0;
    for (int run = 0; run < 4; run++) {
        all[n++] = start_task(run, 1, 2, "");
        all[n++] = start(SLURM_STEP "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 " HEARSAY
                                    " run -n 2 -- %s %d",
                         rank_command("connect_within_one_run"), 10 + run);
    }
    for (int run = 0; run < 4; run++)
        all[n++] = start_task(run, 0, 2, "");
    for (int i = 0; i < n; i++) {
        await(&all[i]);
        expect_success(all[i]);
    }
    cr_expect_str_eq(shell("find . -name '.hearsay*'").output, "");
}

Test(bootstrap, a_stale_or_half_written_address_file_does_not_break_the_start)
{
    const char *address_file = ".hearsay-lab-7.0.0";
    process killed = start_task(0, 0, 2, "");
    await_word(address_file);
    struct stat facts;
    cr_expect(stat(address_file, &facts) == 0 && (facts.st_mode & 0777) == 0600);
    kill(killed.id, SIGKILL);
    await(&killed);
    const char *whole = read_file(address_file);

    for (int half = 0; half <= 1; half++) {
        write_file(address_file, format("%.*s", (int)strlen(whole) - 20 * half, whole));
        chmod(address_file, 0600);
        process client = start_task(0, 1, 2, "");
        hs_sleep(0.4);
        process server = finished(start_task(0, 0, 2, ""));
        await(&client);
        expect_success(server);
        expect_success(client);
    }
}

Test(bootstrap, a_missing_address_file_is_named_with_the_remedy)
{
    process p = finished(start_task(0, 1, 2, "HEARSAY_SET='" GOSSIP "faults.start_timeout=0.3'"));
    expect_text(p.output, ".hearsay-lab-7.0.0 has not appeared");
    expect_text(p.output, "HEARSAY_RENDEZVOUS");
}

Test(bootstrap, a_rank_restarted_during_the_rendezvous_is_admitted)
{
    job j = {"connect_within_one_run", 3, GOSSIP};
    start_rank(&j, 0, "");
    start_rank(&j, 1, "");
    hs_sleep(0.5);
    kill(j.ranks[1].id, SIGKILL);
    await(&j.ranks[1]);
    start_rank(&j, 1, "");
    start_rank(&j, 2, "");
    await_job(&j);
    for (int rank = 0; rank < j.size; rank++)
        expect_success(j.ranks[rank]);
}

Test(bootstrap, only_ranks_with_the_token_are_admitted)
{
    job j = {"connect_within_one_run", 2, GOSSIP};
    start_rank(&j, 0, "; ulimit -n 64");
    start_rank(&j, 1, "HEARSAY_TOKEN=guess");
    await(&j.ranks[1]);
    cr_expect_eq(j.ranks[1].status, LIBRARY_ERROR);
    expect_text(j.ranks[1].output, "HEARSAY_TOKEN must be the same");

    /* More connections than rank 0 has room or files for, some silent and some sending junk. */
    const char *host = format("%.*s", (int)strcspn(j.address, ":"), j.address);
    int strangers[200], port = (int)number_after(j.address, ":");
    for (size_t i = 0; i < HS_COUNT(strangers); i++) {
        strangers[i] = hs_socket_connect(host, port, hs_now() + 10);
        cr_assert_geq(strangers[i], 0);
        hs_socket_write(strangers[i], (char[100]){1, 2, 3}, i % 100, 0);
    }
    start_rank(&j, 1, "");
    await_job(&j);
    expect_success(j.ranks[0]);
    expect_success(j.ranks[1]);
    for (size_t i = 0; i < HS_COUNT(strangers); i++)
        close(strangers[i]);
}

/* The start timeout is longer than a test may take, so no rank can be waiting for it. */
static job start_with_few_files(int size, int limited, int files, const char *provider)
{
    job j = {"connect_within_one_run", size,
             format(GOSSIP "faults.start_timeout=3600 transport.provider=%s", provider)};
    for (int rank = 0; rank < size; rank++)
        start_rank(&j, rank, limited < 0 || rank == limited ? format("; ulimit -n %d", files) : "");
    return j;
}

Test(bootstrap, too_few_open_files_are_named_at_once_with_a_limit_that_suffices)
{
    enum { SIZE = 8 };
    job all = start_with_few_files(SIZE, -1, 8, "auto");
    expect_all_fail(&all, "status=-5", "the limit on open files is 8", "raise `ulimit -n` to ");
    int enough = (int)number_after(all.ranks[0].output, "`ulimit -n` to ");
    cr_expect_lt(enough, 64);
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++) {
        job j = start_with_few_files(SIZE, -1, enough, PROVIDERS[i]);
        await_job(&j);
        for (int rank = 0; rank < SIZE; rank++)
            expect_success(j.ranks[rank]);
    }
}

RANK_PROGRAM(connect_when_told)
{
    announce(format("ready.%d", own_rank()));
    wait_for("go");
    open_session(GOSSIP "faults.start_timeout=3600");
}

Test(bootstrap, a_rank_with_too_few_open_files_tells_the_others)
{
    for (int limited = 0; limited < 2; limited++) {
        expect_success(shell("rm -f go ready.*"));
        job j = {"connect_when_told", 3};
        for (int rank = 0; rank < j.size; rank++)
            start_rank(&j, rank, rank == limited ? "; ulimit -n 8" : "");
        for (int rank = 0; rank < j.size; rank++)
            await_word(format("ready.%d", rank));
        announce("go");
        expect_all_fail(&j, "status=-5", "the limit on open files is 8", "");
        expect_text(j.ranks[2].output, format("rank %d: the limit", limited));
    }
}
