/* `hearsay batch` and the shipped batch script, under real Slurm on hosts in network namespaces.
 * The tests need root. Most use the rank program of tests/support/supervised_rank.c. */
#include "tests/support/cluster.h"
#include "tests/support/rank.h"

#include <stdlib.h>
#include <unistd.h>

SUITE(batch_jobs, NEEDS_CLUSTER, .fini = cluster_down);

#define SBATCH ON_HEAD "sbatch "
#define SCRIPT " " SOURCE_DIR "/examples/train.sbatch"
#define CONTINUES "faults.on_failure=continue "

/* One test's log is a pipe, which would never end. */
static const char *logs(void)
{
    return shell("find . -maxdepth 1 -type f -name '*log*' -exec cat {} +").output;
}

static void await_success(const char *command)
{
    for (double deadline = hs_now() + 120; shell("%s", command).status != 0; hs_sleep(0.2))
        if (hs_now() > deadline)
            cr_assert_fail("this never held: %s\n%s", command, logs());
}

static const char *state_of(const char *id)
{
    return shell(ON_HEAD "squeue -h -t all -j %s -o %%T | tr -d '\\n'", id).output;
}

static void await_state(const char *id, const char *state)
{
    await_success(format(ON_HEAD "squeue -h -t all -j %s -o %%T | grep -qx %s", id, state));
}

/* Waits until job 1 has left its nodes, and expects that state and exit status. */
static void expect_end(const char *state, int status)
{
    await_success(ON_HEAD "squeue -h -t all -j 1 -o %T | grep -qvx 'RUNNING\\|COMPLETING'");
    cr_expect_str_eq(state_of("1"), state, "%s: %s", state_of("1"), logs());
    expect_text(shell(ON_HEAD "scontrol show job 1").output, format(" ExitCode=%d:", status));
}

/* Starts the nodes, and writes the script `rank`, which runs the rank program as its child. */
static void set_up(const char *nodes)
{
    cluster_up(nodes, true);
    write_file("rank", format("#!/bin/sh\n%s\nexit $?\n", rank_command("supervised")));
    expect_success(shell("chmod +x rank"));
}

/* Submits a user's own script, which runs `commands` first, and waits until its ranks train. */
static void submit(int ranks, const char *commands, const char *arguments)
{
    write_file("job", format("#!/bin/sh\n%s\nexec hearsay batch --grace 1 faults.peer_timeout=2 %s "
                             "-- rank\n",
                             commands, arguments));
    expect_success(shell(SBATCH "-N%d --no-kill --requeue --open-mode=append -o log job", ranks));
    for (int rank = 0; rank < ranks; rank++)
        await_success(format("test -e pid.%d", rank));
}

/* ---- Settings ---- */

Test(batch_jobs, overrides_reach_the_ranks_whatever_sbatch_exports)
{
    set_up("2");
    announce("enough");
    expect_success(shell("cmake --install " BUILD_DIR " --prefix first && mv first 'a b:c' && "
                         "mkdir -p build/bin && cp rank build/bin/hearsay-mlp && "
                         "mkdir -p checkout/examples && cp" SCRIPT " checkout/examples && "
                         "ln -s " BUILD_DIR " checkout/build"));
    const char *const jobs[] = {"--export=NONE 'a b:c/share/hearsay/train.sbatch'",
                                "--export=PROGRAM=./rank checkout/examples/train.sbatch"};
    for (int i = 0; i < 2; i++) {
        expect_success(
            shell(SBATCH "-N2 -o log%d %s ./e.ini checkpoint.directory=./c%d", i, jobs[i], i));
        await_state(format("%d", i + 1), "COMPLETED");
        expect_success(shell("cat log%d; ls c%d/step-*/rank-1.safetensors", i, i));
    }
    cr_expect_str_empty(shell("find . -maxdepth 1 -name '.hearsay*'").output);
}

Test(batch_jobs, tasks_get_the_jobs_cpus_and_srun_gets_its_options)
{
    set_up("1");
    write_file("job", "#!/bin/sh\nexec hearsay batch --label --unbuffered -- sh -c "
                      "'test -t 1 && scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID'\n");
    expect_success(shell(SBATCH "-n1 --cpus-per-task=3 --exclusive -o log job"));
    await_state("1", "COMPLETED");
    expect_text(read_file("log"), "0: StepId=1.0");
    expect_text(read_file("log"), " CPUs=3 ");
    cr_expect_null(strchr(read_file("log"), '\r'));
}

