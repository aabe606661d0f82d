/* Tests the failure detector on real links that go down and return, lose packets or fail one way,
 * between hosts in network namespaces. The tests need root. tests/tools/simulator.c tries many more
 * such faults.
 *
 * HEARSAY_TEST_CUTS sets the number of random cuts, and HEARSAY_TEST_SEED their seed.
 */
#include "base/random.h"
#include "tests/support/cluster.h"
#include "tests/support/host_rank.h"
#include "tests/support/rank.h"

#include <stdlib.h>

SUITE(link_cuts, NEEDS_CLUSTER, .fini = cluster_down);

enum { HOSTS = 4, TIMEOUT = 2 };

#define SWITCH "-n $CLUSTER-switch"
#define CONTINUING "faults.on_failure=continue "

static process ranks[HOSTS];

/* Waits until every rank that is not `except` has trained some more. */
static void await_training(int except)
{
    for (int twice = 0; twice < 2; twice++) {
        expect_success(shell("rm -f training.*"));
        for (int rank = 0; rank < HOSTS; rank++)
            if (rank != except)
                await_word(format("training.%d", rank));
    }
}

static void start_training(const char *settings)
{
    expect_success(shell("rm -f enough left.*"));
    for (int rank = 0; rank < HOSTS; rank++)
        ranks[rank] = start_on_host(
            rank, rank, HOSTS, "train_through_losses",
            format("algorithm.name=gossip faults.peer_timeout=%d %s", TIMEOUT, settings));
    await_training(-1);
}

/* Returns all that the ranks have printed, except for the rank `lost`, which may be -1. */
static const char *finish_with_one_model(int lost)
{
    const char *output = "";
    await_training(lost);
    announce("enough");
    for (int rank = 0; rank < HOSTS; rank++) {
        await(&ranks[rank]);
        cr_expect_eq(ranks[rank].status, rank == lost ? LIBRARY_ERROR : 0, "%s",
                     ranks[rank].output);
        if (rank == lost)
            continue;
        cr_expect_eq(number_after(ranks[rank].output, "hash="),
                     number_after(ranks[lost == 0].output, "hash="));
        output = format("%s%s", output, ranks[rank].output);
    }
    return output;
}

static void finish_undisturbed(void)
{
    const char *output = finish_with_one_model(-1);
    cr_expect_null(strstr(output, "The run goes on"), "%s", output);
}

static void expect_all_to_fail(const char *words)
{
    for (int rank = 0; rank < HOSTS; rank++) {
        await(&ranks[rank]);
        cr_expect_eq(ranks[rank].status, LIBRARY_ERROR, "%s", ranks[rank].output);
        expect_text(ranks[rank].output, words);
    }
}

static void cut_for(int rank, double seconds)
{
    expect_success(shell("ip " SWITCH " link set node0%d down && sleep %f && "
                         "ip " SWITCH " link set node0%d up",
                         rank + 1, seconds, rank + 1));
}

/* The switch drops all that it would send to the host, and the link stays up. */
static const char *deafen(int rank)
{
    return format("tc " SWITCH " qdisc replace dev node0%d root pfifo limit 0", rank + 1);
}

/* TCP retries after 0.2, 0.6, 1.4 and 3.0 s, so this cut silences it for longer than the timeout.
 */
Test(link_cuts, a_cut_of_most_of_the_timeout_costs_no_rank_in_either_mode)
{
    cluster_up("4", false);
    const char *settings[] = {CONTINUING, "transport.provider=tcp;ofi_rxm"};
    for (int i = 0; i < 2; i++) {
        start_training(settings[i]);
        cut_for(2 * i, 0.8 * TIMEOUT);
        finish_undisturbed();
    }
}

Test(link_cuts, short_cuts_of_random_length_and_victim_cost_no_rank)
{
    const char *wanted = getenv("HEARSAY_TEST_CUTS"), *given = getenv("HEARSAY_TEST_SEED");
    uint64_t cuts = wanted ? strtoull(wanted, NULL, 10) : 3;
    uint64_t seed = given ? strtoull(given, NULL, 10) : 1;
    cluster_up("4", false);
    start_training(CONTINUING);
    for (uint64_t i = 0; i < cuts; i++) {
        int victim = (int)(hs_random(seed, 2 * i) % HOSTS);
        double seconds = TIMEOUT * (0.05 + 0.9 * hs_random_uniform(seed, 2 * i + 1));
        cr_log_info("rank %d for %.2f s", victim, seconds);
        cut_for(victim, seconds);
        await_training(-1);
    }
    finish_undisturbed();
}

