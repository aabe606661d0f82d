/* Tests hearsay_gradient_ready, which overlaps the gradients' mean with the backward pass. Marking
 * a tensor as ready must change no bit, and must hide transfer time, as measured in the simulator.
 */
#include "tests/emulator/emulator.h"
#include "tests/fabric/host.h"
#include "tests/support/layered_model.h"
#include "tests/support/process.h"
#include "tests/support/simulation.h"

#include <math.h>
#include <stdlib.h>

SUITE(gradient_overlap, SLOW | THREADED, .init = enter_scratch);

/* ---- The bits ---- */

RANK_PROGRAM(mark_or_not)
{
    static const char *const rules[] = {"allreduce", "allreduce compression.method=int8",
                                        "local_sgd algorithm.warmup=2", "dgc"};
    for (size_t i = 0; i < HS_COUNT(rules); i++) {
        const char *settings = format("run.log=quiet algorithm.name=%s", rules[i]);
        layers_options plan = {i < 2 ? 200000 : 3000, .mixed = (i + (*argument == 'm')) % 2};
        int64_t steps = own_rank() == 1 && i == 1 ? 2 : 3;
        uint64_t unmarked = train_layers(open_session("%s", settings), plan, steps);
        plan.marks = MARK_SOME;
        REQUIRE(train_layers(open_session("%s", settings), plan, steps) == unmarked);
        plan.mode = ON_OWN_STREAM;
        plan.marks = i % 2 ? MARK_SOME : MARK_ALL;
        REQUIRE(train_layers(open_session("%s", settings), plan, steps) == unmarked);
    }
}

Test(gradient_overlap, marks_change_no_bit_whichever_tensors_each_rank_marks_on_either_device)
{
    run_job((job){"mark_or_not", 3, "transport.provider=shm"});
    run_job(
        (job){"mark_or_not", 2, "transport.provider=net", STAND_IN "mr_local,reorder", "mixed"});
}

/* ---- The time, on the simulator's clock ---- */

enum { EQUAL_LAYERS = 8, EACH = 100000 };

typedef struct {
    bool marks;
    double backward, step; /* seconds */
} timing;

static void time_a_step(hearsay_session *h, void *self)
{
    timing *t = self;
    float *memory = calloc((size_t)2 * EQUAL_LAYERS * EACH, sizeof(float));
    for (size_t i = 0; i < EQUAL_LAYERS; i++)
        ok(hearsay_add_tensor(h, &(hearsay_tensor){format("%zu", i), memory + 2 * i * EACH,
                                                   memory + (2 * i + 1) * EACH, EACH}));
    ok(hearsay_start(h));
    double began = virtual_time();
    for (int i = EQUAL_LAYERS - 1; i >= 0; i--) {
        compute_for(h, t->backward / EQUAL_LAYERS);
        if (t->marks)
            ok(hearsay_gradient_ready(h, format("%d", i)));
    }
    ok(hearsay_after_backward(h));
    t->step = fmax(t->step, virtual_time() - began);
    hearsay_close(h);
    free(memory);
}

Test(gradient_overlap, eight_equal_layers_hide_most_of_a_transfer_as_long_as_their_backward_pass)
{
    static const char *const settings[] = {"algorithm.name=allreduce",
                                           "algorithm.name=none topology.replica_size=all"};
    for (size_t i = 0; i < HS_COUNT(settings); i++) {
        timing alone = {0};
        simulate(settings[i], 4, time_a_step, &alone);
        timing both = {true, alone.step};
        simulate(settings[i], 4, time_a_step, &both);
        double hidden = 2 - both.step / alone.step;
        cr_expect(0.6 <= hidden && hidden <= 0.875, "%s hides %g", settings[i], hidden);
    }
}

/* The program's stream is still busy with the first layer when the last has been downloaded. */
RANK_PROGRAM(mark_ahead_of_the_gpu)
{
    hearsay_session *h = open_session("algorithm.name=allreduce");
    layers l = start_layers(h, (layers_options){600000, ON_OWN_STREAM});
    run_backward(&l);
    uint64_t before = emulator_count().bytes_down;
    for (int i = LAYERS - 1; i >= 0; i--) {
        if (i == 0)
            emulator_occupy(l.mirror.stream, 1000);
        ok(hearsay_gradient_ready(h, l.tensors[i].name));
    }
    while (emulator_count().bytes_down < before + 300000 * sizeof(float))
        hs_sleep(0.001);
    REQUIRE(!emulator_is_idle(l.mirror.stream));
    announce(format("down.%d", own_rank()));
    wait_for(format("down.%d", 1 - own_rank()));
    _Exit(0);
}

Test(gradient_overlap, gradients_leave_the_gpu_while_its_stream_computes_earlier_layers)
{
    run_job((job){"mark_ahead_of_the_gpu", 2, "transport.provider=net"});
}

/* ---- Mistakes and losses ---- */

RANK_PROGRAM(mark_wrongly)
{
    hearsay_session *h = open_session("%s", "");
    REFUSED(hearsay_gradient_ready(h, "bias"), "before hearsay_start");
    layers l = start_layers(h, (layers_options){100, .marks = MARK_ALL});
    REFUSED(hearsay_gradient_ready(h, "bais"), "no tensor named 'bais'");
    REFUSED(hearsay_gradient_ready(h, NULL), "no tensor named");
    run_backward(&l);
    ok(hearsay_gradient_ready(h, "frozen"));
    REFUSED(hearsay_gradient_ready(h, "bias"), "twice in one step for 'bias'");
    REFUSED(hearsay_after_update(h, 0.1), "between hearsay_gradient_ready and");
    REFUSED(hearsay_begin_evaluation(h), "between hearsay_gradient_ready and");
    REFUSED(hearsay_finish(h), "between hearsay_gradient_ready and");
    ok(hearsay_average(h, &(double){1}, 1));
    ok(hearsay_after_backward(h));
    REFUSED(hearsay_gradient_ready(h, "bias"), "between hearsay_after_backward and");
    ok(hearsay_after_update(h, 0.1));
    run_layers(&l, 2);
    run_backward(&l);
    close_layers(&l);
}

Test(gradient_overlap, a_call_out_of_order_is_refused_alike_under_every_kind_of_rule)
{
    run_job((job){"mark_wrongly", 2, "algorithm.name=allreduce"});
    run_job((job){"mark_wrongly", 2, "algorithm.name=gossip"});
    run_job((job){"mark_wrongly", 2, "algorithm.name=gossip topology.replica_size=2"});
}

RANK_PROGRAM(die_in_the_backward_pass)
{
    layers l = start_layers(open_session("algorithm.name=allreduce faults.peer_timeout=2"),
                            (layers_options){200000, .marks = MARK_ALL, .mixed = true});
    run_layers(&l, 2);
    if (own_rank() == 1) {
        ok(hearsay_gradient_ready(l.h, "bias"));
        raise(SIGKILL);
    }
    run_layers(&l, 5);
    REQUIRE(hearsay_alive(l.h, NULL) == 3);
    printf("hash=%u\n", (unsigned)hash_layers(&l));
    ok(hearsay_finish(l.h));
    close_layers(&l);
}

Test(gradient_overlap, survivors_restart_a_background_mean_that_a_loss_aborted)
{
    job j = {"die_in_the_backward_pass", 4, "faults.on_failure=continue"};
    start_job(&j);
    await_job(&j);
    for (int rank = 2; rank < 4; rank++) {
        expect_success(j.ranks[rank]);
        cr_expect_eq(number_after(j.ranks[rank].output, "hash="),
                     number_after(j.ranks[0].output, "hash="));
    }
}