/* Each submitter is rank 0 of two. Each job that it submits must stop and be requeued by itself. */
Test(batch_jobs, a_job_ignores_the_variables_of_the_rank_that_submitted_it)
{
    set_up("2");
    write_file("child", "#!/bin/sh\nexec hearsay batch checkpoint.directory=c -- ../rank\n");
    write_file("submits", "#!/bin/sh\n[ ${HEARSAY_RANK:-$SLURM_PROCID} = 1 ] || "
                          "{ mkdir $1; cd $1; shift; sbatch --requeue -o ../log.%j \"$@\"; }\n");
    write_file("parent", "#!/bin/sh\nexec hearsay batch -- sh submits \"$@\"\n");
    const char *const submitters[] = {
        "env OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4 sbatch -N2 -c2 -o log parent 0 -N2 -n2 "
        "../child",
        "env RANK=0 WORLD_SIZE=2 hearsay run -n 2 sh submits 1 -N2 ../child",
        "env PMI_RANK=0 PMI_SIZE=4 srun -N2 sh submits 2 -N1 -n1 --wrap 'exec hearsay run -n 2 "
        "../rank'"};
    for (int i = 0; i < 3; i++) {
        expect_success(shell(ON_HEAD "%s", submitters[i]));
        await_success(format("test -e %d/pid.0 -a -e %d/pid.1", i, i));
    }
    expect_success(shell(ON_HEAD "scancel --signal=USR1 2 3"));
    await_state("2", "PENDING");
    await_state("3", "PENDING");
}

Test(batch_jobs, launchers_inside_srun_are_refused_and_mpirun_may_use_srun_itself)
{
    set_up("3");
    process p = shell(ON_HEAD "srun -N2 hearsay run -n 2 -- " LINE " " CONFIGS "/gossip.ini");
    cr_expect_eq(p.status, 1);
    expect_text(p.output, "`hearsay run` and another launcher are nested");
    if (shell("mpirun --version | grep 'Open MPI'").status != 0)
        cr_skip_test("Open MPI is not installed");
    write_file("job", "#!/bin/sh\nmpirun --allow-run-as-root --bind-to none --map-by node " LINE
                      " " CONFIGS "/gossip.ini\n");
    expect_success(shell(SBATCH "-N3 --ntasks-per-node=2 -o log job"));
    await_state("2", "COMPLETED");
    expect_text(read_file("log"), "rank 5: y = 2.00x -1.00");
}

/* ---- Requeueing ---- */

/* Restarts the requeued job, which Slurm would hold back for two minutes. It sleeps first, because
 * within the same second the nodes would mistake the job for the attempt that has just ended. */
static void start_again_until(const char *words)
{
    await_state("1", "PENDING");
    expect_success(shell("sleep 1.2; " ON_HEAD "scontrol update jobid=1 StartTime=now"));
    await_success(format("grep -q '%s' log", words));
}

Test(batch_jobs, a_job_requeued_twice_ends_with_the_bits_of_an_uninterrupted_run)
{
    cluster_up("3 20mbit", true); /* so that no machine finishes before the second signal */
    const char *run = "/choco.ini train.epochs=2 algorithm.overlap=2 checkpoint.every=50";
    expect_success(shell(SBATCH "-N3 -o log" SCRIPT " " CONFIGS
                                "%s checkpoint.directory=broken run.output=out",
                         run));
    await_success("ls broken/step-*");
    expect_success(shell(ON_HEAD "scancel --signal=USR1 1"));
    start_again_until("resuming from");
    expect_success(shell(ON_HEAD "scontrol requeue 1")); /* as pre-emption does it, with SIGTERM */
    start_again_until("test_accuracy=");
    cr_expect_str_eq(shell("grep -c stopped_after_step log; grep -c 'resuming from' log").output,
                     "2\n2\n", "%s", read_file("log"));
    await_success("test -z \"$(" ON_HEAD "squeue -h)\"");

    expect_success(
        shell(SBATCH "-N3 -o log.whole" SCRIPT " " CONFIGS "%s checkpoint.directory=whole", run));
    await_state("2", "COMPLETED");
    expect_success(shell(HEARSAY " export broken a && " HEARSAY " export whole b && cmp a b"));
    cr_expect_eq(number_after(read_file("log"), "test_accuracy="),
                 number_after(read_file("log.whole"), "test_accuracy="));
    cr_expect_str_eq(shell("grep '\"round\"' out/metrics.2.jsonl | cut -d, -f2 | sort | uniq -c | "
                           "awk '{print $1}' | uniq -c | xargs")
                         .output,
                     "156 1\n");
}

