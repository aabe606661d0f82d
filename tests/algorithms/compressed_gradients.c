/* Tests gradient compression: error feedback, the threshold methods, Deep Gradient Compression,
 * overflow and per-tensor patterns. Real sessions run over the simulator's network, and results are
 * compared with the methods' formulas. */
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <math.h>

SUITE(compressed_gradients, SLOW, .init = enter_scratch);

/* The frozen tensor lies between the two that have gradients. */
enum {
    WEIGHTS = 5000,
    BIASES = 20,
    COUNT = WEIGHTS + BIASES,
    FROZEN = 7,
    MAX_SIZE = 6,
    STEPS = 12
};

static struct {
    float x[COUNT + FROZEN], grad[COUNT];
} ranks[MAX_SIZE];

static float *start_model(hearsay_session *h)
{
    float *x = ranks[hearsay_rank(h)].x, *grad = ranks[hearsay_rank(h)].grad;
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"fc.weight", x, grad, WEIGHTS}));
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"frozen", x + COUNT, NULL, FROZEN}));
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"fc.bias", x + WEIGHTS, grad + WEIGHTS, BIASES}));
    ok(hearsay_start(h));
    return grad;
}

static float supplied(int rank, int step, size_t i)
{
    return hs_random_signed(100 * (uint64_t)step + (uint64_t)rank, i);
}

static hearsay_status step_with_gradient(hearsay_session *h, float *grad, int step)
{
    for (size_t i = 0; i < COUNT; i++)
        grad[i] = supplied(hearsay_rank(h), step, i);
    HS_TRY(hearsay_after_backward(h));
    return hearsay_after_update(h, 0.1);
}

static void finish(hearsay_session *h)
{
    ok(hearsay_finish(h));
    close_session(h);
}

/* ---- Error feedback ---- */

typedef struct {
    double missing[COUNT]; /* supplied, minus what was sent and the residual */
    double kept_back;
    uint64_t selected, bytes;
} balance;

/* Rank 1 finishes early, and from then on the mean is over one rank fewer. */
static void record_balance(hearsay_session *h, void *self)
{
    balance *b = self;
    int rank = hearsay_rank(h), n = hearsay_size(h);
    float *grad = start_model(h);
    uint64_t before = hs_rounds_counters(&h->rounds).bytes_sent;
    for (int step = 1; step <= (rank == 1 ? STEPS / 2 : STEPS); step++) {
        ok(step_with_gradient(h, grad, step));
        for (size_t i = 0; i < COUNT; i++)
            b->missing[i] += supplied(rank, step, i) -
                             (rank == 0 ? grad[i] * (double)(n - (n > 1 && step > STEPS / 2)) : 0);
    }
    const hs_algorithm_state *algorithm = &h->rounds.algorithm;
    const float *remains =
        algorithm->sent.residual ? algorithm->sent.residual : algorithm->whole.state[1];
    for (size_t i = 0; i < COUNT; i++) {
        b->missing[i] -= remains[i];
        b->kept_back += fabsf(remains[i]);
    }
    if (rank == 0) {
        b->selected = hs_rounds_counters(&h->rounds).entries_selected / STEPS;
        b->bytes = (hs_rounds_counters(&h->rounds).bytes_sent - before) / STEPS;
    }
    finish(h);
}

static balance check_balance(const char *settings, int n)
{
    balance b = {0};
    simulate(format("algorithm.name=%s", settings), n, record_balance, &b);
    for (size_t i = 0; i < COUNT; i++)
        cr_assert_leq(fabs(b.missing[i]), 2e-5, "%s: %g at %zu", settings, b.missing[i], i);
    return b;
}

#define ALLREDUCE "allreduce compression.method="

Test(compressed_gradients, sent_plus_residual_equals_the_supplied_gradient)
{
    const struct {
        const char *settings;
        uint64_t selected;
    } cases[] = {
        {ALLREDUCE "topk", 50},
        {ALLREDUCE "topk compression.density=0.6", 3012},
        {ALLREDUCE "topk compression.scope=tensor", 51},
        {ALLREDUCE "randomk compression.density=0.1", 502},
        {ALLREDUCE "sign", COUNT},
        {ALLREDUCE "qsgd compression.levels=7 compression.scope=chunk", COUNT},
        {ALLREDUCE "int4", COUNT},
        {ALLREDUCE "topk compression.dense_below=21", 70},
        {ALLREDUCE "int8 compression.tensors=*.w*:randomk\t2%", 120},
        {ALLREDUCE "topk compression.dense_below=99 compression.tensors=*bias:0.5", 60},
        {"dgc algorithm.momentum=0", 5},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        for (int n = 1; n <= MAX_SIZE; n += 2 + (n > 1)) {
            balance b = check_balance(cases[i].settings, n);
            cr_expect(b.selected == cases[i].selected && b.kept_back > 1, "%s: %lu",
                      cases[i].settings, (unsigned long)b.selected);
        }
    }
}

