/* Windows that grow to fill a long link: the meter alone, and sessions on the simulator's clock. */
#include "base/random.h"
#include "tests/gpu/mirrored_buffer.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"
#include "transport/link_meter.h"

#include <math.h>

SUITE(long_links, QUICK);

/* ---- The meter ---- */

/* Two ranks, of which the second has a clock that is ahead and runs fast. */
typedef struct {
    hs_link_meter meters[2];
    double now;
} link_ends;

static double clock_of(const link_ends *l, int rank)
{
    return rank == 0 ? l->now : 86400 + l->now * (1 + 5e-5);
}

static void carry_stamp(link_ends *l, int from, double seconds)
{
    hs_link_stamp stamp = hs_link_meter_stamp(&l->meters[from], clock_of(l, from));
    l->now += seconds;
    hs_link_meter_read(&l->meters[1 - from], stamp, clock_of(l, 1 - from));
}

/* One message in four finds no queue. */
static void converse(link_ends *l, double one_way, int messages)
{
    for (int i = 0; i < messages; i++)
        carry_stamp(l, i % 2, one_way + (i % 8 < 2 ? 0 : 0.3));
}

static double round_trip_of(const link_ends *l)
{
    return l->meters[0].least_delay + l->meters[0].peers_least_delay;
}

Test(long_links, the_round_trip_is_free_of_queues_and_of_the_clocks_offset_and_drift)
{
    link_ends l = {{hs_link_meter_make(), hs_link_meter_make()}};
    carry_stamp(&l, 1, 0.05);
    cr_expect_not(hs_link_meter_is_long(&l.meters[0]));
    converse(&l, 0.05, 100000);
    cr_expect_float_eq(round_trip_of(&l), 0.1, 1e-3);
    cr_expect(hs_link_meter_is_long(&l.meters[0]));
    converse(&l, 0.08, 10000);
    cr_expect_float_eq(round_trip_of(&l), 0.16, 1e-3);
    converse(&l, 1e-4, 10);
    cr_expect_not(hs_link_meter_is_long(&l.meters[0]));
}

Test(long_links, a_window_outlasts_a_pause_and_shrinks_with_the_links_rate)
{
    hs_link_meter meter = {0.05, 0, 0.05};
    hs_link_load load = {.pending = 1};
    for (int i = 0; i < 2000; i++)
        hs_link_meter_count(&meter, &load, 1000, 10 + i * 1e-3);
    cr_expect_float_eq((double)load.window, 1e6 * HS_WINDOW_TRIPS * 0.1, 2000);
    load.pending = 0;
    hs_link_meter_count(&meter, &load, 1000, 12);
    load.pending = 1;
    hs_link_meter_count(&meter, &load, 1000, 1000);
    cr_expect_geq(load.window, 499000);
    for (int i = 0; i < 500; i++)
        hs_link_meter_count(&meter, &load, 1000, 1000 + i * 1e-2);
    cr_expect_float_eq((double)load.window, 1e5 * HS_WINDOW_TRIPS * 0.1, 2000);
    for (int i = 1; i < 10; i++) /* Each message now takes many spans. */
        hs_link_meter_count(&meter, &load, 1000, 1005 + i * 10);
    cr_expect_eq(load.window, 1000);
}

Test(long_links, a_short_link_does_not_seem_long_after_a_silence)
{
    link_ends l = {{hs_link_meter_make(), hs_link_meter_make()}};
    converse(&l, 1e-5, 10);
    l.now += 600;
    carry_stamp(&l, 0, 1e-5);
    carry_stamp(&l, 1, 1e-5);
    cr_expect_not(hs_link_meter_is_long(&l.meters[0]));
}

/* ---- Sessions ---- */

enum { COUNT = 1000000 };

/* A round trip on it holds 25 messages, and it takes four seconds for the model. */
static const simulated_link LONG_LINK = {1e6, 0.05};

typedef struct {
    mirror_mode mode;
    double start_seconds, round_seconds; /* the second round's */
    uint64_t hash;
    size_t buffer_bytes;
} outcome;