Test(batch_jobs, the_script_requeues_before_its_time_limit_and_not_after_a_cancel)
{
    cluster_up("2 20mbit", true);
    const char *run = "/local_sgd.ini train.epochs=99 checkpoint.every=16 checkpoint.directory=c";
    expect_success(
        shell(SBATCH "-N2 -o log --time=2" SCRIPT " " CONFIGS "%s checkpoint.margin=115", run));
    await_success("grep -q stopped_after_step log");
    await_state("1", "PENDING");
    expect_success(shell(ON_HEAD "scontrol update jobid=1 TimeLimit=30"));
    start_again_until("resuming from");
    expect_success(shell(ON_HEAD "scancel 1"));
    await_success("test -z \"$(" ON_HEAD "squeue -h)\"");
    cr_expect_str_eq(shell("grep -c stopped_after_step log").output, "2\n", "%s", read_file("log"));
}

Test(batch_jobs, a_copy_of_the_released_script_still_requeues_and_finishes)
{
    set_up("2");
    expect_success(shell("PROGRAM=./rank " SBATCH "-N2 -o log " SOURCE_DIR
                         "/tests/fixtures/train-1.sbatch e.ini checkpoint.directory=c"));
    await_success("test -e pid.0 -a -e pid.1");
    expect_success(shell("kill -USR1 $(cat pid.1)"));
    await_state("1", "PENDING");
    announce("enough");
    start_again_until("rank 1 has finished");
    expect_end("COMPLETED", 0);
}

Test(batch_jobs, the_last_task_of_an_array_requeues_only_itself)
{
    set_up("1");
    write_file("job", "#!/bin/sh\nmkdir $SLURM_ARRAY_TASK_ID; cd $SLURM_ARRAY_TASK_ID\n"
                      "[ $SLURM_ARRAY_TASK_ID != 0 ] || touch enough\n"
                      "exec hearsay batch checkpoint.directory=c -- ../rank\n");
    expect_success(shell(SBATCH "--array=0-2 -o log job"));
    await_state("1_0", "COMPLETED");
    await_success("test -e 1/pid.0 -a -e 2/pid.0");
    expect_success(shell(ON_HEAD "scancel --signal=USR1 1_2"));
    await_state("1_2", "PENDING");
    cr_expect_str_eq(state_of("1_0"), "COMPLETED");
    cr_expect_str_eq(state_of("1_1"), "RUNNING");
}

/* The limit is moved without the supervisor's knowledge, so a signal is its first warning. */
static void evaluate_past_the_time_limit(const char *settings, const char *ready)
{
    setenv("CLUSTER_CONF", "KillWait=3", 1);
    set_up("2");
    submit(2, "export EVALUATES=1", settings);
    await_success(ready);
    expect_success(shell(ON_HEAD "scontrol update jobid=1 EndTime=now+1"));
}

Test(batch_jobs, an_evaluation_that_outlasts_the_time_limit_is_requeued)
{
    evaluate_past_the_time_limit("checkpoint.directory=c checkpoint.every=4", "ls c/step-*");
    expect_end("PENDING", 0);
}

Test(batch_jobs, an_attempt_that_has_saved_nothing_is_not_requeued_at_the_time_limit)
{
    evaluate_past_the_time_limit("checkpoint.directory=c", "true");
    expect_success(shell(ON_HEAD "scancel --batch --signal=CONT 1; true"));
    await_success("grep -q 'this attempt has saved no checkpoint' log");
    cr_expect_str_neq(state_of("1"), "PENDING");
}

/* ---- Signals ---- */