Test(link_cuts, a_link_that_flaps_fails_one_way_or_loses_packets_costs_no_rank)
{
    cluster_up("4", false);
    start_training(CONTINUING);
    for (int flap = 0; flap < 3; flap++) {
        cut_for(1, 0.4 * TIMEOUT);
        hs_sleep(0.25 * TIMEOUT);
    }
    await_training(-1);
    expect_success(shell("%s && sleep %f && tc " SWITCH " qdisc del dev node01 root", deafen(0),
                         0.8 * TIMEOUT));
    await_training(-1);
    /* The kernel may lack netem, so three bits of the IP checksum pick one packet in eight. */
    expect_success(shell("tc " SWITCH " -batch - <<END\n"
                         "qdisc add dev node04 root handle 1: htb\n"
                         "class add dev node04 parent 1: classid 1:1 htb rate 1mbit\n"
                         "qdisc add dev node04 parent 1:1 pfifo limit 0\n"
                         "filter add dev node04 protocol ip u32 match u8 0 7 at 11 flowid 1:1\n"
                         "END"));
    hs_sleep(1.5 * TIMEOUT);
    process statistics = shell("tc " SWITCH " -s qdisc show dev node04 root && "
                               "tc " SWITCH " qdisc del dev node04 root");
    cr_expect_gt(number_after(statistics.output, "dropped "), 0, "%s", statistics.output);
    finish_undisturbed();
}

/* Ranks that are not neighbours on the control plane first talk in hearsay_start. */
RANK_PROGRAM(start_when_told)
{
    hearsay_session *h = open_session("algorithm.name=allreduce");
    announce(format("opened.%d", hearsay_rank(h)));
    wait_for("go");
    toy t = start_toy(h, 100000);
    run_toy(&t, 1);
    ok(hearsay_finish(t.h));
    close_toy(&t);
}

/* Each kind of route fails `connect` at once, with an error number of its own. */
Test(link_cuts, a_first_connection_that_fails_during_a_short_cut_is_tried_again)
{
    enum { RANKS = 6 };
    cluster_up("6", false);
    const char *routes[] = {"blackhole", "prohibit", "unreachable"};
    for (size_t i = 0; i < HS_COUNT(routes); i++) {
        expect_success(shell("rm -f go opened.*"));
        process all[RANKS];
        for (int rank = 0; rank < RANKS; rank++)
            all[rank] = start_on_host(rank, rank, RANKS, "start_when_told", "");
        for (int rank = 0; rank < RANKS; rank++)
            await_word(format("opened.%d", rank));
        expect_success(shell("route() { ip -n $CLUSTER-node03 route $1 %s 10.213.0.0/25; }; "
                             "route add && touch go && sleep 1 && route del",
                             routes[i]));
        for (int rank = 0; rank < RANKS; rank++) {
            await(&all[rank]);
            expect_success(all[rank]);
        }
    }
}

/* The others still get its datagrams, which must neither keep it in the job nor accuse them. */
Test(link_cuts, a_rank_that_hears_nobody_blames_itself_and_the_others_go_on)
{
    cluster_up("4", false);
    start_training(CONTINUING);
    expect_success(shell("%s", deafen(0)));
    expect_text(finish_with_one_model(0), "rank 0 on node01 is dead or cut off");
    expect_text(ranks[0].output, "rank 0 on node01 is cut off");
}

Test(link_cuts, a_rank_that_loses_only_the_network_of_the_data_is_the_one_removed)
{
    cluster_up("4", false);
    expect_success(shell(
        "ip " SWITCH " link add br1 up type bridge && for i in 1 2 3 4; do host=$CLUSTER-node0$i; "
        "ip link add data netns $host type veth peer name data$i netns $CLUSTER-switch && "
        "ip " SWITCH " link set data$i master br1 up && ip -n $host link set data up && "
        "ip -n $host addr add 10.214.0.$i/24 dev data || exit; done"));
    start_training(CONTINUING "transport.interface=data");
    expect_success(shell("ip " SWITCH " link set data2 down"));
    const char *cause =
        "rank 1 on node02 is cut off from the network that carries the training data";
    expect_text(finish_with_one_model(1), cause);
    expect_text(ranks[1].output, cause);
}

Test(link_cuts, a_failed_link_between_two_healthy_ranks_is_named_and_neither_is_blamed)
{
    cluster_up("4", false);
    start_training("");
    expect_success(shell("ip -n $CLUSTER-node02 route add blackhole 10.213.0.3"));
    expect_all_to_fail("although both reach most other ranks");
    expect_text(ranks[0].output, " rank 1 on node02 ");
    expect_text(ranks[0].output, " rank 2 on node03 ");
}

Test(link_cuts, without_udp_a_job_runs_with_a_warning_unless_it_is_to_continue)
{
    cluster_up("4", false);
    expect_success(shell("ip -n $CLUSTER-node02 rule add ipproto udp blackhole"));
    start_training("");
    expect_success(shell("kill -STOP %d", ranks[3].id));
    await(&ranks[0]);
    expect_success(shell("kill -CONT %d", ranks[3].id));
    expect_text(ranks[0].output, "warning: rank 2: no UDP comes from 10.213.0.2");
    expect_text(ranks[0].output, "rank 3 on node04 is dead or cut off");
    expect_all_to_fail("status=-4");

    for (int rank = 0; rank < HOSTS; rank++)
        ranks[rank] = start_on_host(rank, rank, HOSTS, "train_through_losses",
                                    "algorithm.name=gossip " CONTINUING "faults.start_timeout=4");
    expect_all_to_fail("faults.on_failure = continue needs UDP");
}
