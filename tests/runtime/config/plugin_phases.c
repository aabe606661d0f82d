/* Tests the parts of the plug-in interface that no built-in rule covers: phases of a mean, edges on
 * a graph with cycles, the rank's place in the graph, and plans that misuse them. */
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

SUITE(plugin_phases, QUICK, .init = enter_scratch);

enum { COUNT = 70001, RANKS = 6 }; /* an odd number of entries, in several chunks */

static hearsay_plan wanted;
static void (*on_send)(const hearsay_round *), (*on_merge)(const hearsay_round *);

static void declare(hearsay_plan *plan)
{
    int ranks = plan->ranks;
    *plan = wanted;
    plan->ranks = ranks;
}

static void send(const hearsay_round *r)
{
    if (on_send)
        on_send(r);
}

static void merge(const hearsay_round *r)
{
    if (on_merge)
        on_merge(r);
}

static const hearsay_algorithm PROBE = {HEARSAY_PLUGIN_VERSION, "probe", .declare = declare,
                                        .send = send, .merge = merge};

/* Rank i has x = 1 + i before the round, and must have expected[i] after it. */
static void run_one_round(hearsay_session *h, void *expected)
{
    static float models[RANKS][COUNT];
    float *x = models[hearsay_rank(h)];
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"x", x, NULL, COUNT}));
    ok(hearsay_start(h));
    for (size_t i = 0; i < COUNT; i++)
        x[i] = (float)(1 + hearsay_rank(h));
    ok(hearsay_after_update(h, 1));
    for (size_t i = 0; i < COUNT; i++)
        REQUIRE(x[i] == ((const float *)expected)[hearsay_rank(h)]);
    hearsay_close(h);
}

static void weigh_by_rank(const hearsay_round *r)
{
    HEARSAY_MIX(r, {r->state[0], .b = (float)r->rank, .q = r->x});
}

static void add_state(const hearsay_round *r)
{
    HEARSAY_MIX(r, {r->x, 1, r->x, 1, r->state[0]});
}

Test(plugin_phases, each_phase_of_a_sum_begins_with_the_result_of_the_one_before)
{
    cr_assert_eq(hearsay_register_algorithm(&PROBE), HEARSAY_OK);
    const hearsay_phase phase = {0, weigh_by_rank, add_state};
    wanted =
        (hearsay_plan){.state = {{"s"}}, HEARSAY_EXCHANGE_SUM, HEARSAY_X, .then = {phase, phase}};
    float all = 21 * 16 * 16; /* the sum of x, and twice 1 + the sum of the ranks */
    simulate("algorithm.name=probe", RANKS, run_one_round, (float[]){all, all, all, all, all, all});
}

static void declare_two_sums(hearsay_plan *plan)
{
    plan->state[0] = (hearsay_state){"s"};
    plan->exchange = HEARSAY_EXCHANGE_SUM;
    plan->then[0].merge = add_state;
}

Test(plugin_phases, a_later_phase_sends_the_model_by_default)
{
    static const hearsay_algorithm two_sums = {HEARSAY_PLUGIN_VERSION, "two_sums",
                                               .declare = declare_two_sums};
    cr_assert_eq(hearsay_register_algorithm(&two_sums), HEARSAY_OK);
    simulate("algorithm.name=two_sums", 2, run_one_round, (float[]){6, 6});
}

static void address_each_neighbour(const hearsay_round *r)
{
    REQUIRE(r->edge_count == r->degree);
    for (int k = 0; k < r->degree; k++)
        HEARSAY_MIX(r, {r->edge(r, k), .b = (float)r->neighbours[k], .q = r->x});
}

static void weigh_each_edge(const hearsay_round *r)
{
    HEARSAY_MIX(r, {.out = r->x});
    for (int k = 0; k < r->degree; k++)
        HEARSAY_MIX(r, {r->x, 1, r->x, r->weights[k] * (float)r->neighbours[k], r->edge(r, k)});
}

