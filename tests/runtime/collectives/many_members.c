/* Tests how the members of named collectives match and order them, in the simulator: in groups that
 * need a tree, in groups that overlap, and by the messages and the hops that this takes. */
#include "base/random.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"
#include "tests/support/simulation.h"

#include <hearsay/collectives.h>

SUITE(many_members, QUICK, .init = enter_scratch);

#define PLAIN "algorithm.name=none"

/* ---- Overlapping groups, begun in any order ---- */

enum { MOST_RANKS = 90, CASES = 24, LONG = 1500 };

typedef struct {
    int ranks[MOST_RANKS], count;
    int own; /* -1 if this rank is no member */
    hearsay_operation operation;
    size_t length, counts[MOST_RANKS];
    int32_t data[LONG];
    hearsay_result result;
    hearsay_request *request;
} trial;

/* Four trials in a row have one group, so that their all-reduces can be fused. */
static void draw_trial(trial *t, uint64_t seed, int index, int rank, int size)
{
    static const hearsay_operation operations[] = {HEARSAY_ALLREDUCE, HEARSAY_ALLREDUCE,
                                                   HEARSAY_ALLREDUCE, HEARSAY_BARRIER,
                                                   HEARSAY_ALLGATHER, HEARSAY_ALLTOALL};
    uint64_t group = hs_random(seed, (uint64_t)index / 4), own = hs_random(~seed, (uint64_t)index);
    *t = (trial){.own = -1, operations[own % HS_COUNT(operations)], own >> 8 & 1 ? LONG : 3};
    for (int other = 0; other < size; other++) {
        if (hs_random(group, (uint64_t)other) % (uint64_t[]){1, 2, 3, 12}[group % 4] > 0)
            continue;
        t->own = other == rank ? t->count : t->own;
        t->ranks[t->count++] = other;
    }
    if (t->operation == HEARSAY_ALLGATHER)
        t->length = (size_t)rank % 3;
    if (t->operation == HEARSAY_ALLTOALL)
        t->length = 0;
    for (int i = 0; t->operation == HEARSAY_ALLTOALL && i < t->count; i++)
        t->length += t->counts[i] = (size_t)(rank + 2 * t->ranks[i]) % 7 == 0;
    for (size_t i = 0; i < t->length; i++)
        t->data[i] = rank * CASES + index;
}

static void check_trial(const trial *t, int index, int rank)
{
    const int32_t *arrived = t->result.data;
    int32_t sum = 0;
    size_t at = 0;
    for (const int *from = t->ranks; from < t->ranks + t->count; from++) {
        sum += *from * CASES + index;
        int count = t->operation == HEARSAY_ALLGATHER  ? *from % 3
                    : t->operation == HEARSAY_ALLTOALL ? (*from + 2 * rank) % 7 == 0
                                                       : 0;
        for (; count > 0; count--)
            REQUIRE(at < t->result.count && arrived[at++] == *from * CASES + index);
    }
    REQUIRE(at == t->result.count);
    for (size_t i = 0; t->operation == HEARSAY_ALLREDUCE && i < t->length; i++)
        REQUIRE(t->data[i] == sum);
}

static void barrier(hearsay_session *h)
{
    ok(hearsay_begin(h, &(hearsay_collective){HEARSAY_BARRIER, "all"}, NULL));
}

/* Under an odd seed, each rank has an order of its own. */
static void begin_in_any_order(hearsay_session *h, void *self)
{
    uint64_t seed = *(uint64_t *)self;
    int rank = hearsay_rank(h);
    uint64_t order = hs_random(seed, seed % 2 ? (uint64_t)rank : 0);
    trial *trials = calloc(CASES, sizeof *trials);
    REQUIRE(trials);
    for (uint64_t i = 0; i < CASES; i++) {
        int index = (int)((order + (order >> 8 & 1 ? i : 7 * i)) % CASES);
        trial *t = &trials[index];
        draw_trial(t, seed, index, rank, hearsay_size(h));
        hearsay_collective c = {t->operation,  (char[]){(char)('a' + index), 0},
                                t->data,       t->length,
                                HEARSAY_INT32, .result = &t->result,
                                t->ranks,      t->count,
                                t->counts};
        if (t->own >= 0)
            ok(hearsay_begin(h, &c, &t->request));
        if (hs_random(seed + i, (uint64_t)rank) % 8 == 0)
            compute_for(h, 2e-5);
    }
    for (int i = 0; i < CASES; i++) {
        ok(hearsay_wait(h, &trials[i].request));
        if (trials[i].own >= 0)
            check_trial(&trials[i], i, rank);
        hearsay_free_result(h, &trials[i].result);
    }
    free(trials);
    barrier(h);
    hearsay_close(h);
}

Test(many_members, overlapping_groups_agree_on_an_order)
{
    const int sizes[] = {3, 5, 8, 9, 20};
    for (uint64_t seed = 0; seed < 42; seed++)
        simulate(PLAIN, seed < 40 ? sizes[seed % HS_COUNT(sizes)] : MOST_RANKS, begin_in_any_order,
                 &seed);
}

/* ---- Faults far down the tree ---- */

enum { ODD_RANK = 86 };

