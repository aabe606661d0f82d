/* Tests jobs under real Slurm on four hosts in network namespaces: training, rank placement,
 * interface selection and a cut link. The tests need root. */
#include "tests/support/cluster.h"
#include "tests/support/rank.h"

#include <stdlib.h>
#include <unistd.h>

static void set_up(void)
{
    cluster_up("4", true);
}

SUITE(cluster, NEEDS_CLUSTER, .init = set_up, .fini = cluster_down);

static double bytes_sent(void)
{
    return strtod(shell(CLUSTER " sent node02").output, NULL);
}

/* Returns the bytes that one node put on its link. */
static double train(const char *name)
{
    double before = bytes_sent();
    process p = shell(ON_HEAD "srun -N4 " MLP " " CONFIGS "/%s.ini", name);
    expect_success(p);
    expect_text(p.output, "interface eth0");
    cr_expect_geq(number_after(p.output, "test_accuracy="), 87.5, "%s: %s", name, p.output);
    return bytes_sent() - before;
}

Test(cluster, srun_trains_to_87_5_percent_and_choco_sends_2_percent_of_the_bytes)
{
    train("elastic");
    train("async_bmuf");
    double choco = train("choco"), allreduce = train("allreduce");
    cr_expect_gt(choco, 1e6);
    cr_expect_leq(choco / allreduce, 0.02, "%.0f bytes against %.0f", choco, allreduce);
}

Test(cluster, the_shipped_script_runs_under_sbatch)
{
    process p = shell("PROGRAM=" MLP " " ON_HEAD "sbatch --wait -o log " SOURCE_DIR
                      "/examples/train.sbatch " CONFIGS
                      "/bmuf.ini train.epochs=1 \"run.output=it's here\"");
    expect_success(p);
    cr_expect_gt(number_after(read_file("log"), "test_accuracy="), 80);
    expect_text(read_file("it's here/metrics.3.jsonl"), "\"host\":\"node04\"");
}

Test(cluster, a_script_without_srun_gets_an_error_and_steps_of_one_job_stay_separate)
{
    write_file("job", "#!/bin/bash\nrun='" LINE " " CONFIGS "/bmuf.ini'\n$run\n" HEARSAY
                      " run -n 2 -- $run >local\n"
                      "for i in 1 2 3; do srun --overlap $run >step$i & done; wait\n");
    expect_success(shell(ON_HEAD "sbatch --wait -N4 -n4 -o log job"));
    expect_text(read_file("log"), "this Slurm job has 4 tasks, but the program was not started");
    expect_text(read_file("local"), "rank 1: y = 2.00x -1.00");
    for (int i = 1; i <= 3; i++)
        expect_text(read_file(format("step%d", i)), "rank 3: y = 2.00x -1.00");
}