/* The rank is a wrapper's child, and has workers. All must live until it has saved. */
static void expect_a_save_on(const char *signalling, const char *configuration)
{
    setenv("CLUSTER_CONF", configuration, 1);
    set_up("2");
    submit(2, "export WORKERS=1", "checkpoint.directory=c");
    expect_success(shell("%s", signalling));
    expect_end("PENDING", 0);
    expect_text(read_file("log"), "rank 1 has stopped");
    cr_expect_null(strstr(read_file("log"), "srun: error"), "%s", read_file("log"));
}

Test(batch_jobs, it_saves_when_slurm_signals_all_descendants_of_a_task)
{
    expect_a_save_on(ON_HEAD "scontrol requeue 1", "ProctrackType=proctrack/linuxproc");
}

Test(batch_jobs, it_saves_when_slurm_signals_the_process_group_of_a_task)
{
    expect_a_save_on(ON_HEAD "scancel --signal=USR1 1", "ProctrackType=proctrack/pgid");
}

/* proctrack/cgroup would change this machine's cgroups. So the test itself signals what that
 * plug-in does, the task, and sets a memory limit to keep the rank in the task's tree, as it is
 * there. */
Test(batch_jobs, it_saves_when_only_the_task_is_signalled)
{
    expect_a_save_on(
        "task=$(tr '\\0' '\\n' </proc/$(cat pid.1)/environ | sed -n s/SLURM_TASK_PID=//p)"
        "; test $(ps -o ppid= $(ps -o ppid= $(cat pid.1))) = $task && kill -TERM $task",
        "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherParams=OverMemoryKill");
}

Test(batch_jobs, it_saves_when_only_the_script_gets_sigusr1)
{
    expect_a_save_on(ON_HEAD "scancel --batch --signal=USR1 1", "");
}

Test(batch_jobs, it_is_requeued_even_if_its_status_can_no_longer_be_written)
{
    set_up("1");
    submit(1, "mkdir gone", "checkpoint.directory=c --status gone/status");
    expect_success(shell("rmdir gone && " ON_HEAD "scancel --signal=USR1 1"));
    await_state("1", "PENDING");
    expect_text(read_file("log"), "gone/status: No such file");
}

Test(batch_jobs, any_signal_reaches_the_rank_as_often_as_it_is_sent)
{
    set_up("1");
    write_file("rank",
               "#!/bin/bash\nfor s in ALRM URG HUP XCPU; do trap \"echo $s >>got\" $s; done\n"
               "touch pid.0; while :; do sleep 0.1; done\n");
    submit(1, "", "");
    const char *const signals[] = {"ALRM", "URG", "HUP -b", "HUP -b", "XCPU -b", "HUP -b"};
    for (size_t i = 0; i < HS_COUNT(signals); i++) {
        expect_success(shell(ON_HEAD "scancel --signal=%s 1", signals[i]));
        await_success(format("test $(wc -l <got) -gt %zu", i));
    }
    cr_expect_str_eq(read_file("got"), "ALRM\nURG\nHUP\nHUP\nXCPU\nHUP\n");
}

Test(batch_jobs, it_saves_when_only_the_script_gets_sigterm)
{
    expect_a_save_on(ON_HEAD "scancel --batch --signal=TERM 1", "");
}

Test(batch_jobs, a_signal_that_arrives_after_the_stop_kills_nothing)
{
    set_up("1");
    write_file("rank", format("#!/bin/sh\n%s\necho $PPID >task.$SLURM_PROCID\n"
                              "until [ -e go ]; do sleep 0.1; done; echo lived on\n",
                              rank_command("supervised")));
    submit(1, "", "checkpoint.directory=c");
    expect_success(shell("kill -USR1 $(cat pid.0)"));
    await_success("test -s task.0");
    expect_success(shell("kill -USR1 $(cat task.0); sleep 0.5; touch go"));
    expect_end("PENDING", 0);
    expect_text(read_file("log"), "lived on");
}

