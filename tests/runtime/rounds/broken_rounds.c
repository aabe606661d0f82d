/* A round that a loss breaks must not leave its progress in the error feedback, since the model
 * still has that progress. All ranks here make the same progress, so the survivors must end with
 * the model of a run that lost nobody. */
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <math.h>

SUITE(broken_rounds, QUICK, .init = enter_scratch);

enum { RANKS = 6, HALF = 64, GAP = 3, PERIOD = 2, BROKEN_AT = 2 * PERIOD, STEPS = 40 * PERIOD };

typedef struct {
    bool has_loss, is_weighted;
    bool evaluates; /* between that round and the loss, which merges an overlapped round */
    size_t gap;     /* between the two tensors */
    float x[2 * HALF + GAP];
} trial;

/* The progress ends with the broken round, so the later rounds empty the error feedback. */
static hearsay_status take_step(hearsay_session *h, const trial *t, float *x, int step)
{
    for (size_t i = 0; step <= BROKEN_AT && i < 2 * (size_t)HALF; i++)
        x[i < HALF ? i : i + t->gap] += hs_random_signed((uint64_t)step, i);
    /* Earlier weights would leave the lost rank another share of the error feedback. */
    if (t->is_weighted)
        ok(hearsay_set_step_weight(h, step > BROKEN_AT - PERIOD ? 1 + hearsay_rank(h) : 1));
    HS_TRY(hearsay_after_update(h, 0.1));
    if (t->evaluates && step == BROKEN_AT) {
        ok(hearsay_begin_evaluation(h));
        ok(hearsay_end_evaluation(h));
        compute_for(h, hearsay_rank(h) < RANKS - 1 ? 2 : 0);
    }
    return HEARSAY_OK;
}

/* The last rank is lost, and with it the rest of its replica. */
static void train(hearsay_session *h, void *self)
{
    trial *t = self;
    float x[2 * HALF + GAP] = {0};
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"a", x, NULL, HALF}));
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"b", x + HALF + t->gap, NULL, HALF}));
    ok(hearsay_start(h));
    for (int step = 1; step <= STEPS; step++) {
        if (t->has_loss && hearsay_rank(h) == RANKS - 1 && step == BROKEN_AT + t->evaluates) {
            compute_for(h, 1);
            hearsay_cancel(h);
        }
        if (take_step(h, t, x, step) < 0) {
            REQUIRE(t->has_loss && hearsay_rank(h) >= RANKS - 2);
            hearsay_close(h);
            return;
        }
    }
    REQUIRE((hearsay_alive(h, NULL) < RANKS) == t->has_loss);
    if (hearsay_rank(h) == 0)
        memcpy(t->x, x, sizeof x);
    close_session(h);
}

static void expect_no_trace(const char *settings, trial whole)
{
    const char *all = format("faults.on_failure=continue algorithm.period=%d "
                             "compression.density=0.25 algorithm.name=%s",
                             PERIOD, settings);
    trial broken = whole;
    broken.has_loss = true;
    simulate(all, RANKS, train, &whole);
    simulate(all, RANKS, train, &broken);
    float greatest = 0, error = 0;
    for (size_t i = 0; i < HS_COUNT(whole.x); i++) {
        greatest = fmaxf(greatest, fabsf(whole.x[i]));
        error = fmaxf(error, fabsf(broken.x[i] - whole.x[i]));
    }
    cr_expect(greatest > 1 && error < 1e-4, "%s: off by %g of %g", settings, error, greatest);
}

Test(broken_rounds, a_compressed_mean_counts_each_period_once)
{
    expect_no_trace("local_sgd compression.method=topk", (trial){0});
    expect_no_trace("local_sgd compression.method=topk algorithm.overlap=1", (trial){.gap = GAP});
    expect_no_trace("local_sgd compression.method=topk algorithm.weighted=yes",
                    (trial){.is_weighted = true});
    expect_no_trace("bmuf algorithm.momentum=0.3 compression.method=topk", (trial){.gap = GAP});
}

Test(broken_rounds, a_round_that_is_merged_is_still_applied)
{
    expect_no_trace("local_sgd compression.method=topk algorithm.overlap=2",
                    (trial){.evaluates = true});
    expect_no_trace("sparseloco algorithm.overlap=2 algorithm.outer_lr=0.7",
                    (trial){.evaluates = true});
}

Test(broken_rounds, a_scattered_slice_keeps_its_round_when_the_gather_breaks)
{
    expect_no_trace(
        "local_sgd compression.method=topk topology.replica_size=2 topology.external=yes",
        (trial){.gap = GAP});
}

Test(broken_rounds, sparseloco_repeats_the_round_with_the_same_message)
{
    expect_no_trace("sparseloco algorithm.error_decay=0.5", (trial){0});
    expect_no_trace("sparseloco algorithm.error_decay=0.9", (trial){.gap = GAP});
    expect_no_trace("sparseloco algorithm.error_decay=0", (trial){0});
}
