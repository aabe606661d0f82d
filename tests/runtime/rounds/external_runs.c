/* Tests replicas that the program runs itself, with real processes: devices, the loss of a rank and
 * the report. external_replicas.c checks their arithmetic in the simulator. */
#include "tests/support/process.h"
#include "tests/support/sliced_model.h"

SUITE(external_runs, SLOW, .init = enter_scratch);

#define PAIRS "run.log=quiet topology.replica_size=2 topology.external=yes "

static whole_model final_model(const char *rule, sliced_options plan)
{
    sliced *s = start_sliced(open_session(PAIRS "algorithm.name=%s", rule), plan);
    run_sliced(s, 5);
    MIRRORED(&s->mirror, hearsay_finish(s->h));
    whole_model model = held_by(s);
    close_sliced(s);
    return model;
}

RANK_PROGRAM(slices_on_either_device)
{
    static const char *const rules[] = {"allreduce", "allreduce",
                                        "diloco algorithm.period=2 algorithm.overlap=1",
                                        "choco algorithm.period=2"};
    for (cutting cut = 0; cut < CUTS; cut++) {
        whole_model on_host = final_model(rules[cut], (sliced_options){cut});
        whole_model on_gpu = final_model(rules[cut], (sliced_options){cut, ON_OWN_STREAM, true});
        REQUIRE(distance_between(&on_host, &on_gpu) == 0);
    }
}

Test(external_runs, the_gpu_gives_the_hosts_bits)
{
    run_job((job){"slices_on_either_device", 4});
}

RANK_PROGRAM(train_slices)
{
    sliced *s = start_sliced(open_session(PAIRS), (sliced_options){CUT});
    run_sliced(s, 3);
    if (own_rank() == 3 && strcmp(argument, "dies") == 0)
        raise(SIGKILL);
    run_sliced(s, 60);
    ok(hearsay_finish(s->h));
    close_sliced(s);
}

Test(external_runs, a_lost_rank_is_named_on_every_other)
{
    job j = {"train_slices", 4, "algorithm.name=diloco algorithm.period=2 faults.peer_timeout=2",
             .argument = "dies"};
    start_job(&j);
    await_job(&j);
    for (int rank = 0; rank < 3; rank++) {
        cr_expect_eq(j.ranks[rank].status, LIBRARY_ERROR);
        expect_text(j.ranks[rank].output, "rank 3 ");
    }
}

/* The ranks of a replica sample different parameters, which the report must not compare. */
Test(external_runs, the_report_finds_no_disagreement_between_equal_replicas)
{
    run_job((job){"train_slices", 4, "algorithm.name=allreduce run.output=out", .argument = ""});
    process p = shell(HEARSAY " report --csv out | grep ,disagreement, | cut -d, -f8");
    cr_expect_str_eq(p.output, "0\n");
}
