/* Latency and bandwidth of the transport's collectives that rounds are made of: all-reduce,
 * neighbour exchange and broadcast. They run on the engine directly, without the matching of the
 * named collectives. */
#include "base/clock.h"
#include "cpu/cpu.h"
#include "tools/bench/bench.h"
#include "tools/bench/values.h"

#include <stdlib.h>

typedef struct {
    hearsay_session *h;
    hs_collective job;
    float *x;
    int neighbours[2];
    float *copies[2]; /* of the neighbours' vectors */
} workload;

static const char *const NAMES[] = {[HS_ALLREDUCE] = "All-reduce (mean)",
                                    [HS_NEIGHBOUR_EXCHANGE] = "Exchange on a ring",
                                    [HS_BROADCAST] = "Broadcast"};

static bool is_right(const workload *t, size_t repetition)
{
    int size = hearsay_size(t->h);
    if (t->job.type == HS_ALLREDUCE)
        return hs_has_values(t->x, t->job.count, (hs_values){repetition, 1, 0});
    if (t->job.type == HS_BROADCAST)
        return hs_has_values(t->x, t->job.count, hs_values_of(0, size, repetition));
    bool right = true;
    for (int j = 0; j < t->job.degree; j++)
        right &= hs_has_values(t->copies[j], t->job.count,
                               hs_values_of(t->neighbours[j], size, repetition));
    return right;
}

static hearsay_status time_once(void *context, size_t repetition, double *seconds)
{
    workload *t = context;
    size_t repeats = hs_repeats(t->job.count, t->job.type == HS_BROADCAST);
    hs_put_values(t->x, t->job.count,
                  hs_values_of(hearsay_rank(t->h), hearsay_size(t->h), repetition));
    HS_TRY(hearsay_average(t->h, NULL, 0));
    double began = hs_now();
    for (size_t i = 0; i < repeats; i++)
        HS_TRY(hs_engine_run(t->h->engine, HS_DEFAULT_STREAM, &t->job));
    *seconds = (hs_now() - began) / (double)repeats;
    HS_TRY(hearsay_average(t->h, NULL, 0)); /* checking must not slow the others */
    if (is_right(t, repetition))
        return HEARSAY_OK;
    return hs_bench_wrong_result(t->h, NAMES[t->job.type], t->job.count * sizeof(float));
}

static hearsay_status time_all(workload *t, const hs_bench *b, int degree)
{
    int size = hearsay_size(t->h);
    for (hs_collective_type type = HS_ALLREDUCE; type <= HS_BROADCAST; type++) {
        for (int i = 0; i < b->size_count; i++) {
            size_t count = (size_t)b->sizes[i] / sizeof(float), bytes = count * sizeof(float);
            hs_flat_buffer x = {t->x, count, hs_cpu_fastest(),
                                .infos = &(hs_tensor_info){"x", count}};
            hs_dense wire = hs_dense_of(&x, t->x);
            t->job = hs_dense_collective(&wire, HEARSAY_EXCHANGE_MEAN);
            t->job.type = type;
            if (type == HS_NEIGHBOUR_EXCHANGE) {
                t->job.senders = t->job.receivers = t->neighbours;
                t->job.degree = t->job.receiver_count = t->job.greatest_degree = degree;
                t->job.into = (void *const *)t->copies;
            }
            double sent = type == HS_ALLREDUCE ? 2.0 * (size - 1) / size : fmax(1, t->job.degree);
            HS_TRY(hs_bench_time_row(
                t->h, b, &(hs_bench_row){NAMES[type], bytes, sent * (double)bytes, time_once, t}));
        }
    }
    return HEARSAY_OK;
}

hearsay_status hs_bench_transport(hearsay_session *h, const hs_bench *b)
{
    workload t = {h};
    size_t most = 0;
    for (int i = 0; i < b->size_count; i++)
        most = hs_max(most, (size_t)b->sizes[i] / sizeof(float));
    int degree = hs_graph_neighbours(&(hs_graph){HS_RING, hearsay_size(h)}, hearsay_rank(h), 0,
                                     HS_SENDERS, t.neighbours);
    t.x = hs_allocate(most * (1 + (size_t)degree), sizeof(float), "the benchmark's vectors");
    if (!t.x)
        return hs_engine_fail(h->engine, HEARSAY_ERROR_SYSTEM);
    for (int j = 0; j < degree; j++)
        t.copies[j] = t.x + most * (1 + (size_t)j);
    hearsay_status status = time_all(&t, b, degree);
    free(t.x);
    return status;
}
