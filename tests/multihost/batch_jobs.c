/* `hearsay batch` and the shipped batch script, under real Slurm on hosts in network namespaces.
 * The tests need root. Most use the rank program of tests/support/supervised_rank.c. */
#include "tests/support/batch_job.h"

#include <stdlib.h>

SUITE(batch_jobs, NEEDS_CLUSTER, .fini = cluster_down);

#define SCRIPT " " SOURCE_DIR "/examples/train.sbatch"

/* ---- Settings ---- */

Test(batch_jobs, overrides_reach_the_ranks_whatever_sbatch_exports)
{
    set_up_nodes("2");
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
    set_up_nodes("1");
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
    set_up_nodes("2");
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
    set_up_nodes("3");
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
    set_up_nodes("2");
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
    set_up_nodes("1");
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
    set_up_nodes("2");
    submit_job(2, "export EVALUATES=1", settings);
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
    set_up_nodes("2");
    submit_job(2, "export WORKERS=1", "checkpoint.directory=c");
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
    set_up_nodes("1");
    submit_job(1, "mkdir gone", "checkpoint.directory=c --status gone/status");
    expect_success(shell("rmdir gone && " ON_HEAD "scancel --signal=USR1 1"));
    await_state("1", "PENDING");
    expect_text(read_file("log"), "gone/status: No such file");
}

Test(batch_jobs, any_signal_reaches_the_rank_as_often_as_it_is_sent)
{
    set_up_nodes("1");
    write_file("rank",
               "#!/bin/bash\nfor s in ALRM URG HUP XCPU; do trap \"echo $s >>got\" $s; done\n"
               "touch pid.0; while :; do sleep 0.1; done\n");
    submit_job(1, "", "");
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
    set_up_nodes("1");
    write_file("rank", format("#!/bin/sh\n%s\necho $PPID >task.$SLURM_PROCID\n"
                              "until [ -e go ]; do sleep 0.1; done; echo lived on\n",
                              rank_command("supervised")));
    submit_job(1, "", "checkpoint.directory=c");
    expect_success(shell("kill -USR1 $(cat pid.0)"));
    await_success("test -s task.0");
    expect_success(shell("kill -USR1 $(cat task.0); sleep 0.5; touch go"));
    expect_end("PENDING", 0);
    expect_text(read_file("log"), "lived on");
}

Test(batch_jobs, detached_ranks_are_suspended_resumed_and_killed_with_their_job)
{
    set_up_nodes("2");
    submit_job(2, "", "faults.peer_timeout=30");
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
    set_up_nodes("3");
    submit_job(3, "", "");
    expect_success(shell("kill -STOP $(cat pid.2)"));
    expect_end("FAILED", LIBRARY_ERROR);
    expect_text(read_file("log"), "sending SIGTERM to rank 2");
}

Test(batch_jobs, the_survivors_of_a_frozen_rank_complete_the_job)
{
    set_up_nodes("3");
    submit_job(3, "", CONTINUES);
    expect_success(shell("kill -STOP $(cat pid.0)"));
    announce("enough");
    expect_end("COMPLETED", 0);
    expect_text(read_file("log"), "rank 2 has finished");
}

Test(batch_jobs, a_frozen_node_does_not_keep_the_script_waiting)
{
    set_up_nodes("3");
    submit_job(3, "", CONTINUES "--status status");
    expect_success(shell("ip netns pids $CLUSTER-node03 | xargs kill -STOP"));
    announce("enough");
    await_success("test -s status");
    cr_expect_str_eq(read_file("status"), "0\n");
}

Test(batch_jobs, a_failure_after_the_finish_fails_a_job_that_has_survived_a_loss)
{
    set_up_nodes("3");
    submit_job(3, "export FAILS_LATE=0", CONTINUES "faults.peer_timeout=600");
    expect_success(shell("kill -KILL $(cat pid.1)"));
    await_word("survived"); /* which only the supervisor's word of the exit brings about in time */
    announce("enough");
    expect_end("FAILED", 7);
}

Test(batch_jobs, a_failure_after_the_finish_does_not_cut_short_the_other_ranks)
{
    set_up_nodes("2");
    write_file("rank", format("#!/bin/sh\nFAILS_LATE=1 %s && sleep 3 && echo model written\n",
                              rank_command("supervised")));
    submit_job(2, "", "--grace 0");
    announce("enough");
    expect_end("FAILED", 7);
    expect_text(read_file("log"), "model written");
}

/* As with a library of version 0.1.0, or in a container that hides the task's directory. */
Test(batch_jobs, ranks_that_post_no_notices_may_still_survive_a_loss)
{
    set_up_nodes("3");
    write_file("rank",
               format("#!/bin/sh\nunset HEARSAY_NOTICES; exec %s\n", rank_command("supervised")));
    submit_job(3, "", CONTINUES "--grace 0");
    expect_success(shell("kill -KILL $(cat pid.1)"));
    announce("enough");
    expect_end("COMPLETED", 0);
    expect_text(read_file("log"), "rank 2 has finished");
}
