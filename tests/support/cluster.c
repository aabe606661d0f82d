#include "tests/support/cluster.h"

#include <stdlib.h>
#include <unistd.h>

void cluster_up(const char *hosts, bool with_slurm)
{
    enter_scratch();
    if (geteuid() != 0)
        cr_skip_test("making network namespaces needs root");
    if (shell("command -v slurmctld slurmd munged ip | wc -l | grep -qx 4").status != 0)
        cr_skip_test("Slurm, munge or iproute2 is not installed");
    if (shell("unshare --net --mount true").status != 0)
        cr_skip_test("this machine does not allow new namespaces");
    setenv("CLUSTER", format("test%d", getpid()), 1);
    setenv("PATH", format(BUILD_DIR "/bin:%s", getenv("PATH")), 1);
    setenv("HOME", shell("printf %%s $PWD").output, 1);
    process p = shell(CLUSTER " up %s && %s", hosts, with_slurm ? CLUSTER " slurm" : "true");
    cr_assert_eq(p.status, 0, "%s", p.output);
}

void cluster_down(void)
{
    const char *name = getenv("CLUSTER");
    if (name && strcmp(name, format("test%d", getpid())) == 0)
        shell(CLUSTER " down");
}