Test(batch_jobs, detached_ranks_are_suspended_resumed_and_killed_with_their_job)
{
    set_up("2");
    submit(2, "", "faults.peer_timeout=30");
    expect_success(shell(ON_HEAD "scontrol suspend 1"));
    await_success("ps -o state= $(cat pid.1) | grep T");
    expect_success(shell(ON_HEAD "scontrol resume 1"));
    await_success("ps -o state= $(cat pid.1) | grep '[RS]'");
    expect_success(shell(ON_HEAD "scancel --signal=KILL 1.0"));
    await_success("! ps -o state= $(cat pid.0 pid.1) | grep -v Z");
}

/* ---- Failures ---- */

Test(batch_jobs, a_frozen_rank_fails_the_job_and_frees_its_nodes)
{
    set_up("3");
    submit(3, "", "");
    expect_success(shell("kill -STOP $(cat pid.2)"));
    expect_end("FAILED", LIBRARY_ERROR);
    expect_text(read_file("log"), "sending SIGTERM to rank 2");
}

Test(batch_jobs, the_survivors_of_a_frozen_rank_complete_the_job)
{
    set_up("3");
    submit(3, "", CONTINUES);
    expect_success(shell("kill -STOP $(cat pid.0)"));
    announce("enough");
    expect_end("COMPLETED", 0);
    expect_text(read_file("log"), "rank 2 has finished");
}

Test(batch_jobs, a_frozen_node_does_not_keep_the_script_waiting)
{
    set_up("3");
    submit(3, "", CONTINUES "--status status");
    expect_success(shell("ip netns pids $CLUSTER-node03 | xargs kill -STOP"));
    announce("enough");
    await_success("test -s status");
    cr_expect_str_eq(read_file("status"), "0\n");
}

Test(batch_jobs, a_failure_after_the_finish_fails_a_job_that_has_survived_a_loss)
{
    set_up("3");
    submit(3, "export FAILS_LATE=0", CONTINUES "faults.peer_timeout=600");
    expect_success(shell("kill -KILL $(cat pid.1)"));
    await_word("survived"); /* which only the supervisor's word of the exit brings about in time */
    announce("enough");
    expect_end("FAILED", 7);
}

Test(batch_jobs, a_failure_after_the_finish_does_not_cut_short_the_other_ranks)
{
    set_up("2");
    write_file("rank", format("#!/bin/sh\nFAILS_LATE=1 %s && sleep 3 && echo model written\n",
                              rank_command("supervised")));
    submit(2, "", "--grace 0");
    announce("enough");
    expect_end("FAILED", 7);
    expect_text(read_file("log"), "model written");
}

/* As with a library of version 0.1.0, or in a container that hides the task's directory. */
Test(batch_jobs, ranks_that_post_no_notices_may_still_survive_a_loss)
{
    set_up("3");
    write_file("rank",
               format("#!/bin/sh\nunset HEARSAY_NOTICES; exec %s\n", rank_command("supervised")));
    submit(3, "", CONTINUES "--grace 0");
    expect_success(shell("kill -KILL $(cat pid.1)"));
    announce("enough");
    expect_end("COMPLETED", 0);
    expect_text(read_file("log"), "rank 2 has finished");
}

/* The processes are stopped first, since on a dying node none lives to see another die. */
static void lose_the_first_node(const char *commands, const char *settings)
{
    set_up("3");
    submit(3, commands, format("checkpoint.directory=c --status status %s", settings));
    expect_success(
        shell("for signal in STOP KILL; do ip netns pids $CLUSTER-node01 | xargs kill -$signal; "
              "done; " ON_HEAD "scontrol update nodename=node01 state=down reason=died"));
}

Test(batch_jobs, after_the_loss_of_the_first_node_the_survivors_finish_log_and_end_the_job)
{
    lose_the_first_node("", CONTINUES);
    await_word("hearsay-1-rank-2.log");
    cr_expect_str_eq(state_of("1"), "RUNNING");
    announce("enough");
    await_state("1", "CANCELLED");
    cr_expect_str_eq(read_file("status"), "0\n");
    expect_text(read_file("hearsay-1-rank-2.log"), "rank 2 begins at step 0");
    expect_text(read_file("hearsay-1-rank-2.log"), "rank 2 has finished");
}

/* Only one task may conclude the job, or a second would find the outcome removed, and cancel. The
 * task of rank 1 gets every chance to. Its log is a pipe, which holds it until the other is about
 * to requeue, and the job directory cannot be removed, as on NFS while a file in it is open. */
