#include "tests/support/batch_job.h"

/* One test's log is a pipe, which would never end. */
static const char *logs(void)
{
    return shell("find . -maxdepth 1 -type f -name '*log*' -exec cat {} +").output;
}

void await_success(const char *command)
{
    for (double deadline = hs_now() + 120; shell("%s", command).status != 0; hs_sleep(0.2))
        if (hs_now() > deadline)
            cr_assert_fail("this never held: %s\n%s", command, logs());
}

const char *state_of(const char *id)
{
    return shell(ON_HEAD "squeue -h -t all -j %s -o %%T | tr -d '\\n'", id).output;
}

void await_state(const char *id, const char *state)
{
    await_success(format(ON_HEAD "squeue -h -t all -j %s -o %%T | grep -qx %s", id, state));
}

void expect_end(const char *state, int status)
{
    await_success(ON_HEAD "squeue -h -t all -j 1 -o %T | grep -qvx 'RUNNING\\|COMPLETING'");
    cr_expect_str_eq(state_of("1"), state, "%s: %s", state_of("1"), logs());
    expect_text(shell(ON_HEAD "scontrol show job 1").output, format(" ExitCode=%d:", status));
}

void set_up_nodes(const char *nodes)
{
    cluster_up(nodes, true);
    write_file("rank", format("#!/bin/sh\n%s\nexit $?\n", rank_command("supervised")));
    expect_success(shell("chmod +x rank"));
}

void submit_job(int ranks, const char *commands, const char *arguments)
{
    write_file("job", format("#!/bin/sh\n%s\nexec hearsay batch --grace 1 faults.peer_timeout=2 %s "
                             "-- rank\n",
                             commands, arguments));
    expect_success(shell(SBATCH "-N%d --no-kill --requeue --open-mode=append -o log job", ranks));
    for (int rank = 0; rank < ranks; rank++)
        await_success(format("test -e pid.%d", rank));
}
