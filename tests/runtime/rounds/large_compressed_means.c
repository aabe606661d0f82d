/* Tests the compressed mean in jobs whose messages travel in several waves: its bits, its memory,
 * and what it leaves behind when it breaks. */
#include "tests/support/process.h"
#include "tests/support/resumable_model.h"
#include "tests/support/simulation.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>

SUITE(large_compressed_means, SLOW);

enum { COUNT = 2048, KEPT = 8 };

static const char *const BLOCKING = "algorithm.name=local_sgd algorithm.period=1";
static const char *const OVERLAPPED =
    "algorithm.name=local_sgd algorithm.period=2 algorithm.overlap=1";
static const char *const GRADIENTS = "algorithm.name=allreduce";

static const char *with_topk(const char *settings, double density)
{
    return format("%s compression.method=topk compression.density=%.17g", settings, density);
}

/* Each rank has KEPT entries among the first few, which top-k sends without loss. Their magnitudes
 * vary widely, so that another order of the sum gives other bits. */
static float entry(int rank, size_t i)
{
    if (i < (size_t)rank % 5 || i >= (size_t)rank % 5 + KEPT)
        return 0;
    return ldexpf(hs_random_signed((uint64_t)rank, i), (int)(hs_random(i, (uint64_t)rank) % 16));
}

static toy start_at_zero(hearsay_session *h, size_t count)
{
    toy t = {h, calloc(count, sizeof(float)), calloc(count, sizeof(float)), count};
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"x", t.x, t.grad, count}));
    ok(hearsay_start(h));
    return t;
}

static void fill(float *v, int rank)
{
    for (size_t i = 0; i < COUNT; i++)
        v[i] = entry(rank, i);
}

/* Every `stride`-th rank from `first` is in the sum. */
static float sum_in_rank_order(size_t i, int first, int stride, int ranks, float weight)
{
    float sum = 0;
    for (int rank = first; rank < ranks; rank += stride)
        sum += weight * entry(rank, i);
    return sum;
}

static void average_model(hearsay_session *h, void *is_overlapped)
{
    int ranks = hearsay_size(h);
    toy t = start_at_zero(h, COUNT);
    for (int step = 1; step <= (is_overlapped ? 3 : 1); step++) {
        ok(hearsay_after_backward(h));
        if (step == 1)
            fill(t.x, hearsay_rank(h));
        if (step == 3) /* The result is applied as x + (result − snapshot). */
            compute_for(h, 0.1);
        ok(hearsay_after_update(h, 1));
    }
    for (size_t i = 0; i < 2 * KEPT; i++) {
        float own = entry(hearsay_rank(h), i);
        float mean = sum_in_rank_order(i, 0, 1, ranks, 1 / (float)ranks);
        cr_assert_eq(t.x[i], is_overlapped ? own + (mean - own) : mean, "%d ranks", ranks);
    }
    ok(hearsay_finish(h));
    close_toy(&t);
}

/* The odd ranks finish at once, and send no message. */
static void average_gradients(hearsay_session *h, void *unused)
{
    int ranks = hearsay_size(h), present = (ranks + 1) / 2;
    toy t = start_at_zero(h, COUNT);
    if (hearsay_rank(h) % 2 == 0) {
        fill(t.grad, hearsay_rank(h));
        ok(hearsay_after_backward(h));
        for (size_t i = 0; i < 2 * KEPT; i++)
            cr_assert_eq(t.grad[i], sum_in_rank_order(i, 0, 2, ranks, 1) * (1 / (float)present),
                         "%d ranks", ranks);
        ok(hearsay_after_update(h, 1));
    }
    ok(hearsay_finish(h));
    close_toy(&t);
}

/* One wave; two even ones; and three sizes whose last row is not full. */
Test(large_compressed_means, the_sum_is_in_rank_order_however_many_waves_there_are)
{
    static const int sizes[] = {32, 34, 33, 65, 99};
    for (size_t i = 0; i < HS_COUNT(sizes); i++) {
        double density = (double)KEPT / COUNT;
        simulate(with_topk(BLOCKING, density), sizes[i], average_model, NULL);
        simulate(with_topk(OVERLAPPED, density), sizes[i], average_model, "overlapped");
        simulate(with_topk(GRADIENTS, density), sizes[i], average_gradients, NULL);
    }
}

typedef struct {
    mirror_mode mode;
    uint64_t hash;
} training;

static void train(hearsay_session *h, void *self)
{
    training *t = self;
    resumable r = start_resumable(h, t->mode);
    ok(finish_resumable(&r, 3));
    t->hash = close_resumable(&r);
}

Test(large_compressed_means, waves_give_the_same_bits_on_a_gpu)
{
    const char *settings[] = {BLOCKING, OVERLAPPED, GRADIENTS};
    for (size_t i = 0; i < HS_COUNT(settings); i++) {
        training on_host = {ON_HOST}, on_gpu = {ON_OWN_STREAM};
        simulate(with_topk(settings[i], 0.01), 33, train, &on_host);
        simulate(with_topk(settings[i], 0.01), 33, train, &on_gpu);
        cr_expect_eq(on_gpu.hash, on_host.hash, "%s", settings[i]);
    }
}

/* Both ranks of a replica hold its model, whose entries all lie in the first one's slice. */
static void average_replicas(hearsay_session *h, void *unused)
{
    int replicas = hearsay_size(h) / 2;
    toy t = start_at_zero(h, COUNT);
    ok(hearsay_after_backward(h));
    fill(t.x, hearsay_rank(h) / 2);
    ok(hearsay_after_update(h, 1));
    for (size_t i = 0; i < 2 * KEPT; i++)
        cr_assert_eq(t.x[i], sum_in_rank_order(i, 0, 1, replicas, 1 / (float)replicas));
    ok(hearsay_finish(h));
    close_toy(&t);
}

