/* Tests jobs in containers, and on hosts whose networks are partial or faulty. The hosts are
 * network namespaces, so the tests need root. */
#include "tests/support/cluster.h"
#include "tests/support/rank.h"
#include "transport/bootstrap/survey.h"

#include <hearsay/replicas.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

SUITE(networks, NEEDS_CLUSTER, .fini = cluster_down);

#define LOCAL_SGD "algorithm.name=local_sgd algorithm.period=1 "

/* Runs shell commands in which `at 2 route add ...` is `ip route add ...` on node02, and `switch`
 * is `ip` on the switch. */
static void configure(const char *commands)
{
    process p = shell("set -e; at() { ip -n $CLUSTER-$(printf node%%02d $1) \"${@:2}\"; }; "
                      "switch() { ip -n $CLUSTER-switch \"$@\"; }; %s",
                      commands);
    cr_assert_eq(p.status, 0, "%s", p.output);
}

/* Runs `command` as the ranks of a job, and returns all their output. `hosts` has each rank's host,
 * such as "1 1 2". The status is that of the last rank that failed. */
static process run_on(const char *hosts, const char *settings, const char *command)
{
    return shell("export HEARSAY_SET='%s' HEARSAY_RENDEZVOUS=$PWD HEARSAY_SIZE=$(echo %s | wc -w); "
                 "rank=0; for host in %s; do HEARSAY_RANK=$rank " CLUSTER
                 " on $(printf node%%02d $host) %s & pids[rank++]=$!; done; "
                 "for pid in ${pids[@]}; do wait $pid || status=$?; done; exit ${status:-0}",
                 settings, hosts, hosts, command);
}

static int count_of(const char *part, const char *text)
{
    int count = 0;
    for (const char *at = strstr(text, part); at; at = strstr(at + 1, part))
        count++;
    return count;
}

/* The argument lists the sizes of the models to train, one after another. */
RANK_PROGRAM(train_and_hash)
{
    for (char *rest = (char *)argument; *rest;) {
        toy t = start_toy(open_session("%s", ""), strtoul(rest, &rest, 10));
        run_toy(&t, 3);
        printf("rank %d: replica of %d, hash %016llx\n", hearsay_rank(t.h),
               hearsay_replica(t.h, (int[MAX_RANKS]){0}), (unsigned long long)hash_toy(&t));
        close_toy(&t);
    }
}

static const char *training(const char *sizes)
{
    return format("%s '%s'", rank_command("train_and_hash"), sizes);
}

static const char *hashes(process p)
{
    expect_success(p);
    return shell("grep -o 'rank.*hash.*' %s | sort", p.log).output;
}

/* ---- Containers ---- */

/* Each rank is pid 1, and has the same addresses. */
#define CONTAINER "unshare --pid --fork --mount-proc --kill-child setarch -R "

#define SIZES "100 3000 300000"

