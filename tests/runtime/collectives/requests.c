/* Tests the requests and results of the public collectives with real ranks: bad arguments, calls
 * that disagree between ranks, progress in the background, and closing with requests outstanding.
 */
#include "tests/emulator/emulator.h"
#include "tests/support/process.h"
#include "tests/support/rank.h"

#include <hearsay/collectives.h>
#include <math.h>
#include <stdlib.h>

SUITE(requests, SLOW | THREADED, .init = enter_scratch);

static hearsay_session *open_plain(void)
{
    return open_session("algorithm.name=none run.log=quiet");
}

static void require_a_working_job(hearsay_session *h, const char *name)
{
    int32_t one = 1;
    ok(hearsay_begin(h, &(hearsay_collective){HEARSAY_ALLREDUCE, name, &one, 1, HEARSAY_INT32},
                     NULL));
    REQUIRE(one == hearsay_size(h));
}

/* ---- Bad arguments ---- */

static void require_refusal(hearsay_session *h, const hearsay_collective *c, size_t number)
{
    hearsay_request *request = (hearsay_request *)&request;
    if (hearsay_begin(h, c, &request) != HEARSAY_ERROR_USAGE || request ||
        hearsay_begin(h, c, NULL) != HEARSAY_ERROR_USAGE)
        rank_fails("case %zu was not refused", number);
}