static void disagree_on_a_count(hearsay_session *h, void *self)
{
    float x[2];
    hearsay_collective c = {HEARSAY_ALLREDUCE, "x", x, hearsay_rank(h) == ODD_RANK ? 2 : 1};
    REQUIRE(hearsay_begin(h, &c, NULL) == HEARSAY_ERROR_MISMATCH);
    REQUIRE(strstr(hearsay_last_error(), "rank 86 has the count 2"));
    hearsay_close(h);
}

Test(many_members, a_mismatch_is_named_on_every_rank)
{
    simulate(PLAIN, MOST_RANKS, disagree_on_a_count, NULL);
}

/* Only rank 5 waits, so its query must go up, across and down to find the missing rank. */
static void leave_one_out(hearsay_session *h, void *missing)
{
    hearsay_request *request = NULL;
    if (hearsay_rank(h) != *(int *)missing)
        ok(hearsay_begin(h, &(hearsay_collective){HEARSAY_BARRIER, "x"}, &request));
    if (hearsay_rank(h) == 5) {
        REQUIRE(hearsay_wait(h, &request) == HEARSAY_ERROR_PEER);
        REQUIRE(strstr(hearsay_last_error(),
                       format("rank %d on a simulated host did not join", *(int *)missing)));
    } else {
        compute_for(h, 4);
    }
    hearsay_close(h);
}

Test(many_members, a_missing_member_is_named)
{
    for (int *missing = (int[]){0, 78, ODD_RANK, 89, -1}; *missing >= 0; missing++)
        simulate(PLAIN " faults.stall_timeout=2", MOST_RANKS, leave_one_out, missing);
}

/* ---- Hops and messages ---- */

static const simulated_link FAR = {1e10, 1e-4};

static void send_between_two(hearsay_session *h, void *self)
{
    enum { TURNS = 20 };
    static float x[2][LONG];
    int rank = hearsay_rank(h);
    hearsay_result result = {0};
    barrier(h);
    compute_for(h, 1e-3);
    uint64_t messages = simulated_usage(h).messages;
    double began = virtual_time();
    for (int i = 0; rank >= 2 && i < TURNS; i++) {
        hearsay_collective c = {rank == 2 ? HEARSAY_SEND : HEARSAY_RECEIVE,
                                "x",
                                x[rank - 2],
                                *(size_t *)self,
                                .root = 5 - rank,
                                .result = &result};
        ok(hearsay_begin(h, &c, NULL));
    }
    bool is_eager = *(size_t *)self < LONG;
    REQUIRE(virtual_time() - began < TURNS * FAR.latency * (is_eager ? 1.2 : 4.2));
    compute_for(h, 0.02);
    REQUIRE(rank >= 2 || simulated_usage(h).messages == messages);
    barrier(h);
    hearsay_close(h);
}

Test(many_members, a_send_involves_only_its_two_ranks_and_a_short_one_takes_one_hop)
{
    simulate_on(FAR, PLAIN, 4, send_between_two, &(size_t){250});
    simulate_on(FAR, PLAIN, 4, send_between_two, &(size_t){LONG});
}

static void count_messages(hearsay_session *h, void *most)
{
    enum { TURNS = 3 };
    float x[256] = {0};
    barrier(h);
    uint64_t before = simulated_usage(h).messages;
    for (int i = 0; i < TURNS; i++)
        ok(hearsay_begin(h, &(hearsay_collective){HEARSAY_ALLREDUCE, "x", x, HS_COUNT(x)}, NULL));
    *(size_t *)most = hs_max(*(size_t *)most, (simulated_usage(h).messages - before) / TURNS);
    barrier(h);
    hearsay_close(h);
}

Test(many_members, the_busiest_rank_of_1024_does_at_most_twice_the_work_of_one_of_64)
{
    size_t most[2] = {0};
    simulate(PLAIN " run.sum_order=tree", 64, count_messages, &most[0]);
    simulate(PLAIN " run.sum_order=tree", 1024, count_messages, &most[1]);
    cr_log_info("messages for an all-reduce: %zu on 64 ranks, and %zu on 1024", most[0], most[1]);
    cr_expect(most[0] > 0 && most[1] <= 2 * most[0], "%zu and %zu", most[0], most[1]);
}

/* Rank 1 begins its side late, and holds meanwhile what rank 0 has sent. */
static void run_far_ahead(hearsay_session *h, void *self)
{
    enum { MANY = 2000, COUNT = 100 };
    float(*x)[COUNT] = calloc(MANY, sizeof *x);
    hearsay_request *requests[MANY];
    REQUIRE(x);
    if (hearsay_rank(h) == 1)
        compute_for(h, 0.2);
    for (int i = 0; i < MANY; i++) {
        x[i][COUNT - 1] = (float)i;
        ok(hearsay_begin(h, &(hearsay_collective){HEARSAY_ALLREDUCE, "x", x[i], COUNT},
                         &requests[i]));
    }
    if (hearsay_rank(h) == 0) {
        compute_for(h, 0.1);
        REQUIRE(simulated_usage(h).bytes < MANY * sizeof *x / 3.0);
    }
    for (int i = 0; i < MANY; i++) {
        ok(hearsay_wait(h, &requests[i]));
        REQUIRE(x[i][COUNT - 1] == (float)(2 * i));
    }
    REQUIRE(simulated_usage(h).messages < MANY / 2); /* The rest were fused. */
    free(x);
    barrier(h);
    hearsay_close(h);
}

Test(many_members, eager_data_takes_bounded_room)
{
    simulate_on(FAR, PLAIN, 2, run_far_ahead, NULL);
}
