/* `hearsay bench` runs, checks what it times, and refuses bad arguments. No speed is asserted. */
#include "tests/support/process.h"

SUITE(bench, SLOW, .init = enter_scratch);

#define BENCH(ranks) HEARSAY " run -n " #ranks " -- " HEARSAY " bench --seconds 0 "

Test(bench, times_each_collective_at_each_size)
{
    const char *rows[] = {"All-reduce (mean)",
                          "Exchange on a ring",
                          "Broadcast",
                          "allreduce",
                          "reduce",
                          "broadcast",
                          "neighbour_mean",
                          "reduce_scatter",
                          "allgather",
                          "gather",
                          "scatter",
                          "alltoall",
                          "send"};
    for (size_t i = 0; i < 2; i++) {
        process p = shell(BENCH(3) "--sizes 4,1.5M transport.provider=%s", PROVIDERS[i]);
        expect_success(p);
        for (size_t j = 0; j < HS_COUNT(rows); j++) {
            cr_expect_gt(number_after(p.output, format("| %s | 4 | ", rows[j])), 0);
            cr_expect_gt(number_after(p.output, format("| %s | 1500000 | ", rows[j])), 0);
        }
        cr_expect_gt(number_after(p.output, "| barrier | 0 | "), 0);
        cr_expect_gt(number_after(p.output, "| sparse_allreduce | 4 | "), 0);
        cr_expect_gt(number_after(p.output, "| sparse_allreduce | 1499904 | "), 0);
        double many = number_after(p.output, "| many, as 1000 | 16384000 | ");
        double one = number_after(p.output, "| many, as one | 16384000 | ");
        cr_expect_float_eq(number_after(p.output, "16 KiB take "), many / one,
                           0.02 * many / one + 0.01);
    }
}

Test(bench, times_only_what_is_named)
{
    process p =
        shell(BENCH(2) "--only gather,neighbour_mean --sizes 1k | cut -d '|' -f 2 | tr -d '\\n'");
    expect_text(p.output, " Collective  ---  neighbour_mean  gather ");
    cr_expect(!strstr(p.output, "gather  ") && !strstr(p.output, "16 KiB"), "%s", p.output);
}

Test(bench, times_a_round_of_every_ready_experiment)
{
    process p = shell("for f in " CONFIGS
                      "/*.ini; do " BENCH(3) "$f --parameters 30k --tensors 7 || exit; done");
    expect_success(p);
    expect_text(p.output, "| none | 30000 | ");
    p = shell(BENCH(2) CONFIGS "/bmuf.ini --parameters 9 --tensors 9");
    expect_success(p);
    process gossip = shell(BENCH(3) CONFIGS "/gossip.ini --parameters 1M");
    expect_text(gossip.output, " | 8.00");
}

Test(bench, gives_no_figure_for_rounds_that_go_wrong)
{
    process p =
        shell(BENCH(2) CONFIGS "/choco.ini --parameters 1k algorithm.gamma=1 --seconds 100");
    cr_expect_neq(p.status, 0);
    expect_text(p.output, "the rounds gave a wrong result, or diverged");
}

Test(bench, a_bad_argument_is_named)
{
    const char *cases[][2] = {
        {"--sizes 1k,x", "--sizes needs up to 32 sizes"},
        {"--sizes 3", "of at least 4 bytes"},
        {"--sizes", "not ''"},
        {"--only gather,all", "--only needs names of collectives"},
        {"--only gather,", "not 'gather,'"},
        {"x.ini --only many", "--only is for a run without"},
        {"--fast 1", "no option '--fast'"},
        {"--parameters 1M", "--parameters is for a run with an experiment file"},
        {"compression.method=int8", "int8 is for a run with an experiment file"},
        {"x.ini --sizes 1k", "--sizes is for a run without"},
        {"x.ini --parameters -1", "needs a count"},
        {"x.ini --parameters 5 --tensors 6", "more tensors than parameters"},
        {"x.ini", "x.ini"},
        {"", "one rank has nobody to talk to"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        process p = shell(HEARSAY " bench %s", cases[i][0]);
        cr_expect_neq(p.status, 0);
        expect_text(p.output, cases[i][1]);
    }
}