static void try_bad_arguments(hearsay_session *h)
{
    double x[4] = {1, 2, 3, 4}, weights[] = {0.5, 0.25, 0.25};
    int64_t indices[] = {3, -1};
    char name[257] = "";
    memset(name, 'n', 256);
    hearsay_result r = {0};
    const hearsay_collective cases[] = {
        {HEARSAY_SPARSE_ALLREDUCE + 1, "x", x, 1, .result = &r},
        {(hearsay_operation)-1, "x", x, 1},
        {HEARSAY_ALLREDUCE, NULL, x, 1},
        {HEARSAY_ALLREDUCE, "", x, 1},
        {HEARSAY_ALLREDUCE, name, x, 1},
        {HEARSAY_ALLREDUCE, "x", NULL, 1},
        {HEARSAY_ALLREDUCE, "x", (char *)x + 2, 1},
        {HEARSAY_ALLREDUCE, "x", (char *)x + 4, 1, HEARSAY_INT64},
        {HEARSAY_ALLREDUCE, "x", x, SIZE_MAX / 2},
        {HEARSAY_ALLREDUCE, "x", x, 1, HEARSAY_INT64 + 1},
        {HEARSAY_ALLREDUCE, "x", x, 1, .reduction = HEARSAY_MAX + 1},
        {HEARSAY_ALLREDUCE, "x", x, 1, HEARSAY_INT32, HEARSAY_MEAN},
        {HEARSAY_ALLREDUCE, "x", x, 1, HEARSAY_BYTES, HEARSAY_MEAN},
        {HEARSAY_ALLREDUCE, "x", x, 1, .reserved[3] = 1},
        {HEARSAY_ALLREDUCE, "x", x, 1, .ranks = (int[]){0, 2}, .rank_count = 2},
        {HEARSAY_ALLREDUCE, "x", x, 1, .ranks = (int[]){1, 0}, .rank_count = 2},
        {HEARSAY_ALLREDUCE, "x", x, 1, .ranks = (int[]){1, 1}, .rank_count = 2},
        {HEARSAY_ALLREDUCE, "x", x, 1, .ranks = (int[]){1, 3}, .rank_count = 2},
        {HEARSAY_ALLREDUCE, "x", x, 1, .ranks = (int[]){-1, 1}, .rank_count = 2},
        {HEARSAY_ALLREDUCE, "x", x, 1, .ranks = (int[]){1}, .rank_count = 0},
        {HEARSAY_ALLREDUCE, "x", x, 1, .ranks = (int[]){1}, .rank_count = -1},
        {HEARSAY_BROADCAST, "x", x, 1, .root = 3},
        {HEARSAY_REDUCE, "x", x, 1, .root = -1},
        {HEARSAY_REDUCE, "x", x, 1, .root = 0, .ranks = (int[]){1, 2}, .rank_count = 2},
        {HEARSAY_NEIGHBOUR_MEAN, "x", x, 1},
        {HEARSAY_NEIGHBOUR_MEAN, "x", x, 1, HEARSAY_INT32, .weights = weights},
        {HEARSAY_REDUCE_SCATTER, "x", x, 3},
        {HEARSAY_ALLGATHER, "x", x, 1},
        {HEARSAY_GATHER, "x", x, 1, .root = 1},
        {HEARSAY_SCATTER, "x", x, 3, .root = 1, .result = &r, .counts = (size_t[]){2, 2, 2}},
        {HEARSAY_ALLTOALL, "x", x, 3, .result = &r, .counts = (size_t[]){2, 2, 0}},
        {HEARSAY_ALLTOALL, "x", x, 3, .result = &r, .counts = (size_t[]){SIZE_MAX, 2, 2}},
        {HEARSAY_SEND, "x", x, 1, .root = 1},
        {HEARSAY_SEND, "x", x, 1, .root = 3},
        {HEARSAY_RECEIVE, "x", .root = 1, .result = &r},
        {HEARSAY_RECEIVE, "x", .root = 0},
        {HEARSAY_SPARSE_ALLREDUCE, "x", x, 1, .result = &r},
        {HEARSAY_SPARSE_ALLREDUCE, "x", x, 2, .result = &r, .indices = indices},
        {HEARSAY_SPARSE_ALLREDUCE, "x", x, 1, .reduction = HEARSAY_MAX, .result = &r,
         .indices = indices},
        {HEARSAY_SPARSE_ALLREDUCE, "x", x, 1, .result = &r, .indices = indices, .row = SIZE_MAX},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        require_refusal(h, &cases[i], i);
    require_refusal(h, NULL, HS_COUNT(cases));
    require_refusal(NULL, &(hearsay_collective){HEARSAY_BARRIER, "x"}, HS_COUNT(cases) + 1);
    REQUIRE(x[0] == 1 && x[3] == 4 && !r.data && !r.allocation && r.count == 0);
}

RANK_PROGRAM(misuse_collectives)
{
    hearsay_session *h = open_plain();
    if (own_rank() == 1)
        try_bad_arguments(h);
    hearsay_request *none = NULL;
    REQUIRE(hearsay_wait(h, &none) == HEARSAY_OK && hearsay_poll(h, &none) == HEARSAY_OK);
    REQUIRE(hearsay_wait(h, NULL) == HEARSAY_ERROR_USAGE);
    REQUIRE(hearsay_poll(h, NULL) == HEARSAY_ERROR_USAGE);
    require_a_working_job(h, "x");
    char longest[256] = "";
    require_a_working_job(h, memset(longest, 'n', 255));
    close_session(h);
}

Test(requests, a_bad_argument_is_refused_and_changes_nothing)
{
    run_job((job){"misuse_collectives", 3});
}

/* Each rank puts different junk in the fields that the operation does not use. */
RANK_PROGRAM(fill_unused_fields)
{
    hearsay_session *h = open_plain();
    int rank = own_rank();
    float x = (float)rank + 1;
    hearsay_reduction reduction = rank ? HEARSAY_MAX : HEARSAY_SUM;
    hearsay_collective cases[] = {
        {HEARSAY_BARRIER, "x", NULL, 5 + (size_t)rank, (hearsay_type)rank, reduction, 7 * rank},
        {HEARSAY_ALLREDUCE, "x", &x, 1, .root = 7 * rank, .row = 3 * (size_t)rank},
        {HEARSAY_BROADCAST, "x", &x, 1, .reduction = reduction, .row = 3 * (size_t)rank},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++)
        ok(hearsay_begin(h, &cases[i], NULL));
    REQUIRE(x == 3);
    close_session(h);
}

Test(requests, fields_that_an_operation_does_not_use_are_ignored)
{
    run_job((job){"fill_unused_fields", 2});
}

/* Rank 1's result buffer is one element too small. */
static void overflow(hearsay_session *h, hearsay_operation operation, size_t each, bool polls)
{
    size_t count = operation == HEARSAY_ALLGATHER ? 3 * each : each,
           room = count - (own_rank() == 1);
    float *x = calloc(3 * each, sizeof *x), *y = calloc(count, sizeof *y);
    int64_t *indices = calloc(each, sizeof *indices);
    REQUIRE(x && y && indices);
    for (size_t i = 0; i < each; i++)
        x[i] = x[each + i] = x[2 * each + i] = 1, indices[i] = (int64_t)i;
    bool is_cut = operation == HEARSAY_SCATTER || operation == HEARSAY_REDUCE_SCATTER;
    hearsay_result r = {y, room * sizeof *y};
    hearsay_collective c = {operation,         "x", x, is_cut ? 3 * each : each, .result = &r,
                            .indices = indices};
    hearsay_request *request;
    ok(hearsay_begin(h, &c, &request));
    hearsay_status status = HEARSAY_OK;
    while (request)
        status = polls ? hearsay_poll(h, &request) : hearsay_wait(h, &request);
    REQUIRE(status == (room < count ? HEARSAY_ERROR_USAGE : HEARSAY_OK));
    REQUIRE(r.count == count && r.data == y && (y[count - 1] == 0) == (room < count));
    require_a_working_job(h, "x");
    hearsay_free_result(h, &r);
    free(x);
    free(y);
    free(indices);
}

RANK_PROGRAM(give_too_little_room)
{
    hearsay_session *h = open_plain();
    const hearsay_operation operations[] = {HEARSAY_ALLGATHER, HEARSAY_SCATTER,
                                            HEARSAY_REDUCE_SCATTER, HEARSAY_SPARSE_ALLREDUCE};
    for (size_t i = 0; i < HS_COUNT(operations); i++) {
        overflow(h, operations[i], 5, i % 2);
        overflow(h, operations[i], 100000, !(i % 2));
    }
    close_session(h);
}

Test(requests, a_result_that_is_too_small_fails_on_its_rank_alone_and_gives_the_count)
{
    for (size_t i = 0; i < 2; i++)
        run_job((job){"give_too_little_room", 3, format("transport.provider=%s", PROVIDERS[i])});
}

RANK_PROGRAM(gather_in_place)
{
    enum { EACH = 50000 };
    static int32_t x[3][EACH];
    hearsay_session *h = open_plain();
    hearsay_result r = {x, sizeof x};
    for (int i = 0; i < EACH; i++)
        x[own_rank()][i] = own_rank() * EACH + i;
    hearsay_collective c = {HEARSAY_ALLGATHER, "x",         x[own_rank()], EACH,
                            HEARSAY_INT32,     .result = &r};
    ok(hearsay_begin(h, &c, NULL));
    for (int i = 0; i < 3 * EACH; i++)
        REQUIRE(x[i / EACH][i % EACH] == i);
    c.data = x[0];
    REQUIRE(hearsay_begin(h, &c, NULL) == (own_rank() ? HEARSAY_ERROR_USAGE : HEARSAY_OK));
    REQUIRE(own_rank() == 0 || strstr(hearsay_last_error(), "overlaps its data"));
    REQUIRE(x[2][7] == (own_rank() ? 2 * EACH + 7 : 7));
    close_session(h);
}

Test(requests, allgather_data_may_overlap_the_result_only_at_its_own_offset)
{
    for (size_t i = 0; i < 2; i++)
        run_job((job){"gather_in_place", 3, format("transport.provider=%s", PROVIDERS[i])});
}

RANK_PROGRAM(use_a_result_twice)
{
    hearsay_session *h = open_session("algorithm.name=none");
    hearsay_result r = {0};
    hearsay_collective c = {HEARSAY_ALLGATHER, "x", &(float){1}, 1, .result = &r};
    hearsay_request *first;
    ok(hearsay_begin(h, &c, &first));
    for (int i = 0; i < 2; i++)
        REQUIRE(hearsay_begin(h, &c, NULL) == HEARSAY_ERROR_USAGE &&
                strstr(hearsay_last_error(), "that of one which has yet to end"));
    ok(hearsay_wait(h, &first));
    ok(hearsay_begin(h, &c, NULL));
    REQUIRE(r.count == 2);
    close_session(h);
}

Test(requests, a_result_serves_one_request_at_a_time)
{
    run_job((job){"use_a_result_twice", 2});
}

/* ---- Mismatches ---- */

static const int PAIR[] = {1, 2};

/* `odd` is what rank 2 begins, and `usual` what the other members begin. */
static const struct {
    hearsay_collective odd, usual;
    const char *words[2];
} MISMATCHES[] = {
    {{HEARSAY_ALLGATHER, .count = 5},
     {HEARSAY_ALLREDUCE, .count = 5},
     {"all-gather", "all-reduce"}},
    {{.count = 5, .type = HEARSAY_INT32}, {.count = 5}, {"int32", "float32"}},
    {{.count = 5, .reduction = HEARSAY_MEAN}, {.count = 5}, {"mean", "sum"}},
    {{.count = 77777}, {.count = 123}, {"77777", "123"}},
    {{HEARSAY_BROADCAST, .count = 321}, {HEARSAY_BROADCAST, .count = 123}, {"321", "123"}},
    {{HEARSAY_REDUCE_SCATTER, .count = 321},
     {HEARSAY_REDUCE_SCATTER, .count = 123},
     {"321", "123"}},
    {{HEARSAY_GATHER, .count = 5, .root = 2},
     {HEARSAY_GATHER, .count = 5, .root = 1},
     {"root 2", "root 1"}},
    {{HEARSAY_SPARSE_ALLREDUCE, .count = 1, .row = 321},
     {HEARSAY_SPARSE_ALLREDUCE, .count = 1, .row = 123},
     {"321", "123"}},
    {{.count = 321, .ranks = PAIR, .rank_count = 2},
     {.count = 123, .ranks = PAIR, .rank_count = 2},
     {"321", "123"}},
    {{HEARSAY_SEND, .count = 5, .type = HEARSAY_INT64, .root = 1},
     {HEARSAY_RECEIVE, .root = 2},
     {"int64", "float32"}},
};

/* Where rank 0 is no member, it waits for the others at a barrier. */
RANK_PROGRAM(disagree_on_a_collective)
{
    static float x[77777];
    for (size_t i = 0; i < HS_COUNT(MISMATCHES); i++) {
        hearsay_session *h = open_plain();
        hearsay_result r = {0};
        hearsay_collective c = own_rank() == 2 ? MISMATCHES[i].odd : MISMATCHES[i].usual;
        const hearsay_collective barrier = {HEARSAY_BARRIER, "after"};
        c.name = "odd one", c.data = x, c.result = &r, c.indices = (int64_t[]){0};
        bool is_member = own_rank() > 0 || !(c.ranks || c.operation == HEARSAY_RECEIVE);
        REQUIRE(hearsay_begin(h, is_member ? &c : &barrier, NULL) == HEARSAY_ERROR_MISMATCH);
        printf("case %zu: %s\n", i, hearsay_last_error());
        REQUIRE(hearsay_begin(h, &barrier, NULL) == HEARSAY_ERROR_MISMATCH);
        REQUIRE(hearsay_average(h, NULL, 0) == HEARSAY_ERROR_MISMATCH);
        close_session(h);
    }
}

Test(requests, a_mismatch_ends_the_job_and_names_both_sides_on_every_rank)
{
    job j = run_job((job){"disagree_on_a_collective", 3});
    for (int rank = 0; rank < j.size; rank++) {
        for (size_t i = 0; i < HS_COUNT(MISMATCHES); i++) {
            const char *line = strstr(j.ranks[rank].output, format("case %zu: ", i));
            cr_assert_not_null(line);
            line = format("%.*s", (int)strcspn(line, "\n"), line);
            expect_text(line, "'odd one'");
            expect_text(line, "rank 2");
            cr_expect(strstr(line, "rank 0") || strstr(line, "rank 1"), "%s", line);
            expect_text(line, MISMATCHES[i].words[0]);
            expect_text(line, MISMATCHES[i].words[1]);
        }
    }
}

/* ---- Requests ---- */

/* Rank 1 posts only after rank 0 has polled, and rank 0 makes no call while rank 1 waits. */
RANK_PROGRAM(post_late)
{
    enum { COUNT = 500000 };
    float *x = calloc(COUNT, sizeof *x);
    REQUIRE(x);
    hearsay_session *h = open_plain();
    hearsay_result r = {0};
    x[COUNT - 1] = 1;
    const hearsay_collective cases[] = {
        {HEARSAY_ALLREDUCE, "x", x, COUNT},
        {HEARSAY_BARRIER, "x"},
        {own_rank() ? HEARSAY_RECEIVE : HEARSAY_SEND, "x", x, 1, .root = !own_rank(), .result = &r},
    };
    for (size_t i = 0; i < HS_COUNT(cases); i++) {
        hearsay_request *request;
        if (own_rank() == 1)
            wait_for(format("polled.%zu", i));
        ok(hearsay_begin(h, &cases[i], &request));
        if (own_rank() == 0) {
            for (int polls = 0; polls < 20; polls++, hs_sleep(0.001))
                REQUIRE(hearsay_poll(h, &request) == HEARSAY_OK && request);
            announce(format("polled.%zu", i));
            wait_for(format("ended.%zu", i));
        }
        ok(hearsay_wait(h, &request));
        REQUIRE(!request);
        announce(format("ended.%zu", i));
    }
    REQUIRE(x[COUNT - 1] == 2);
    free(x);
    close_session(h);
}

Test(requests, a_request_stays_pending_until_all_post_and_completes_in_the_background)
{
    for (size_t i = 0; i < 2; i++) {
        shell("rm -f polled.* ended.*");
        run_job((job){"post_late", 2, format("transport.provider=%s", PROVIDERS[i])});
    }
}

RANK_PROGRAM(use_a_result_again)
{
    static int32_t x[50000] = {7};
    hearsay_session *h = open_plain();
    hearsay_result r = {0};
    const size_t counts[] = {100, 10, 0, 100, 50000};
    void *first = NULL;
    for (size_t i = 0; i < HS_COUNT(counts); i++) {
        hearsay_collective c = {HEARSAY_ALLGATHER, "x", x, counts[i], HEARSAY_INT32, .result = &r};
        ok(hearsay_begin(h, &c, NULL));
        first = first ? first : r.data;
        REQUIRE(r.count == 2 * counts[i] && r.room >= r.count * sizeof *x);
        REQUIRE(counts[i] > 100 || r.data == first);
        REQUIRE(r.count == 0 || ((int32_t *)r.data)[counts[i]] == 7);
    }
    hearsay_free_result(h, &r);
    REQUIRE(!r.data && !r.room && !r.count && !r.indices && !r.allocation);
    hearsay_free_result(h, &r);
    close_session(h);
}

Test(requests, an_allocated_result_is_kept_grown_and_freed)
{
    run_job((job){"use_a_result_again", 2});
}

/* At the close, some collectives are complete, some are in flight and some will never be matched.
 * Their memory is unmapped at once, so a late write faults. Under ASan a leak fails the rank. */
static void abandon(bool on_gpu, int turn)
{
    enum { KINDS = 6, BYTES = 2 << 20 };
    char *all = NULL;
    if (on_gpu)
        REQUIRE(cudaMalloc((void **)&all, (size_t)KINDS * BYTES) == cudaSuccess);
    else
        all = hs_map_pages((size_t)KINDS * BYTES, "data");
    uint64_t objects = emulator_count().objects;
    hearsay_session *h = open_plain();
    hearsay_result *results = calloc(KINDS, sizeof *results);
    REQUIRE(all && results);
    const hearsay_collective cases[KINDS] = {
        {HEARSAY_ALLGATHER, "ended", .count = 100},
        {HEARSAY_ALLGATHER, format("only on %d", own_rank()), .count = 100},
        {HEARSAY_SEND, "unheard", .count = 100, .root = (own_rank() + 1) % 3},
        {HEARSAY_ALLREDUCE, "long", .count = BYTES / 4},
        {HEARSAY_ALLTOALL, "long", .count = BYTES / 4},
        {HEARSAY_ALLREDUCE, "short", .count = 100},
    };
    for (size_t i = 0; i < KINDS; i++) {
        hearsay_collective c = cases[i];
        hearsay_request *request;
        c.data = all + i * BYTES, c.result = &results[i];
        hearsay_status status = hearsay_begin(h, &c, &request);
        REQUIRE(status == HEARSAY_OK || status == HEARSAY_ERROR_PEER);
        if (i == 0)
            require_a_working_job(h, "all are here");
    }
    hs_sleep(0.001 * turn * (own_rank() + turn));
    close_session(h);
    REQUIRE(emulator_count().objects == objects);
    free(results);
    if (on_gpu)
        REQUIRE(cudaFree(all) == cudaSuccess);
    else
        hs_unmap_pages(all, (size_t)KINDS * BYTES);
}

RANK_PROGRAM(close_with_requests)
{
    for (int turn = 0; turn < 4; turn++)
        abandon(turn % 2, turn);
}

Test(requests, closing_with_outstanding_requests_is_safe_and_frees_them)
{
    for (size_t i = 0; i < 2; i++)
        run_job((job){"close_with_requests", 3, format("transport.provider=%s", PROVIDERS[i])});
}
