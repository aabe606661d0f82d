/* Latency and bandwidth of the public, named collectives, called as a program would call them. A
 * size is that of the whole vector: a gather takes a share of that from each rank, and a scatter
 * gives each rank a share. */
#include "base/clock.h"
#include "tools/bench/bench.h"
#include "tools/bench/values.h"

#include <stdio.h>
#include <stdlib.h>

enum { MANY = 1000, SMALL_COUNT = (16 << 10) / sizeof(float), ROW = 64 };

const char *const hs_bench_names[HS_BENCH_NAMES] = {[HEARSAY_ALLREDUCE] = "allreduce",
                                                    [HEARSAY_REDUCE] = "reduce",
                                                    [HEARSAY_BROADCAST] = "broadcast",
                                                    [HEARSAY_NEIGHBOUR_MEAN] = "neighbour_mean",
                                                    [HEARSAY_BARRIER] = "barrier",
                                                    [HEARSAY_REDUCE_SCATTER] = "reduce_scatter",
                                                    [HEARSAY_ALLGATHER] = "allgather",
                                                    [HEARSAY_GATHER] = "gather",
                                                    [HEARSAY_SCATTER] = "scatter",
                                                    [HEARSAY_ALLTOALL] = "alltoall",
                                                    [HEARSAY_SEND] = "send",
                                                    [HS_BENCH_MANY] = "many",
                                                    [HEARSAY_SPARSE_ALLREDUCE] = "sparse_allreduce",
                                                    [HS_BENCH_TRANSPORT] = "rounds"};

typedef struct {
    hearsay_session *h;
    int rank, size;
    hearsay_operation operation;
    /* `copies` vectors of `count` floats lie end to end, and are timed together. */
    size_t count, copies;
    float *x;
    hearsay_result result;
    double *weights;
    int64_t *indices;
    size_t row;
    bool is_scattered; /* the many all-reduces are begun last to first, so fusion must copy them */
    char names[MANY][8];
    hearsay_request *requests[MANY];
} workload;

static size_t share_start(const workload *t, int rank)
{
    return t->count / (size_t)t->size * (size_t)rank +
           t->count % (size_t)t->size * (size_t)rank / (size_t)t->size;
}

static size_t share_of(const workload *t, int rank)
{
    return share_start(t, rank + 1) - share_start(t, rank);
}

static int ring_neighbour(const workload *t, int steps)
{
    return (t->rank + t->size + steps) % t->size;
}

/* ---- Checking ---- */

static bool has_every_share(const workload *t, size_t phase)
{
    const float *at = t->result.data;
    bool right = true;
    for (int from = 0; from < t->size; from++) {
        size_t count = share_of(t, t->operation == HEARSAY_ALLTOALL ? t->rank : from);
        right &= hs_has_values(at, count, hs_values_of(from, t->size, phase));
        at += count;
    }
    return right && at == (const float *)t->result.data + t->result.count;
}

static bool has_every_row(const workload *t, hs_values sum)
{
    bool right = t->result.count == t->count / t->row;
    for (size_t i = 0; right && i < t->result.count; i++, sum.phase += t->row) {
        int64_t index = t->indices[i];
        right = t->result.indices[index] == index &&
                hs_has_values((float *)t->result.data + (size_t)index * t->row, t->row, sum);
    }
    return right;
}

static bool has_result(const workload *t, size_t count, hs_values values, size_t first)
{
    values.phase += first;
    return t->result.count == count && hs_has_values(t->result.data, count, values);
}