Test(compressed_gradients, messages_become_dense_when_larger_than_an_allreduce)
{
    double dense = 2.0 * 5 / 6 * sizeof(float) * COUNT;
    cr_expect_lt(check_balance(ALLREDUCE "topk", 6).bytes, dense / 8);
    balance all = check_balance(ALLREDUCE "topk compression.density=1", 6);
    cr_expect(all.bytes < 1.2 * dense && all.kept_back == 0);
}

/* ---- Thresholds, by their formulas ---- */

static double tail_of(const float *v, double threshold, double *sum)
{
    double count = *sum = 0;
    for (size_t i = 0; i < COUNT; i++) {
        count += fabsf(v[i]) > threshold;
        *sum += fabsf(v[i]) > threshold ? fabsf(v[i]) : 0;
    }
    return count;
}

/* For a density of 0.05. No stages means Gaussian-k. */
static double threshold_of(const float *v, int stages)
{
    double sum, mean = 0, square = 0, k = 251;
    tail_of(v, 0, &sum);
    double t = sum / COUNT * log(stages > 1 ? 4 : 20);
    for (int stage = 1; stage < stages; stage++) {
        double count = tail_of(v, t, &sum);
        t += count ? (sum / count - t) * log(1 / pow(0.05 / 0.25, 1.0 / (stages - 1))) : 0;
    }
    if (stages > 0)
        return t;
    for (size_t i = 0; i < COUNT; i++) {
        mean += v[i] / (double)COUNT;
        square += v[i] * v[i] / (double)COUNT;
    }
    t = mean + sqrt(square - mean * mean) * 1.959964;
    for (int correction = 0; correction < 3; correction++) {
        double count = tail_of(v, t, &sum);
        t *= count < 2 * k / 3 ? 0.5 : count > 4 * k / 3 ? 1.5 : 1;
    }
    return t;
}

typedef struct {
    int stages;
    float power; /* of uniform numbers: the higher, the heavier the tail. 0 gives all zeros */
    double passed;
} fit;

