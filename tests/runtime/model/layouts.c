/* Tests that no result depends on where the tensors lie: on their strides, their device or their
 * moves. The model also checks its constants and buffers at every stage (scattered_model.h). */
#include "tests/gpu/scattered_model.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

SUITE(layouts, QUICK | THREADED, .init = enter_scratch);

typedef struct {
    scattered_options options;
    uint64_t hashes[MAX_RANKS];
} run;

static void train(hearsay_session *h, void *self)
{
    run *r = self;
    int rank = hearsay_rank(h);
    r->hashes[rank] = train_scattered_model(h, r->options);
}

static run trained(const char *settings, int ranks, scattered_options options)
{
    run r = {options};
    r.options.compute = compute_for;
    simulate(settings, ranks, train, &r);
    return r;
}

static void expect_same_bits(const char *settings, int ranks, int short_ranks, uint64_t seed)
{
    scattered_options plain = {.marks = seed % 3 > 0, .steps = 7, .short_ranks = short_ranks};
    run expected = trained(settings, ranks, plain);
    for (int moves = 0; moves < 2; moves++) {
        scattered_options scattered = plain;
        scattered.layouts = seed;
        scattered.moves = moves;
        run r = trained(settings, ranks, scattered);
        cr_expect_arr_eq(r.hashes, expected.hashes, sizeof r.hashes, "%s, moves %d", settings,
                         moves);
    }
}

Test(layouts, strides_and_moves_change_no_bit_under_any_setting)
{
    for (size_t i = 0; every_setting(i); i++)
        expect_same_bits(every_setting(i), 3, (int)i % 2, i + 1);
}

Test(layouts, strides_and_moves_change_no_bit_in_replicas)
{
    static const char *const rules[] = {"allreduce", "dgc", "diloco algorithm.overlap=1", "choco"};
    for (size_t i = 0; i < 2 * HS_COUNT(rules); i++)
        expect_same_bits(
            format(
                "topology.replica_size=2 topology.sharded=%s algorithm.period=2 algorithm.name=%s",
                i % 2 ? "yes" : "no", rules[i / 2]),
            4, i / 2 % 2 ? 2 : 0, i + 1);
}

Test(layouts, real_ranks_get_the_same_bits_on_the_host_and_the_gpu)
{
    run_job((job){"layouts_and_moves_change_no_bit_on_either_device", 2});
}

Test(layouts, dumps_and_samples_are_those_of_contiguous_tensors)
{
    for (int i = 0; i < 2; i++)
        trained(format("algorithm.name=gossip run.output=%d run.dump=* run.dump_every=50", i), 2,
                (scattered_options){(uint64_t)i, i, .steps = 52});
    process p = shell("diff -r 0/gradients 1/gradients && ls 1/gradients/*/rank-1 && "
                      "for i in 0 1; do grep -ho '\"values\":[^]]*' $i/metrics.1.jsonl >$i.txt "
                      "|| exit; done && cmp 0.txt 1.txt");
    expect_success(p);
    expect_text(p.output, "mastered.npy");
}

Test(layouts, a_run_resumes_in_another_layout)
{
    static const char settings[] = "algorithm.name=diloco algorithm.period=2 checkpoint.directory=";
    run resumed[2];
    for (int i = 0; i < 2; i++) {
        trained(format("%s%d", settings, i), 2, (scattered_options){(uint64_t)i, i, .steps = 3});
        resumed[i] = trained(format("%s%d", settings, i), 2,
                             (scattered_options){2 * (uint64_t)i, i, .steps = 7});
    }
    cr_expect_arr_eq(resumed[0].hashes, resumed[1].hashes, sizeof resumed->hashes);
}