/* Every copy writes to the same result, so only the last copy's result can be checked. */
static bool is_right(const workload *t, size_t repetition)
{
    size_t all = t->count * t->copies, last = all - t->count;
    size_t own = share_of(t, t->rank), start = share_start(t, t->rank);
    hs_values sum = {repetition, (float)t->size, 0}, roots = hs_values_of(0, t->size, repetition);
    hs_values mean = {repetition, 1, 0};
    switch (t->operation) {
    case HEARSAY_REDUCE:
        return t->rank != 0 || hs_has_values(t->x, all, sum);
    case HEARSAY_BROADCAST:
        return hs_has_values(t->x, all, roots);
    case HEARSAY_NEIGHBOUR_MEAN:
        for (int from = 0; from < t->size; from++)
            mean.offset += (float)t->weights[from] * hs_values_of(from, t->size, 0).offset;
        return hs_has_values(t->x, all, mean);
    case HEARSAY_REDUCE_SCATTER:
        return has_result(t, own, sum, last + start);
    case HEARSAY_ALLGATHER:
    case HEARSAY_GATHER:
        return (t->operation == HEARSAY_GATHER && t->rank != 0) ||
               has_every_share(t, repetition + last);
    case HEARSAY_SCATTER:
        return has_result(t, own, roots, last + start);
    case HEARSAY_ALLTOALL:
        return has_every_share(t, repetition + last + start);
    case HEARSAY_SEND:
        return has_result(t, t->count, hs_values_of(ring_neighbour(t, -1), t->size, repetition),
                          last);
    case HEARSAY_SPARSE_ALLREDUCE:
        sum.phase += last;
        return has_every_row(t, sum);
    default:
        return hs_has_values(t->x, all, sum);
    }
}

/* ---- Timing ---- */

static const hearsay_collective BARRIER = {HEARSAY_BARRIER, "between turns"};

/* A barrier follows a broadcast, whose root might otherwise run ahead of the others. */
static hearsay_status run_copy(workload *t, size_t copy)
{
    hearsay_collective c = {t->operation,           "bench",
                            t->x + copy * t->count, t->count / t->row,
                            .result = &t->result,   .weights = t->weights,
                            .indices = t->indices,  .row = t->row};
    if (t->operation == HEARSAY_ALLGATHER || t->operation == HEARSAY_GATHER)
        c.count = share_of(t, t->rank);
    if (t->operation != HEARSAY_SEND) {
        HS_TRY(hearsay_begin(t->h, &c, NULL));
        return t->operation == HEARSAY_BROADCAST ? hearsay_begin(t->h, &BARRIER, NULL) : HEARSAY_OK;
    }
    hearsay_collective receive = {HEARSAY_RECEIVE, "bench", .root = ring_neighbour(t, -1),
                                  .result = &t->result};
    c.root = ring_neighbour(t, 1);
    HS_TRY(hearsay_begin(t->h, &c, &t->requests[0]));
    HS_TRY(hearsay_begin(t->h, &receive, NULL));
    return hearsay_wait(t->h, &t->requests[0]);
}

static hearsay_status run_many(workload *t)
{
    for (size_t i = 0; i < MANY; i++) {
        float *data = t->x + (t->is_scattered ? MANY - 1 - i : i) * t->count;
        hearsay_collective c = {HEARSAY_ALLREDUCE, t->names[i], data, t->count};
        HS_TRY(hearsay_begin(t->h, &c, &t->requests[i]));
    }
    for (size_t i = 0; i < MANY; i++)
        HS_TRY(hearsay_wait(t->h, &t->requests[i]));
    return HEARSAY_OK;
}

static hearsay_status time_once(void *context, size_t repetition, double *seconds)
{
    workload *t = context;
    size_t in_a_row = t->copies == MANY ? 1 : t->copies;
    hs_put_values(t->x, t->count * t->copies, hs_values_of(t->rank, t->size, repetition));
    for (int i = 0; i < HS_BARRIERS; i++)
        HS_TRY(hearsay_begin(t->h, &BARRIER, NULL));
    double began = hs_now();
    for (size_t i = 0; i < in_a_row; i++)
        HS_TRY(t->copies == MANY ? run_many(t) : run_copy(t, i));
    *seconds = (hs_now() - began) / (double)in_a_row;
    HS_TRY(hearsay_begin(t->h, &BARRIER, NULL)); /* checking must not slow the others */
    if (is_right(t, repetition))
        return HEARSAY_OK;
    return hs_bench_wrong_result(t->h, hs_bench_names[t->operation], t->count * sizeof(float));
}

/* What the busiest rank sends, as a multiple of the vector's size. */
static double sent_by(hearsay_operation operation, int size)
{
    switch (operation) {
    case HEARSAY_ALLREDUCE:
    case HEARSAY_SPARSE_ALLREDUCE:
        return 2.0 * (size - 1) / size;
    case HEARSAY_NEIGHBOUR_MEAN:
        return size > 2 ? 2 : 1;
    case HEARSAY_REDUCE:
    case HEARSAY_BROADCAST:
    case HEARSAY_SEND:
        return 1;
    case HEARSAY_GATHER:
        return 1.0 / size;
    default:
        return (size - 1.0) / size;
    }
}

