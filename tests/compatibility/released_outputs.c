/* The metrics files and the sweep folders of a release stay readable in every later release.
 *
 * Release 0.1.0 wrote both fixtures, from the experiment.ini that each of the sweep's cells has:
 *     hearsay run -n 2 -- hearsay-mlp gossip.ini run.output=metrics-1-samples
 * and the command SWEEP below. Only the host's name and the working directory were then replaced,
 * by node01 and /home/user. A stored fixture is never changed.
 */
#include "runtime/telemetry/metrics_record.h"
#include "tests/support/process.h"

#include <stdio.h>

#define FIXTURES SOURCE_DIR "/tests/fixtures"
#define SWEEP                                                                                      \
    HEARSAY " sweep gossip.ini -o sweep-1 -n 2 --seeds 1,2 algorithm.period=40 "                   \
            "algorithm.period=60 train.batch=32 -- hearsay-mlp"
#define CELL "sweep-1/gossip,algorithm.period=60,train.batch=32/seed-2"

static void set_up(void)
{
    enter_scratch();
    expect_success(shell("cp -r " FIXTURES "/metrics-1-samples " FIXTURES "/sweep-1 . && "
                         "chmod -R u+w . && cp " CELL "/experiment.ini gossip.ini"));
}

SUITE(released_outputs, QUICK, .init = set_up);

/* The start is left out, since writing it reads the clock. */
Test(released_outputs, each_record_is_read_and_written_again_to_the_same_bytes)
{
    const char *stored = strchr(read_file("metrics-1-samples/metrics.0.jsonl"), '\n') + 1;
    hs_text written = {0};
    int samples = 0;
    for (char *rest = (char *)format("%s", stored), *line; *(line = strsep(&rest, "\n"));) {
        hs_metrics_record r;
        cr_assert(hs_metrics_record_parse(line, &r));
        hs_metrics_record_append(&written, &r);
        if (strcmp(r.kind, "sample") != 0)
            continue;
        samples++;
        cr_expect(r.step == 75 && r.value_count == 64);
        cr_expect(r.values[0] == -0.05352512 && r.values[63] == -0.0269541461);
    }
    cr_expect_eq(samples, 1);
    cr_expect_str_eq(hs_text_string(&written), stored);
    hs_text_free(&written);
}

Test(released_outputs, the_fields_after_a_damaged_one_are_still_read)
{
    const char *const damaged[] = {"\"seconds\":x1", "seconds\":1", "\"seconds\"1",
                                   "\"seconds\":1 \"bytes_sent\":2", ""};
    for (size_t i = 0; i < HS_COUNT(damaged); i++) {
        char line[128];
        snprintf(line, sizeof line, "{\"record\":\"round\",%s,\"step\":8,\"rounds\":2}",
                 damaged[i]);
        hs_metrics_record r;
        cr_expect_not(hs_metrics_record_parse(line, &r), "%s", damaged[i]);
        cr_expect(r.step == 8 && r.rounds == 2, "%s", damaged[i]);
    }
}

Test(released_outputs, a_report_has_the_scalars_the_disagreement_and_the_times)
{
    cr_expect_str_eq(shell(HEARSAY " report metrics-1-samples --csv | cut -d, -f2-").output,
                     "kind,name,rank,step,seconds,bytes_sent,value\n"
                     "scalar,\"loss\",,125,0.225893,4073470,1.2196746268999\n"
                     "scalar,\"validation_accuracy\",,125,1.588119,4889116,81.1321428571429\n"
                     "disagreement,\"\",,75,0.134978,1629360,0.206472712447624\n"
                     "time,\"program\",0,125,0.239499,4889116,0.184884\n"
                     "time,\"compression\",0,125,0.239499,4889116,0\n"
                     "time,\"mixing\",0,125,0.239499,4889116,0.001077\n"
                     "time,\"waiting\",0,125,0.239499,4889116,0.053538\n"
                     "time,\"program\",1,125,0.255685,4889116,0.16143\n"
                     "time,\"compression\",1,125,0.255685,4889116,0\n"
                     "time,\"mixing\",1,125,0.255685,4889116,0.001337\n"
                     "time,\"waiting\",1,125,0.255685,4889116,0.092918\n");
    /* A damaged line, or a rank without a finish, would draw one more diagnostic. */
    cr_expect_str_eq(shell(HEARSAY " report metrics-1-samples sweep-1").output,
                     "sweep-1/gossip,algorithm.period=40,train.batch=32/seed-1: Rank 0 on node01 "
                     "is a straggler: its steps take 1.8 times as long as the median rank's, and "
                     "the others waited for 52% of their time.\n");
    const char *page = read_file("report.html");
    expect_text(page, "<th>algorithm.period<td>25<td>40<td>60\n");
    expect_text(page, "<th>run.seed<td>1<td>1, 2<td>1, 2\n");
    expect_text(page, "<td>2 ranks of &#39;hearsay-mlp&#39;");
}

Test(released_outputs, a_finished_sweep_runs_nothing_and_prints_its_table)
{
    process p = shell(SWEEP);
    expect_success(p);
    cr_expect_str_eq(p.output,
                     "| Setting | Finished | Seconds | MB sent by a rank | loss | "
                     "validation_accuracy |\n| --- | --- | --- | --- | --- | --- |\n"
                     "| gossip algorithm.period=40 | 2 of 2 | 0.2557 ± 0.017 | 1.631 ± 4.9e-05 | "
                     "0.8768 ± 0.0025 | 79.96 ± 0.37 |\n"
                     "| gossip algorithm.period=60 | 2 of 2 | 0.2318 ± 0.047 | 1.631 ± 0 | "
                     "0.8927 ± 0.012 | 79.86 ± 0.46 |\n");
}

Test(released_outputs, a_sweep_runs_only_its_unfinished_cell_and_writes_that_cell_as_before)
{
    expect_success(shell("mkdir bin; : >bin/hearsay-mlp; chmod +x bin/*; rm " CELL "/status"));
    process p = shell("PATH=$PWD/bin:$PATH " SWEEP " 2>&1 | grep 'hearsay: run'");
    cr_expect_str_eq(p.output, "hearsay: run 4 of 4, in " CELL "\n");
    cr_expect_str_eq(read_file(CELL "/recipe"), read_file(FIXTURES "/" CELL "/recipe"));
    cr_expect_str_eq(shell("sed \"s#$(pwd -P)#/home/user#g\" " CELL "/run.sh").output,
                     read_file(FIXTURES "/" CELL "/run.sh"));
}