static void take_two_rounds(hearsay_session *h, void *self)
{
    outcome *o = self;
    size_t bytes = COUNT * sizeof(float);
    mirror m = mirror_open(h, bytes, o->mode);
    float *x = mirror_place(&m, 0, bytes, o->mode != ON_HOST);
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"x", x, .count = COUNT}));
    MIRRORED(&m, hearsay_start(h));
    double started = virtual_time(), began = 0;
    for (uint64_t round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT; i++)
            ((float *)m.host)[i] += hs_random_signed(round * 10 + (uint64_t)hearsay_rank(h), i);
        began = virtual_time();
        ok(hearsay_after_backward(h));
        MIRRORED(&m, hearsay_after_update(h, 1));
    }
    outcome own = {o->mode, started, virtual_time() - began, 0, simulated_usage(h).buffer_bytes};
    MIRRORED(&m, hearsay_finish(h));
    own.hash = mirror_close(&m);
    if (hearsay_rank(h) == 0)
        *o = own;
    close_session(h);
}

static outcome run_on(simulated_link link, const char *settings, int ranks, mirror_mode mode)
{
    outcome o = {mode};
    simulate_on(link, format("algorithm.period=1 algorithm.name=%s", settings), ranks,
                take_two_rounds, &o);
    return o;
}

Test(long_links, a_round_fills_the_link_and_gives_the_bits_of_the_least_window)
{
    static const struct {
        const char *settings;
        int ranks;
        double models; /* that a rank sends in a round */
    } cases[] = {{"local_sgd", 2, 1},
                 {"local_sgd", 4, 1.5},
                 {"local_sgd run.sum_order=tree", 16, 1.875},
                 {"gossip", 2, 1},
                 {"diloco compression.method=bf16", 2, 0.5},
                 {"choco compression.density=0.5", 2, 0}};
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        const char *settings = cases[i].settings;
        outcome grown = run_on(LONG_LINK, settings, cases[i].ranks, ON_HOST);
        outcome least = run_on(LONG_LINK, format("%s transport.max_window_mb=0", settings),
                               cases[i].ranks, ON_HOST);
        double ideal = cases[i].models * COUNT * sizeof(float) / LONG_LINK.bandwidth;
        cr_expect_eq(grown.hash, least.hash, "%s", settings);
        cr_expect(ideal == 0 || ideal / grown.round_seconds > 0.85, "%s: %g s", settings,
                  grown.round_seconds);
        cr_expect_lt(grown.round_seconds, least.round_seconds * 0.7, "%s: %g s against %g",
                     settings, grown.round_seconds, least.round_seconds);
        /* The start broadcasts the model, on a link that has not been measured yet. */
        cr_expect_lt(grown.start_seconds, least.start_seconds * 0.8, "%s: %g s against %g",
                     settings, grown.start_seconds, least.start_seconds);
    }
}

Test(long_links, a_model_on_a_gpu_grows_its_window_and_keeps_its_bits)
{
    static const char *const rules[] = {"local_sgd", "gossip"};
    for (size_t i = 0; i < HS_COUNT(rules); i++) {
        outcome host = run_on(LONG_LINK, rules[i], 2, ON_HOST);
        outcome gpu = run_on(LONG_LINK, rules[i], 2, ON_OWN_STREAM);
        cr_expect_eq(gpu.hash, host.hash, "%s", rules[i]);
        cr_expect_gt(gpu.buffer_bytes, host.buffer_bytes, "%s", rules[i]);
    }
}

Test(long_links, buffers_grow_only_on_a_long_link_and_within_the_cap)
{
    simulated_link wide = {1e9, 0.025};
    size_t least = run_on(wide, "gossip transport.max_window_mb=0", 2, ON_HOST).buffer_bytes;
    cr_expect_eq(run_on((simulated_link){1e9, 1e-4}, "gossip", 2, ON_HOST).buffer_bytes, least);
    size_t capped = run_on(wide, "gossip transport.max_window_mb=1", 2, ON_HOST).buffer_bytes;
    cr_expect(least + 900000 < capped && capped < least + 1100000, "%zu", capped - least);
    cr_expect_gt(run_on(wide, "gossip", 2, ON_HOST).buffer_bytes, least + 1500000);
}