static hearsay_status measure(workload *t, const hs_bench *b, const char *label, double *median)
{
    size_t bytes = t->count * sizeof(float) * (t->copies == MANY ? MANY : 1);
    double sent = sent_by(t->operation, t->size) * (double)bytes;
    return hs_bench_time_row(t->h, b, &(hs_bench_row){label, bytes, sent, time_once, t, median});
}

/* In a sparse all-reduce every rank gives every row, out of order. */
static void prepare(workload *t, hearsay_operation operation, size_t count)
{
    bool has_root =
        operation == HEARSAY_REDUCE || operation == HEARSAY_GATHER || operation == HEARSAY_SCATTER;
    t->operation = operation;
    t->row = operation == HEARSAY_SPARSE_ALLREDUCE ? hs_min(ROW, count) : 1;
    t->count = count - count % t->row;
    t->copies = hs_repeats(count, has_root);
    const size_t prime = 2654435761U, rows = count / t->row;
    for (size_t i = 0, at = 0; operation == HEARSAY_SPARSE_ALLREDUCE && i < rows; i++)
        t->indices[i] = (int64_t)(at = (at + prime) % rows);
}

static hearsay_status compare_many_with_one(workload *t, const hs_bench *b)
{
    double many, scattered, one;
    for (int i = 0; i < MANY; i++)
        hs_format(t->names[i], sizeof t->names[i], "%d", i);
    prepare(t, HEARSAY_ALLREDUCE, SMALL_COUNT);
    t->copies = MANY;
    HS_TRY(measure(t, b, "many, as 1000", &many));
    t->is_scattered = true;
    HS_TRY(measure(t, b, "many, scattered", &scattered));
    prepare(t, HEARSAY_ALLREDUCE, (size_t)MANY * SMALL_COUNT);
    HS_TRY(measure(t, b, "many, as one", &one));
    if (t->rank == 0)
        printf("\n1000 named all-reduces of 16 KiB take %.2f times as long as one of their total "
               "size, and %.2f times if they do not lie end to end.\n",
               many / one, scattered / one);
    return HEARSAY_OK;
}

static hearsay_status time_all(workload *t, const hs_bench *b)
{
    t->weights[t->rank] = 0.5;
    t->weights[ring_neighbour(t, -1)] += 0.25;
    t->weights[ring_neighbour(t, 1)] += 0.25;
    for (hearsay_operation operation = 0; (int)operation < HS_BENCH_TRANSPORT; operation++) {
        if (operation == HEARSAY_RECEIVE || !(b->chosen >> operation & 1))
            continue;
        bool is_empty = operation == HEARSAY_BARRIER;
        for (int i = 0; i < (is_empty ? 1 : b->size_count); i++) {
            prepare(t, operation, is_empty ? 0 : (size_t)b->sizes[i] / sizeof(float));
            HS_TRY(measure(t, b, hs_bench_names[operation], NULL));
        }
    }
    return b->chosen >> HS_BENCH_MANY & 1 ? compare_many_with_one(t, b) : HEARSAY_OK;
}

hearsay_status hs_bench_named(hearsay_session *h, const hs_bench *b)
{
    workload t = {h, hearsay_rank(h), hearsay_size(h)};
    size_t most = (size_t)MANY * SMALL_COUNT;
    for (int i = 0; i < b->size_count; i++)
        most = hs_max(most, (size_t)b->sizes[i] / sizeof(float));
    const char *what = "the benchmark's vectors";
    t.x = hs_allocate(most, sizeof(float), what);
    t.result.room = (most + (size_t)t.size) * sizeof(float);
    t.result.data = hs_allocate(t.result.room, 1, what);
    t.weights = hs_allocate((size_t)t.size, sizeof *t.weights, what);
    t.indices = hs_allocate(most / ROW, sizeof *t.indices, what);
    void *room = t.result.data;
    hearsay_status status = t.x && room && t.weights && t.indices
                                ? time_all(&t, b)
                                : hs_engine_fail(h->engine, HEARSAY_ERROR_SYSTEM);
    hearsay_free_result(h, &t.result);
    free(t.x);
    free(room);
    free(t.weights);
    free(t.indices);
    return status;
}