static void apply_threshold(hearsay_session *h, void *self)
{
    fit *f = self;
    float *grad = start_model(h), v[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        grad[i] = v[i] =
            f->power ? copysignf(powf(fabsf(supplied(0, 0, i)), f->power), supplied(0, 1, i)) : 0;
    ok(hearsay_after_backward(h));
    double threshold = threshold_of(v, f->stages), sum, least = INFINITY,
           cap = f->stages ? 502 : 335;
    f->passed = tail_of(v, threshold, &sum);
    REQUIRE(tail_of(grad, 0, &sum) == fmin(f->passed, cap));
    REQUIRE((double)hs_rounds_counters(&h->rounds).entries_selected == fmin(f->passed, cap));
    for (size_t i = 0; i < COUNT; i++)
        least = grad[i] != 0 ? fmin(least, fabsf(v[i])) : least;
    for (size_t i = 0; i < COUNT; i++)
        REQUIRE(grad[i] == (fabsf(v[i]) >= least ? v[i] : 0));
    ok(hearsay_after_update(h, 0.1));
    finish(h);
}

Test(compressed_gradients, threshold_methods_keep_what_their_formula_selects_up_to_a_cap)
{
    int empty = 0, capped = 0, others = 0;
    for (int stages = 0; stages <= 3; stages++) {
        for (int power = 0; power <= 12; power += 1 + power / 2) {
            fit f = {stages, (float)power};
            simulate(format("algorithm.name=" ALLREDUCE
                            "%s compression.density=0.05 compression.stages=%d",
                            stages ? "sidco" : "gaussiank", stages + !stages),
                     1, apply_threshold, &f);
            ++*(f.passed == 0 ? &empty : f.passed > 502 ? &capped : &others);
        }
    }
    cr_expect(empty > 4 && capped > 0 && others > 4, "%d, %d and %d", empty, capped, others);
    check_balance(ALLREDUCE "gaussiank", 3);
    check_balance(ALLREDUCE "sidco compression.scope=tensor", 3);
}

/* ---- Deep Gradient Compression, against its formulas ---- */

enum { WARMUP = 8 };

static void follow_the_formulas(hearsay_session *h, void *unused)
{
    double(*u)[COUNT] = calloc(2 * MAX_SIZE, sizeof *u), (*v)[COUNT] = u + MAX_SIZE;
    REQUIRE(u);
    float *grad = start_model(h);
    int n = hearsay_size(h);
    for (int step = 1; step <= STEPS; step++) {
        double density = 0.25 * pow(0.002 / 0.25, fmin(1, (step - 1.0) / WARMUP));
        double mean[COUNT] = {0};
        for (int r = 0; r < n; r++) {
            for (size_t i = 0; i < COUNT; i++)
                v[r][i] += u[r][i] = 0.5 * u[r][i] + supplied(r, step, i);
            for (int k = (int)round(density * COUNT); k > 0; k--) {
                size_t top = 0;
                for (size_t i = 1; i < COUNT; i++)
                    top = fabs(v[r][i]) > fabs(v[r][top]) ? i : top;
                mean[top] += v[r][top] / n;
                u[r][top] = v[r][top] = 0;
            }
        }
        ok(step_with_gradient(h, grad, step));
        for (size_t i = 0; i < COUNT; i++)
            REQUIRE(fabs(grad[i] - mean[i]) < 1e-5);
    }
    free(u);
    finish(h);
}

Test(compressed_gradients, dgc_matches_its_momentum_correction_masking_and_warm_up)
{
    simulate(format("algorithm.name=dgc algorithm.momentum=0.5 algorithm.warmup=%d "
                    "compression.density=0.002",
                    WARMUP),
             2, follow_the_formulas, NULL);
}

/* ---- Overflow ---- */

static void overflow_once(hearsay_session *h, void *unused)
{
    float *grad = start_model(h);
    ok(step_with_gradient(h, grad, 1));
    grad[4321] = hearsay_rank(h) == 0 ? INFINITY : 0;
    ok(hearsay_after_backward(h));
    REQUIRE(!isfinite(grad[4321]));
    ok(hearsay_after_update(h, 0.1));
    for (int step = 3; step <= STEPS; step++) {
        ok(step_with_gradient(h, grad, step));
        for (size_t i = 0; i < COUNT; i++)
            REQUIRE(isfinite(grad[i]));
    }
    finish(h);
}

Test(compressed_gradients, under_loss_scaling_an_overflow_shows_on_all_ranks_and_only_in_its_step)
{
    const char *cases[] = {ALLREDUCE "randomk", ALLREDUCE "topk compression.density=1", "dgc"};
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        for (int n = 1; n <= 3; n += 2)
            simulate(format("faults.loss_scaling=yes algorithm.name=%s", cases[i]), n,
                     overflow_once, NULL);
}

/* ---- Mistakes ---- */

static const char *refusal(char *setting)
{
    char *settings[] = {"algorithm.name=allreduce", "compression.method=sign", "run.output=out",
                        setting};
    hearsay_session *h;
    hearsay_status status = hearsay_open_with(&h, "/dev/null", 4, settings);
    status = status
                 ? status
                 : hearsay_add_tensor(h, &(hearsay_tensor){"fc.w", ranks[0].x, ranks[0].grad, 9});
    cr_expect_eq(status ? status : hearsay_start(h), HEARSAY_ERROR_CONFIG, "%s", setting);
    hearsay_close(h);
    return format("%s", hearsay_last_error());
}

Test(compressed_gradients, a_bad_tensor_pattern_is_named_in_the_error)
{
    char *cases[][2] = {
        {"compression.tensors=fc*", "such as *.bias: none"},
        {"compression.tensors=:none", "such as *.bias: none"},
        {"compression.tensors=fc*:", "no method or density"},
        {"compression.tensors=fc*: tpok", "'tpok' is not a method, or a density"},
        {"compression.tensors=fc*: topk 2", "'2' is not a method, or a density"},
        {"compression.tensors=fc*: 0.1", "0.1 is for a method that has none"},
        {"compression.tensors=f* : NONE, fc*: topk", "has 'fc*' as its first match"},
        {"run.dump=conv*", "run.dump is conv*, but no tensor that has a gradient matches"},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        expect_text(refusal(cases[i][0]), cases[i][1]);
}