Test(cluster, ranks_get_their_own_gpus_with_and_without_slurms_binding)
{
    const char *cases[][2] = {
        {"--gpus-per-node=4", "0123"},
        {"--gpus-per-node=4 --distribution=cyclic", "0123"},
        {"--gpus-per-task=1", "0123"},
        {"--gpus-per-node=4 --gpu-bind=map_gpu:3,2,1,0", "3210"},
        {"--gpus-per-node=4 --gpu-bind=mask_gpu:0x3,0xc,0x3,0xc", "0213"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        process p = shell(ON_HEAD "srun -N2 -n8 %s %s", cases[i][0], rank_command("choose_a_gpu"));
        expect_success(p);
        for (int rank = 0; rank < 8; rank++)
            expect_text(p.output,
                        format("rank %d has GPU %c\n", rank,
                               cases[i][1][strstr(cases[i][0], "cyclic") ? rank / 2 : rank % 4]));
    }
}

static const char *hashes_of_rank_0(const char *placement, const char *provider)
{
    process p = shell("HEARSAY_SET='transport.provider=%s' " ON_HEAD
                      "srun -l %s %s '100003 0 2' | grep ^0:",
                      provider, placement, rank_command("hash_every_algorithm"));
    cr_expect_gt(strlen(p.output), 500, "%s", p.output);
    return p.output;
}

Test(cluster, ranks_that_share_hosts_get_the_same_bits_however_they_are_placed)
{
    const char *on_one_host = hashes_of_rank_0("-N1 -n4", "auto");
    cr_expect_str_eq(hashes_of_rank_0("-N2 -n4", "auto"), on_one_host);
    cr_expect_str_eq(hashes_of_rank_0("-N3 -n4", "auto"), on_one_host);
    cr_expect_str_eq(hashes_of_rank_0("-N2 -n4 -m cyclic", "auto"), on_one_host);
    cr_expect_str_eq(hashes_of_rank_0("-N2 -n4", "net"), on_one_host);

    /* On two hosts these ranks take the halving, and on one their shared pages. */
    const char *in_tree_order = hashes_of_rank_0("-N1 -n4", "auto run.sum_order=tree");
    cr_expect_str_neq(in_tree_order, on_one_host);
    cr_expect_str_eq(hashes_of_rank_0("-N2 -n4", "auto run.sum_order=tree"), in_tree_order);
}

RANK_PROGRAM(average_ten_times)
{
    toy t = start_toy(open_session("algorithm.name=local_sgd"), 1000000);
    run_toy(&t, 10);
    close_toy(&t);
}

Test(cluster, ranks_of_one_host_use_shared_memory_and_send_over_their_link_once)
{
    const char *loopback = CLUSTER " on node02 cat /sys/class/net/lo/statistics/tx_bytes";
    double before = bytes_sent();
    process p = shell(ON_HEAD "srun -N2 -n6 %s", rank_command("average_ten_times"));
    expect_success(p);
    expect_text(p.output, "and by shm within a host");
    cr_expect_float_eq((bytes_sent() - before) / 4e6, 10, 0.3);
    cr_expect_lt(strtod(shell("%s", loopback).output, NULL), 1e6);
}

Test(cluster, an_interface_that_does_not_reach_the_other_hosts_is_skipped)
{
    /* As with Docker, every host has the same address on the bridge. The second decoy looks like
     * a real interface, and does lead to rank 0 from rank 1, which shares its host. */
    write_file("decoys", "link add docker0 index 5 up type bridge\n"
                         "address add 10.214.0.1/24 dev docker0\n"
                         "link add decoy index 6 up type veth peer other\n"
                         "link set other up\n"
                         "address add 10.215.0.1/24 dev decoy\n");
    for (int node = 1; node <= 2; node++) {
        process p = shell(CLUSTER " on node0%d sh -c 'ip -batch decoys && ip -o -4 address'", node);
        expect_success(p);
        cr_expect(strstr(p.output, "decoy") < strstr(p.output, "eth0"), "%s", p.output);
    }
    for (size_t i = 0; i < HS_COUNT(PROVIDERS); i++) {
        process p = shell("HEARSAY_SET='transport.provider=%s' " ON_HEAD
                          "srun -N2 --ntasks-per-node=2 " LINE " " CONFIGS "/bmuf.ini",
                          i == 0 ? "auto" : PROVIDERS[i]);
        expect_success(p);
        expect_text(p.output, "interface eth0");
    }
}

Test(cluster, a_provider_or_interface_that_cannot_span_hosts_is_an_error)
{
    const char *cases[][2] = {
        {"transport.provider=shm", "reaches one host only"},
        {"transport.provider=net transport.interface=lo", "cannot reach rank"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        process p = shell("HEARSAY_SET='%s faults.start_timeout=4' " ON_HEAD "srun -N2 " LINE
                          " " CONFIGS "/bmuf.ini",
                          cases[i][0]);
        cr_expect_neq(p.status, 0);
        expect_text(p.output, cases[i][1]);
    }
}

/* The link is slow, so that it is cut while messages are half received. */
static void cut_a_link(const char *provider)
{
    expect_success(shell("rm -f started.*; " CLUSTER " up 4 100mbit"));
    process ranks[4];
    for (int rank = 0; rank < 4; rank++)
        ranks[rank] = start("HEARSAY_RANK=%d HEARSAY_SIZE=4 HEARSAY_ADDRESS=node01:29500 "
                            "HEARSAY_TOKEN=secret HEARSAY_SET='algorithm.name=gossip "
                            "faults.peer_timeout=2 transport.provider=%s' exec " CLUSTER
                            " on node0%d %s 2000000",
                            rank, provider, rank + 1, rank_command("train_until_told"));
    await_word("started.2");
    hs_sleep(0.7);
    expect_success(shell(CLUSTER " link node03 down"));
    double cut = hs_now();
    for (int rank = 0; rank < 4; rank++) {
        await(&ranks[rank]);
        cr_expect_eq(ranks[rank].status, LIBRARY_ERROR, "%s", ranks[rank].output);
        expect_text(ranks[rank].output,
                    rank == 2 ? "rank 2 on node03 is cut off" : "rank 2 on node03 is dead");
        cr_expect_leq(number_after(ranks[rank].output, "failed=") - cut, 2 + 2);
    }
}

Test(cluster, ranks_connect_by_address_and_name_a_host_whose_link_is_cut)
{
    cut_a_link("net");
    cut_a_link("tcp;ofi_rxm");
}
