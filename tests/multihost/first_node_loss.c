/* A batch job whose first node dies, and with it the batch script and srun. The tests need root. */
#include "tests/support/batch_job.h"

#include <stdlib.h>

SUITE(first_node_loss, NEEDS_CLUSTER, .fini = cluster_down);

/* The processes are stopped first, since on a dying node none lives to see another die. */
static void lose_the_first_node(const char *commands, const char *settings)
{
    set_up_nodes("3");
    submit_job(3, commands, format("checkpoint.directory=c --status status %s", settings));
    expect_success(
        shell("for signal in STOP KILL; do ip netns pids $CLUSTER-node01 | xargs kill -$signal; "
              "done; " ON_HEAD "scontrol update nodename=node01 state=down reason=died"));
}

Test(first_node_loss, after_the_loss_of_the_first_node_the_survivors_finish_log_and_end_the_job)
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
Test(first_node_loss, after_the_loss_of_the_first_node_a_stop_requeues_the_job)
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

Test(first_node_loss, after_the_loss_of_the_first_node_a_failed_run_ends_the_job)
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
    set_up_nodes("3");
    submit_job(3, "echo $$ >script", CONTINUES "--status status");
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

Test(first_node_loss, a_job_with_detached_ranks_ends_if_srun_dies_before_the_rest_of_its_node)
{
    expect_an_end_after_srun_has_died_first("");
}

Test(first_node_loss,
     a_job_whose_ranks_die_with_the_step_ends_if_srun_dies_before_the_rest_of_its_node)
{
    expect_an_end_after_srun_has_died_first(
        "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherParams=OverMemoryKill");
}

Test(first_node_loss, the_job_ends_if_slurm_never_learns_that_the_script_has_followed_srun)
{
    lose_the_first_node_in_order("kill -STOP $(ps -o ppid= $script); kill -KILL $srun",
                                 "test -s status");
    announce("enough"); /* for the ranks live on if the helper dies with the script in time */
    await_state("1", "CANCELLED");
}

Test(first_node_loss, the_job_ends_if_the_script_outlives_its_slurmstepd)
{
    lose_the_first_node_in_order("kill -KILL $(ps -o ppid= $script); touch enough",
                                 "! ps -o state= $(cat script) | grep -v Z");
    await_state("1", "CANCELLED");
    cr_expect_str_eq(read_file("status"), "0\n");
}

Test(first_node_loss, the_survivors_finish_if_the_script_dies_before_srun)
{
    lose_the_first_node_in_order("kill -STOP $(ps -o ppid= $script); kill -KILL $script; "
                                 "sleep 0.2; kill -KILL $srun; true",
                                 HELPER_HAS_ENDED);
    announce("enough");
    await_state("1", "CANCELLED");
    cr_expect_str_eq(read_file("status"), "0\n");
}
