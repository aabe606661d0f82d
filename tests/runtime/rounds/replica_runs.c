/* Tests replicas of several ranks with real processes: devices, checkpoints, a member's mistakes,
 * and one replica for each node. replicas.c checks their arithmetic in the simulator. */
#include "tests/fabric/host.h"
#include "tests/support/cluster.h"
#include "tests/support/layered_model.h"

#include <hearsay/replicas.h>
#include <math.h>

SUITE(replica_runs, SLOW, .init = enter_scratch);
SUITE(cluster_replicas, NEEDS_CLUSTER);

#define PAIRS "run.log=quiet topology.replica_size=2 "

static const char *const RULES[] = {
    "algorithm.name=allreduce topology.sharded=yes",
    "algorithm.name=dgc compression.tensors=first:none",
    "algorithm.name=diloco algorithm.period=2 algorithm.overlap=1 topology.sharded=yes",
    "algorithm.name=choco algorithm.period=2"};

RANK_PROGRAM(replicas_on_either_device)
{
    for (size_t i = 0; i < HS_COUNT(RULES); i++) {
        layers_options plan = {i == 0 ? 150000 : 3000, .mixed = i % 2};
        uint64_t on_host = train_layers(open_session(PAIRS "%s", RULES[i]), plan, 3);
        plan.mode = ON_OWN_STREAM;
        plan.marks = i / 2 ? MARK_SOME : MARK_NONE;
        REQUIRE(train_layers(open_session(PAIRS "%s", RULES[i]), plan, 3) == on_host);
        printf("%u ", (unsigned)on_host);
    }
}

Test(replica_runs, the_gpu_and_a_fabric_that_needs_registration_give_the_hosts_bits)
{
    job plain = run_job((job){"replicas_on_either_device", 4, "transport.provider=shm"});
    job forced = run_job((job){"replicas_on_either_device", 4, "transport.provider=net",
                               STAND_IN "mr_local,reorder"});
    for (int rank = 0; rank < 4; rank++)
        cr_expect_str_eq(forced.ranks[rank].output, plain.ranks[0].output);
}

/* On the shm provider, this replica's slices go through the shared-memory collectives. */
RANK_PROGRAM(one_replica_of_all)
{
    hearsay_session *h = open_session("run.log=quiet topology.replica_size=4 %s", RULES[0]);
    layers_options plan = {150000, .mode = own_rank() == 1 ? ON_OWN_STREAM : ON_HOST};
    printf("%u", (unsigned)train_layers(h, plan, 2));
}

Test(replica_runs, a_replica_of_all_ranks_gives_the_same_bits_in_shared_memory_as_over_tcp)
{
    job near = run_job((job){"one_replica_of_all", 4, "transport.provider=shm"});
    job far = run_job((job){"one_replica_of_all", 4, "transport.provider=net"});
    for (int rank = 0; rank < 4; rank++)
        cr_expect_str_eq(near.ranks[rank].output, far.ranks[0].output);
}

RANK_PROGRAM(replicas_stop_and_resume)
{
    layers_options plan = {3000, .mixed = true};
    for (size_t i = 0; i < HS_COUNT(RULES); i++) {
        uint64_t unbroken = train_layers(open_session(PAIRS "%s", RULES[i]), plan, 12);
        const char *saving = format(PAIRS "%s checkpoint.directory=%zu", RULES[i], i);
        layers l = start_layers(open_session("%s", saving), plan);
        run_layers(&l, 3);
        hearsay_request_stop(l.h);
        do
            run_backward(&l);
        while (run_update(&l) == HEARSAY_OK);
        int64_t stopped = hearsay_steps_done(l.h);
        close_layers(&l);
        l = start_layers(open_session("%s", saving), plan);
        REQUIRE(hearsay_steps_done(l.h) == stopped && stopped < 12);
        run_layers(&l, 12);
        ok(hearsay_finish(l.h));
        REQUIRE(hash_layers(&l) == unbroken);
        close_layers(&l);
    }
}

RANK_PROGRAM(train_some_layers)
{
    hearsay_session *h = open_session("%s", "");
    printf("members=%d ", hearsay_replica(h, NULL));
    printf("hash=%u\n", (unsigned)train_layers(h, (layers_options){70000}, 14));
}