Test(networks, ranks_with_equal_pids_get_the_same_bits_through_shared_memory)
{
    cluster_up("2", false);
    const char *settings = "algorithm.name=gossip", *command = training(SIZES);
    const char *expected = hashes(run_on("1 1 1", settings, command));
    cr_expect_eq(count_of("hash", expected), 9);
    const char *cases[][3] = {
        {"1 1 1", "", "by provider shm"},
        {"1 1 2", "", "and by shm within a host"},
        {"1 1 1", "env LD_PRELOAD=$LD_PRELOAD:libfabric.so.1", "by provider shm"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        process p = run_on(cases[i][0], settings, format(CONTAINER "%s %s", cases[i][1], command));
        cr_expect_str_eq(hashes(p), expected, "case %zu: %s", i, p.output);
        cr_expect_eq(count_of(cases[i][2], p.output), 3, "case %zu: %s", i, p.output);
    }
    cr_expect_str_empty(shell(CLUSTER " on node01 ls -A /dev/shm").output);
}

RANK_PROGRAM(fork_a_child_with_the_same_pid)
{
    toy t = start_toy(open_session(LOCAL_SGD), 10);
    REQUIRE(getpid() == 1 && unshare(CLONE_NEWPID) == 0);
    pid_t child = fork();
    if (child == 0)
        _exit(getpid() == 1 && hearsay_average(t.h, &(double){1}, 1) == HEARSAY_ERROR_USAGE ? 0
                                                                                            : 1);
    int status = -1;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    close_toy(&t);
}

Test(networks, a_forked_child_is_refused_although_it_has_its_parents_pid)
{
    cluster_up("1", false);
    process p = shell(CONTAINER "%s", rank_command("fork_a_child_with_the_same_pid"));
    expect_success(p);
}

/* Returns a command that runs `command` after `before`, with its own host name and mounts. */
static const char *after(const char *before, const char *command)
{
    return format("unshare --uts --mount sh -c '%s && exec \"$@\"' - %s", before, command);
}

Test(networks, nodes_are_told_apart_by_what_they_share_and_not_by_their_names)
{
    cluster_up("2", false);
    const char *cases[][3] = {
        {"hostname same", "replica of 2", "and by shm within a host"},
        {"hostname box$HEARSAY_RANK", "replica of 2", "and by shm within a host"},
        {"mount -t tmpfs none /dev/shm", "replica of 2", "interface eth0\n"},
        {"mount -t tmpfs none /dev/shm && hostname box$HEARSAY_RANK", "replica of 1", "eth0\n"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        process p = run_on("1 1 2 2", LOCAL_SGD "topology.replica_size=node",
                           after(cases[i][0], training("300000")));
        cr_expect_eq(count_of(cases[i][1], hashes(p)), 4, "%s: %s", cases[i][0], p.output);
        expect_text(p.output, cases[i][2]);
    }

    process p = run_on("1 1 2", "", after("hostname same", HEARSAY " doctor"));
    expect_success(p);
    expect_text(p.output, "\n| same (rank 0) | ");
    expect_text(p.output, "\n| same (rank 2) | ");
    cr_expect_null(strstr(p.output, "(rank 1)"), "%s", p.output);
}

/* Each host has a launch of its own, with the variables that torchrun would set. */
Test(networks, launches_on_one_host_each_are_told_apart_whatever_the_names)
{
    cluster_up("2", false);
    const char *torchrun = "export RANK=$((HEARSAY_RANK % 2)) WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 "
                           "TORCHELASTIC_RUN_ID=none && unset HEARSAY_RANK HEARSAY_SIZE && "
                           "hostname box$RANK";
    process p =
        run_on("1 1 2 2", LOCAL_SGD "faults.start_timeout=20", after(torchrun, training("4")));
    expect_success(p);
    cr_expect_eq(count_of("2 ranks connected by provider shm", p.output), 2, "%s", p.output);
}

/* ---- Several networks ---- */

/* A cable between each two of three hosts, with a subnet of its own. The cables, and a bridge that
 * has the same address on every host, are listed before eth0. */
#define TRIANGLE                                                                                   \
    "cable() { at $1 link add to$2 up type veth peer name to$1 netns $CLUSTER-node0$2; "           \
    "at $2 link set to$1 up; at $1 address add 10.9.$1$2.1/24 dev to$2; "                          \
    "at $2 address add 10.9.$1$2.2/24 dev to$1; }; cable 1 2; cable 1 3; cable 2 3; "              \
    "for i in 1 2 3; do at $i link add docker0 up type bridge; "                                   \
    "at $i address add 172.17.0.1/16 dev docker0; done; "

/* Moves each host's eth0 to a subnet of its own, behind a router that knows no cable. */
#define ROUTED                                                                                     \
    "ip netns exec $CLUSTER-head sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'; "                  \
    "for i in 1 2 3; do ip -n $CLUSTER-head address add 10.7.$i.254/24 dev eth0; "                 \
    "at $i address flush dev eth0; at $i address add 10.7.$i.1/24 dev eth0; "                      \
    "at $i route add default via 10.7.$i.254; done; "                                              \
    "ip -n $CLUSTER-head route add blackhole 10.9.0.0/16; "

static void expect_interface(const char *hosts, const char *interface, bool has_moved)
{
    process p = run_on(hosts, LOCAL_SGD, training("100000"));
    expect_success(p);
    expect_text(p.output, format("interface %s", interface));
    cr_expect_eq(count_of("so the ranks use another network", p.output), has_moved, "%s", p.output);
}

Test(networks, the_network_that_all_hosts_share_is_found_and_one_that_works_is_kept)
{
    cluster_up("3", false);
    configure(TRIANGLE);
    expect_interface("1 2", "to2", false);
    expect_interface("1 2 3", "eth0", true);
    expect_interface("3 3 1 2 2", "eth0", true);

    process p = run_on("1 2 3", "", HEARSAY " doctor");
    expect_success(p);
    expect_text(p.output, "so the ranks use another network");
    cr_expect_eq(count_of("| eth0 |", p.output), 3, "%s", p.output);
}

Test(networks, a_routed_network_without_a_common_subnet_is_found)
{
    cluster_up("3", false);
    configure(TRIANGLE ROUTED);
    expect_interface("1 2 3", "eth0", true);
}

Test(networks, hosts_that_share_no_network_are_told_so)
{
    cluster_up("3", false);
    configure(TRIANGLE "at 3 link set eth0 down");
    process p =
        run_on("1 2 3", LOCAL_SGD "transport.provider=net faults.start_timeout=6", training("4"));
    cr_expect_eq(count_of("and no other network joins all the hosts", p.output), 3, "%s", p.output);
}

/* The cables decide nothing here, but make the hosts search. Ranks on different networks would not
 * connect, since each host drops packets that come in by the wrong interface. */
Test(networks, hosts_that_list_two_shared_networks_in_different_orders_choose_the_same)
{
    cluster_up("3", false);
    configure(TRIANGLE
              "switch link add br1 up type bridge; for i in 1 2 3; do "
              "at $i link add eth1 index $((i == 2 ? 200 : 50)) up type veth peer name second$i "
              "netns $CLUSTER-switch; switch link set second$i up master br1; "
              "at $i address add 10.8.0.$i/24 dev eth1; ip netns exec $CLUSTER-node0$i "
              "sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter'; done");
    expect_interface("1 2 3", "eth1", true);
}

RANK_PROGRAM(outlive_rank_0)
{
    toy t = start_toy(open_session("%s", ""), 1000);
    run_toy(&t, 3);
    if (own_rank() == 0)
        raise(SIGKILL);
    run_toy(&t, 5);
    printf("%d ranks are left\n", hearsay_alive(t.h, NULL));
    close_toy(&t);
}

Test(networks, survivors_reconnect_over_the_shared_network)
{
    cluster_up("3", false);
    configure(TRIANGLE);
    const char *choices[] = {"", "transport.interface=eth0"};
    for (size_t i = 0; i < HS_COUNT(choices); i++) {
        process p = run_on(
            "1 1 2 3",
            format(LOCAL_SGD "faults.on_failure=continue faults.peer_timeout=3 %s", choices[i]),
            rank_command("outlive_rank_0"));
        cr_expect_eq(count_of("3 ranks are left", p.output), 3, "%s", p.output);
    }
}

/* ---- Too small an MTU ---- */

static const char *problems_of(const char *hosts, const char *options)
{
    process p = run_on(hosts, "", format(HEARSAY " doctor --timeout 4 %s", options));
    return shell("grep '^[0-9]\\.\\|^hearsay' %s", p.log).output;
}

Test(networks, the_doctor_names_the_links_and_the_port_that_drop_long_packets)
{
    cluster_up("3", false);
    configure("switch link set node03 mtu 1500");
    cr_expect_str_eq(
        problems_of("1 2 3", ""),
        "1. The link between node01 (rank 0) and node03 (rank 2) drops long packets: the hosts' "
        "MTU is 9000, but the largest that arrived had 1500 bytes. All 2 such links end at the "
        "port of node03 (rank 2).\n"
        "2. The link between node02 (rank 1) and node03 (rank 2) drops long packets: the hosts' "
        "MTU is 9000, but the largest that arrived had 1500 bytes. All 2 such links end at the "
        "port of node03 (rank 2).\n");
}

Test(networks, a_small_port_of_rank_0_is_found_on_the_interface_that_the_user_names)
{
    cluster_up("3", false);
    configure(TRIANGLE "at 1 link set eth0 mtu 1500; at 2 link set eth0 mtu 1500; "
                       "switch link set node01 mtu 1400");
    cr_expect_str_eq(problems_of("1 2", ""), "");
    cr_expect_str_eq(problems_of("1 2", "transport.interface=eth0"),
                     "1. The link between node01 (rank 0) and node02 (rank 1) drops long packets: "
                     "the hosts' MTU is 1500, but the largest that arrived had 1400 bytes.\n");
}

Test(networks, hosts_with_different_mtus_are_no_fault_because_tcp_agrees_on_one)
{
    cluster_up("3", false);
    configure("at 3 link set eth0 mtu 1500; switch link set node03 mtu 1500");
    process p = run_on("1 2 3", LOCAL_SGD, training("300000"));
    expect_success(p);
    cr_expect_null(strstr(p.output, "MTU"), "%s", p.output);
}

Test(networks, a_tiny_model_trains_with_a_warning_and_a_stalled_job_names_the_link)
{
    cluster_up("2", false);
    /* Without this, the virtual switch would pass bursts of long packets. */
    configure(
        "switch link set node02 mtu 1500; for i in 1 2; do at $i link set eth0 gso_max_segs 1;"
        "done");
    const char *link = "the link between node01 (rank 0) and node02 (rank 1) drops long packets";
    const char *settings = LOCAL_SGD "faults.peer_timeout=2 faults.start_timeout=8";
    process p = run_on("1 2", settings, training("4"));
    expect_success(p);
    cr_expect_eq(count_of(link, p.output), 1, "%s", p.output);

    p = run_on("1 2", settings, training("300000"));
    cr_expect_eq(p.status, LIBRARY_ERROR, "%s", p.output);
    cr_expect_eq(count_of(format("The likely cause is that %s", link), p.output), 2, "%s",
                 p.output);
}

RANK_PROGRAM(survey_only)
{
    hs_launch launch;
    hs_rendezvous r;
    hs_survey survey;
    ok(hs_launch_read(&launch));
    ok(hs_rendezvous_open(&r, &launch, 30));
    ok(hs_survey_run(&survey, &r, NULL));
    printf("at %s, suspect %d\n", r.address.text, survey.suspect);
    free(survey.faults);
    hs_rendezvous_close(&r);
}

/* All hosts but the last are also on a network that is listed first. */
Test(networks, a_sample_of_the_links_finds_one_odd_host_among_24)
{
    cluster_up("24", false);
    configure("switch link add br1 up type bridge; for i in {1..23}; do "
              "at $i link add fast index 5 up type veth peer name f$i netns $CLUSTER-switch; "
              "switch link set f$i up master br1; at $i address add 10.9.0.$i/24 dev fast; done; "
              "switch link set node12 mtu 1500");
    process p = run_on("{1..24}", "", rank_command("survey_only"));
    expect_success(p);
    cr_expect_eq(count_of("at 10.213.0.", p.output), 24, "%s", p.output);
    cr_expect_eq(count_of("suspect 11\n", p.output), 24, "%s", p.output);
}

Test(networks, a_long_link_is_named_by_the_doctor_and_carries_whole_rounds)
{
    cluster_up("2 1gbit 10", false);
    expect_success(shell(CLUSTER " on node02 sysctl net.ipv4.tcp_wmem='4096 16384 2000000'"));
    process p = run_on("1 2", "", HEARSAY " doctor");
    expect_success(p);
    double round_trip = number_after(p.output, "and node02 (rank 1) takes ");
    cr_expect_geq(round_trip, 19);
    cr_expect_float_eq(number_after(p.output, "TCP buffers allow at most "), 2000 / round_trip, 5);
    /* The benchmark checks each round's result. */
    const char *rounds = HEARSAY " bench " CONFIGS "/local_sgd.ini --parameters 5M --seconds 0";
    expect_success(run_on("1 2", "", rounds));
    expect_success(run_on("1 1 2 2", "transport.provider=tcp", rounds));
}
