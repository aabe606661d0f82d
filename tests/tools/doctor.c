/* `hearsay doctor`, on this machine, and with faults injected into hosts in network namespaces. */
#include "tests/support/cluster.h"

SUITE(doctor, SLOW, .init = enter_scratch);
SUITE(cluster_doctor, NEEDS_CLUSTER);

Test(doctor, passes_a_healthy_host_alone_and_on_each_provider_and_leaves_no_file)
{
    expect_success(shell("mkdir d"));
    process p = shell(HEARSAY " doctor --directory d");
    expect_success(p);
    expect_text(p.output, "The provider is shm: the best that every rank has.");
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++) {
        p = shell(HEARSAY " run -n 3 -- " HEARSAY " doctor --directory d 'transport.provider=%s'",
                  PROVIDERS[i]);
        expect_success(p);
        expect_text(p.output, "No problem was found.");
        cr_expect_str_eq(shell("grep -o 'rank .' %s | paste - - | sort | paste -sd,", p.log).output,
                         "rank 0\trank 1,rank 0\trank 2,rank 1\trank 2\n");
    }
    cr_expect_str_empty(shell("ls -A d").output);
}

Test(doctor, names_a_missing_provider_directory_or_interface_and_a_bad_timeout)
{
    const char *const cases[][2] = {
        {"transport.provider=verbose", "The provider verbose is missing on "},
        {"--directory nowhere", "Rank 0 cannot write in the directory nowhere."},
        {"transport.interface=ib9", "No provider has the interface ib9"},
        {"--timeout soon", "--timeout needs a number of seconds"}};
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        process p = shell(HEARSAY " doctor %s", cases[i][0]);
        cr_expect_neq(p.status, 0);
        expect_text(p.output, cases[i][1]);
    }
    expect_text(
        shell("HEARSAY_SET='run.seed=2 transport.provider=verbose' " HEARSAY " doctor").output,
        cases[0][1]);
}

static void set_up_nodes(void)
{
    cluster_up("4 100mbit", true);
}

/* Runs the doctor on four nodes, each after the shell commands `before`. Returns the problems that
 * the doctor lists, without their remedies. */
static const char *problems_with(const char *before, const char *options)
{
    process p = shell(ON_HEAD "srun -N4 sh -c '%s exec " HEARSAY " doctor --timeout 4 %s'", before,
                      options);
    const char *problems = shell("grep '^[0-9]\\.' %s", p.log).output;
    cr_expect_eq(p.status, *problems != '\0', "%s", p.output);
    cr_expect_eq(strstr(p.output, "\n   Remedy: ") != NULL, *problems != '\0', "%s", p.output);
    return problems;
}

static void set_rate(const char *rate)
{
    expect_success(shell(CLUSTER " on node03 tc qdisc change dev eth0 root tbf rate %s burst 16k "
                                 "latency 100ms",
                         rate));
}

Test(cluster_doctor, names_a_cut_link_a_slow_one_a_missing_provider_and_an_unshared_directory,
     .init = set_up_nodes, .fini = cluster_down)
{
    cr_expect_str_eq(problems_with("", ""), "");
    cr_expect_str_eq(problems_with("", "--directory /dev/shm"),
                     "1. The directory /dev/shm is not shared: what node01 wrote there did not "
                     "appear on node02, node03, node04.\n");
    expect_text(problems_with("[ $SLURM_PROCID != 1 ] || export FI_PROVIDER=shm;", ""),
                " is missing on node02.\n");

    set_rate("10mbit");
    const char *slow = problems_with("", "");
    expect_text(slow, "1. The link of node03 (rank 2) is slow: the others are ");
    cr_expect_null(strstr(slow, "2. "), "%s", slow);
    set_rate("100mbit");

    expect_success(shell(CLUSTER " on node02 ip rule add ipproto udp blackhole"));
    expect_text(problems_with("", ""),
                "1. UDP does not pass between all hosts (rank 2: no UDP comes");
    expect_success(shell(CLUSTER " on node02 ip rule del ipproto udp blackhole"));

    expect_success(shell(CLUSTER " on node02 ip route add blackhole 10.213.0.4"));
    cr_expect_str_eq(problems_with("", ""),
                     "1. The link between node02 (rank 1) and node04 (rank 3) is cut.\n");

    expect_success(shell(CLUSTER " on node02 ip route add blackhole 10.213.0.1"));
    process p = shell(ON_HEAD "srun -N4 " HEARSAY " doctor --timeout 2");
    cr_expect_eq(p.status, 1);
    expect_text(p.output, "hearsay: rank 1: rank 0 did not arrive");
    expect_text(p.output, "the ranks did not meet. Remedy: ");
}