Test(replica_runs, a_restart_gives_the_same_bits_and_may_add_replicas_but_not_resize_them)
{
    run_job((job){"replicas_stop_and_resume", 4});
    const char *saving = format(PAIRS "%s checkpoint.directory=saved", RULES[2]);
    run_job((job){"train_some_layers", 4, saving});
    job more = run_job((job){"train_some_layers", 6, format("%s run.log=info", saving)});
    expect_text(more.ranks[0].output, "these 6 start from its mean model");
    job other = {"train_some_layers", 4, format("%s topology.replica_size=all", saving)};
    start_job(&other);
    await_job(&other);
    expect_text(other.ranks[0].output, "it has topology.replica_size = 2, and this run has 4");
}

Test(replica_runs, a_program_that_ignores_its_slice_is_warned)
{
    const char *run = HEARSAY " run -n 2 -- " LINE " " CONFIGS "/allreduce.ini";
    const char *set = "HEARSAY_SET='topology.replica_size=2 topology.sharded";
    expect_text(shell("%s=yes' %s", set, run).output, "the program has not called hearsay_slice");
    cr_expect_null(strstr(shell("%s=no' %s", set, run).output, "warning"));
}

/* Rank 3 makes the mistake, in its third step. */
RANK_PROGRAM(go_wrong_in_a_replica)
{
    layers l = start_layers(open_session("algorithm.period=100"), (layers_options){70000});
    const char *mistake = own_rank() == 3 ? argument : "";
    float *large = l.tensors[2].data, *gradient = l.tensors[2].grad;
    run_layers(&l, 2);
    if (strcmp(mistake, "average") == 0)
        ok(hearsay_average(l.h, &(double){0}, 1));
    if (strcmp(mistake, "finish") == 0)
        ok(hearsay_finish(l.h));
    if (strcmp(mistake, "skip") == 0)
        ok(hearsay_after_update(l.h, 0.1));
    run_backward(&l);
    gradient[5] = strcmp(mistake, "gradient") == 0 ? NAN : gradient[5];
    large[60000] = strcmp(mistake, "value") == 0 ? INFINITY : large[60000];
    ok(run_update(&l));
    ok(hearsay_finish(l.h));
}

Test(replica_runs, a_members_mistake_is_named_at_once_on_every_rank)
{
    const char *const cases[][3] = {
        {"finish", "local_sgd",
         "rank 3 called hearsay_finish after step 2, but rank 2 took another"},
        {"average", "local_sgd", "rank 3 called hearsay_average after step 2"},
        {"skip", "local_sgd", "rank 3 on "},
        {"gradient", "none topology.sharded=yes", "'large' has a NaN at index 5 of its gradient"},
        {"value", "none topology.sharded=yes", "'large' has an Inf at index 60000"},
        {"value", "none topology.sharded=yes topology.replica_size=4 transport.provider=shm",
         "'large' has an Inf at index 60000"},
        {"value", "gossip", "'large' has an Inf at index 60000"}};
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        job j = {"go_wrong_in_a_replica", 4, format(PAIRS "algorithm.name=%s", cases[i][1]),
                 .argument = cases[i][0]};
        start_job(&j);
        await_job(&j);
        for (int rank = 0; rank < 3; rank++) {
            expect_text(j.ranks[rank].output, cases[i][2]);
            expect_text(j.ranks[rank].output, "rank 3 ");
        }
        cr_expect_eq(j.ranks[3].status, LIBRARY_ERROR);
    }
}

/* ---- On nodes ---- */

static void set_up_nodes(void)
{
    cluster_up("2", true);
}

Test(cluster_replicas, a_nodes_ranks_are_one_replica_and_its_link_carries_one_model,
     .init = set_up_nodes, .fini = cluster_down)
{
    const char *run = format("env HEARSAY_SET='algorithm.name=gossip algorithm.period=2 "
                             "topology.replica_size=node topology.sharded=yes' %s",
                             rank_command("train_some_layers"));
    double before = number_after(format("=%s", shell(CLUSTER " sent node02").output), "=");
    process p = shell(ON_HEAD "srun -N2 -n4 --overcommit %s", run);
    double sent = number_after(format("=%s", shell(CLUSTER " sent node02").output), "=") - before;
    expect_success(p);
    expect_text(p.output, "members=2 ");
    /* Seven rounds, the final mean, and at most one copy of the initial model. */
    cr_expect(8 * 4 * 72000 < sent && sent < 10.5 * 4 * 72400, "%.0f bytes", sent);

    p = shell(ON_HEAD "srun -N2 -n4 --overcommit --distribution=cyclic %s", run);
    expect_text(p.output, "node01 has ranks 0 and 2 without rank 1");
}