Test(large_compressed_means, waves_go_among_the_ranks_that_hold_the_same_slice)
{
    const char *settings = format("%s topology.replica_size=2", BLOCKING);
    simulate(with_topk(settings, 2.0 * KEPT / COUNT), 70, average_replicas, NULL);
}

Test(large_compressed_means, every_rank_is_in_a_row_or_can_listen_to_one)
{
    for (int ranks = 1; ranks <= HS_MAX_RANKS; ranks++) {
        int width = hs_waves_width(ranks);
        cr_assert(width <= HS_MAX_WAVE && ranks % width <= ranks / width, "%d ranks", ranks);
    }
}

/* ---- A mean that breaks ---- */

enum { BREAKING_RANKS = 65 };

/* The last rank's message is in the last wave, but its NaN must be found before the first wave
 * overwrites the model. */
static void send_a_nan(hearsay_session *h, void *unused)
{
    toy t = start_at_zero(h, COUNT);
    bool is_last = hearsay_rank(h) == BREAKING_RANKS - 1;
    ok(hearsay_after_backward(h));
    fill(t.x, hearsay_rank(h));
    t.x[100] = is_last ? NAN : 0;
    cr_assert_lt(hearsay_after_update(h, 1), 0);
    expect_text(hearsay_last_error(), "rank 64");
    expect_text(hearsay_last_error(), "'x'");
    for (size_t i = 0; i < 2 * KEPT; i++)
        cr_assert_eq(t.x[i], entry(hearsay_rank(h), i));
    close_toy(&t);
}

Test(large_compressed_means, a_nan_is_named_before_any_message_is_added)
{
    simulate(with_topk(BLOCKING, (double)KEPT / COUNT), BREAKING_RANKS, send_a_nan, NULL);
}

/* The last rank never begins the round. The first row does not need it for the first wave. */
static void break_after_a_wave(hearsay_session *h, void *have_begun)
{
    toy t = start_at_zero(h, COUNT);
    if (hearsay_rank(h) == BREAKING_RANKS - 1) {
        compute_for(h, 1);
        hs_engine_fail(h->engine, hs_fail(HEARSAY_ERROR_SYSTEM, "the test ends this rank"));
    } else {
        ok(hearsay_after_backward(h));
        fill(t.x, hearsay_rank(h));
        cr_assert_lt(hearsay_after_update(h, 1), 0);
        *(int *)have_begun += hs_message_sum_has_begun(&h->rounds.message_sum);
        for (size_t i = 0; i < 2 * KEPT; i++)
            cr_assert_eq(t.x[i], entry(hearsay_rank(h), i));
    }
    close_toy(&t);
}

Test(large_compressed_means, a_mean_that_breaks_leaves_no_part_of_a_sum_in_the_model)
{
    int have_begun = 0;
    simulate(with_topk(BLOCKING, (double)KEPT / COUNT), BREAKING_RANKS, break_after_a_wave,
             &have_begun);
    cr_expect_gt(have_begun, 0);
}

Test(large_compressed_means, seeded_faults_break_no_invariant)
{
    const char *settings[] = {BLOCKING, OVERLAPPED, GRADIENTS};
    hs_fault_totals totals = {0};
    for (uint64_t seed = 1; seed <= (SANITIZERS[0] ? 3 : 6); seed++) {
        hs_experiment e = experiment(with_topk(settings[seed % 3], 0.01), 35);
        cr_assert_eq(hs_simulator_try_faults(e, seed, false, &totals), HEARSAY_OK, "%s",
                     hearsay_last_error());
    }
    cr_expect_gt(totals.reduced, 0);
}

/* ---- Memory ---- */

typedef struct {
    int steps, weighed;
    double heap, buffers; /* of all ranks, once all have taken the steps */
} weighing;

static double heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd);
}

static void take_steps_and_weigh(hearsay_session *h, void *self)
{
    weighing *w = self;
    toy t = start_toy(h, COUNT);
    run_toy(&t, w->steps);
    w->buffers += (double)simulated_usage(h).buffer_bytes;
    if (++w->weighed == hearsay_size(h))
        w->heap = heap_bytes();
    while (w->weighed < hearsay_size(h))
        compute_for(h, 0.01);
    close_toy(&t);
}

static double bytes_for_each_rank(const char *settings, int steps, int ranks)
{
    weighing w = {steps};
    double before = heap_bytes();
    simulate_on((simulated_link){1e10, 1e-6, 1e-4}, settings, ranks, take_steps_and_weigh, &w);
    return (w.heap - before + w.buffers) / ranks;
}

static void expect_bounded_memory(const char *settings, int steps)
{
    skip_if_sanitized("the heap cannot be weighed");
    double few = bytes_for_each_rank(settings, steps, 64);
    double many = bytes_for_each_rank(settings, steps, 1024);
    cr_expect_leq(many, 2 * few, "%.0f bytes against %.0f", many, few);
    cr_log_info("%s: %.0f and %.0f bytes", settings, few, many);
}

Test(large_compressed_means, a_blocking_rounds_memory_at_most_doubles_from_64_to_1024_ranks)
{
    expect_bounded_memory(with_topk(BLOCKING, 0.05), 1);
}

Test(large_compressed_means, an_overlapped_rounds_memory_at_most_doubles_from_64_to_1024_ranks)
{
    expect_bounded_memory(with_topk(OVERLAPPED, 0.05), 3);
}

/* On 1024 ranks these messages are longer together than the gradients, which go densely instead. */
Test(large_compressed_means, the_gradients_memory_at_most_doubles_from_64_to_1024_ranks)
{
    expect_bounded_memory(with_topk(GRADIENTS, 0.01), 1);
}