/* On a torus of 2 by 3 a rank has three neighbours, each with the weight 1/4. */
Test(plugin_phases, an_edge_brings_what_that_neighbour_has_addressed_to_this_rank)
{
    cr_assert_eq(hearsay_register_algorithm(&PROBE), HEARSAY_OK);
    wanted = (hearsay_plan){
        .exchange = HEARSAY_EXCHANGE_EDGES, HEARSAY_X, .graph = HEARSAY_GRAPH_SYMMETRIC};
    on_send = address_each_neighbour;
    on_merge = weigh_each_edge;
    float expected[RANKS] = {0};
    for (int i = 0; i < RANKS; i++)
        for (int j = 0; j < RANKS; j++)
            if (i != j && (i / 3 == j / 3 || i % 3 == j % 3))
                expected[i] += (float)(j * i * (1 + j)) / 4;
    simulate("algorithm.name=probe topology.graph=torus", RANKS, run_one_round, expected);
}

static void ask_for_another_edge(const hearsay_round *r)
{
    HEARSAY_MIX(r, {.out = r->edge(r, r->edge_count)});
}

static void expect_misuse(hearsay_session *h, void *unused)
{
    float x = 0;
    ok(hearsay_add_tensor(h, &(hearsay_tensor){"x", &x, NULL, 1}));
    ok(hearsay_start(h));
    REQUIRE(hearsay_after_update(h, 1) == HEARSAY_ERROR_USAGE);
    REQUIRE(strstr(hearsay_last_error(), "an edge whose index is not below edge_count"));
    hearsay_close(h);
}

Test(plugin_phases, an_edge_that_does_not_exist_is_an_error)
{
    cr_assert_eq(hearsay_register_algorithm(&PROBE), HEARSAY_OK);
    wanted =
        (hearsay_plan){.exchange = HEARSAY_EXCHANGE_EDGES, HEARSAY_X, .graph = HEARSAY_GRAPH_TREE};
    on_send = ask_for_another_edge;
    simulate("algorithm.name=probe run.log=quiet", 2, expect_misuse, NULL);
}

Test(plugin_phases, settings_that_would_mislead_a_plan_are_refused)
{
    const struct {
        hearsay_plan plan;
        char *setting;
        const char *error;
    } cases[] = {
        {{.exchange = HEARSAY_EXCHANGE_EDGES, HEARSAY_X, .graph = HEARSAY_GRAPH_SYMMETRIC},
         "topology.graph=double_binary_tree",
         "needs one graph for all entries"},
        {{.exchange = HEARSAY_EXCHANGE_MEAN, HEARSAY_X, .after_backward = send},
         "algorithm.fragments=2",
         "has one sum of the rates"},
    };
    cr_assert_eq(hearsay_register_algorithm(&PROBE), HEARSAY_OK);
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        hearsay_session *h;
        wanted = cases[i].plan;
        char *words[] = {"algorithm.name=probe", "algorithm.period=2", cases[i].setting};
        cr_expect_eq(hearsay_open_with(&h, "/dev/null", 3, words), HEARSAY_ERROR_CONFIG);
        expect_text(hearsay_last_error(), cases[i].error);
    }
}

Test(plugin_phases, opening_refuses_a_plan_that_cannot_run)
{
    const hearsay_exchange MEAN = HEARSAY_EXCHANGE_MEAN, SWAP = HEARSAY_EXCHANGE_SWAP;
    enum { X = HEARSAY_X };
    const struct {
        hearsay_plan plan;
        const char *error;
    } cases[] = {
        {{.exchange = MEAN, X, .then = {{0, NULL, merge}}}, "state travels which it has not named"},
        {{.exchange = MEAN, X, .then = {{X, send}}}, "a phase with no `merge`"},
        {{.exchange = MEAN, X, .then = {{0}, {X, NULL, merge}}}, "or after a gap"},
        {{.exchange = SWAP, X, .then = {{X, NULL, merge}}}, "later phases, which follow only"},
        {{.exchange = SWAP, X, .after_backward = send}, "needs rounds that block"},
        {{.exchange = HEARSAY_EXCHANGE_EDGES, X}, "need a symmetric graph or a tree"},
        {{.exchange = MEAN, X, .graph = HEARSAY_GRAPH_TREE}, "a tree, which is only for edges"},
    };
    cr_assert_eq(hearsay_register_algorithm(&PROBE), HEARSAY_OK);
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        hearsay_session *h;
        wanted = cases[i].plan;
        cr_expect_lt(hearsay_open_with(&h, "/dev/null", 1, (char *[]){"algorithm.name=probe"}), 0);
        expect_text(hearsay_last_error(), cases[i].error);
    }
}
