/* `hearsay bench` runs, checks what it times, and refuses bad arguments. No speed is asserted. */
#include "tests/support/process.h"

TestSuite(bench, .init = enter_scratch);

#define BENCH(ranks) HEARSAY " run -n " #ranks " -- " HEARSAY " bench --seconds 0 "

Test(bench, times_each_collective_at_each_size)
{
    const char *rows[] = {"All-reduce (mean)", "Exchange on a ring", "Broadcast"};
    for (size_t i = 0; i < 2; i++) {
        process p = shell(BENCH(3) "--sizes 4,1.5M transport.provider=%s", PROVIDERS[i]);
        expect_success(p);
        for (size_t j = 0; j < HS_COUNT(rows); j++) {
            cr_expect_gt(number_after(p.output, format("| %s | 4 | ", rows[j])), 0);
            cr_expect_gt(number_after(p.output, format("| %s | 1500000 | ", rows[j])), 0);
        }
    }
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