Test(batch_jobs, after_the_loss_of_the_first_node_a_stop_requeues_the_job)
{
    lose_the_first_node("mkfifo pipe; ln -s pipe hearsay-1-rank-1.log; mkdir slow\n"
                        "echo '#!/bin/sh\n[ $1 != requeue ] || timeout 3 cat pipe >log.1\n"
                        "PATH=${PATH#*:} exec scontrol \"$@\"' >slow/scontrol\n"
                        "chmod +x slow/scontrol; PATH=$PWD/slow:$PATH",
                        CONTINUES);
    await_word("survived");
    expect_success(shell("mkdir $(echo .hearsay-job-*)/stays && kill -USR1 $(cat pid.2)"));
    await_state("1", "PENDING");
    cr_expect_null(strstr(read_file("log.1"), "Cancelling"), "%s", read_file("log.1"));
}

Test(batch_jobs, after_the_loss_of_the_first_node_a_failed_run_ends_the_job)
{
    lose_the_first_node("", "");
    await_state("1", "CANCELLED");
    cr_expect_str_eq(read_file("status"), format("%d\n", LIBRARY_ERROR));
    expect_text(read_file("hearsay-1-rank-1.log"), "rank 0 on node01");
}

/* Kills the first node's processes one after another. `first` is a command that may use $script,
 * $srun and $all, and the rest die once `then` holds. */
static void lose_the_first_node_in_order(const char *first, const char *then)
{
    set_up("3");
    submit(3, "echo $$ >script", CONTINUES "--status status");
    expect_success(shell("script=$(cat script); srun=$(pgrep -P $script -x srun); "
                         "pgrep -P $srun >helper; all=$(ip netns pids $CLUSTER-node01); %s",
                         first));
    await_success(then);
    expect_success(shell("ip netns pids $CLUSTER-node01 | xargs kill -KILL; " ON_HEAD
                         "scontrol update nodename=node01 state=down reason=died"));
}

#define FREEZE_NODE "kill -STOP $all; kill -CONT $(cat helper); "
#define HELPER_HAS_ENDED "! ps -o state= $(cat helper) | grep -v Z"

/* srun has a helper process, which kills the step if it outlives srun. */
static void expect_an_end_after_srun_has_died_first(const char *configuration)
{
    setenv("CLUSTER_CONF", configuration, 1);
    lose_the_first_node_in_order(FREEZE_NODE "kill -KILL $srun", HELPER_HAS_ENDED);
    await_state("1", "CANCELLED");
    cr_expect_gt(strtol(read_file("status"), NULL, 10), 128); /* some signal */
}

Test(batch_jobs, a_job_with_detached_ranks_ends_if_srun_dies_before_the_rest_of_its_node)
{
    expect_an_end_after_srun_has_died_first("");
}

Test(batch_jobs, a_job_whose_ranks_die_with_the_step_ends_if_srun_dies_before_the_rest_of_its_node)
{
    expect_an_end_after_srun_has_died_first(
        "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherParams=OverMemoryKill");
}

Test(batch_jobs, the_job_ends_if_slurm_never_learns_that_the_script_has_followed_srun)
{
    lose_the_first_node_in_order("kill -STOP $(ps -o ppid= $script); kill -KILL $srun",
                                 "test -s status");
    announce("enough"); /* for the ranks live on if the helper dies with the script in time */
    await_state("1", "CANCELLED");
}

Test(batch_jobs, the_job_ends_if_the_script_outlives_its_slurmstepd)
{
    lose_the_first_node_in_order("kill -KILL $(ps -o ppid= $script); touch enough",
                                 "! ps -o state= $(cat script) | grep -v Z");
    await_state("1", "CANCELLED");
    cr_expect_str_eq(read_file("status"), "0\n");
}

Test(batch_jobs, the_survivors_finish_if_the_script_dies_before_srun)
{
    lose_the_first_node_in_order("kill -STOP $(ps -o ppid= $script); kill -KILL $script; "
                                 "sleep 0.2; kill -KILL $srun; true",
                                 HELPER_HAS_ENDED);
    announce("enough");
    await_state("1", "CANCELLED");
    cr_expect_str_eq(read_file("status"), "0\n");
}
