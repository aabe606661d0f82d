/* Latency and bandwidth of the collectives that rounds are made of. */
#include "base/clock.h"
#include "cpu/cpu.h"
#include "runtime/cli/bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    hearsay_session *h;
    hs_collective job;
    float *x;
    int neighbours[2];
    float *copies[2]; /* of theirs */
} trial;

static const char *const NAMES[] = {[HS_ALLREDUCE] = "All-reduce (mean)",
                                    [HS_EXCHANGE] = "Exchange on a ring",
                                    [HS_BROADCAST] = "Broadcast"};

/* A vector repeats this many small whole numbers, so every sum is exact. They move on each turn. */
enum { CYCLE = 61 };

static void make_cycle(float cycle[CYCLE], int turn, float offset)
{
    for (int i = 0; i < CYCLE; i++)
        cycle[i] = (float)((i + turn + 1) % CYCLE) + offset;
}

static void fill(float *x, size_t count, int turn, float offset)
{
    float cycle[CYCLE];
    make_cycle(cycle, turn, offset);
    for (size_t i = 0; i < count; i += CYCLE)
        memcpy(x + i, cycle, hs_min(CYCLE, count - i) * sizeof *x);
}

static bool holds(const float *x, size_t count, int turn, float offset)
{
    float cycle[CYCLE];
    make_cycle(cycle, turn, offset);
    bool right = true;
    for (size_t i = 0; i < count; i += CYCLE)
        right &= memcmp(x + i, cycle, hs_min(CYCLE, count - i) * sizeof *x) == 0;
    return right;
}

/* Ranks differ in an offset that cancels in the mean, and is nobody's 0. */
static float offset_of(int rank, int size)
{
    return rank == 0 ? (float)(1 - size) : 1;
}

static bool is_right(const trial *t, int turn)
{
    int size = hearsay_size(t->h);
    if (t->job.pattern != HS_EXCHANGE)
        return holds(t->x, t->job.count, turn,
                     t->job.pattern == HS_BROADCAST ? offset_of(0, size) : 0);
    bool right = true;
    for (int j = 0; j < t->job.degree; j++)
        right &= holds(t->copies[j], t->job.count, turn, offset_of(t->neighbours[j], size));
    return right;
}

/* Ranks leave a meeting some microseconds apart, so short collectives are timed many in a row. */
static hearsay_status time_once(trial *t, int turn, double *seconds)
{
    int repeats = t->job.count <= 4096 && t->job.pattern != HS_BROADCAST ? 32 : 1;
    fill(t->x, t->job.count, turn, offset_of(hearsay_rank(t->h), hearsay_size(t->h)));
    HS_TRY(hearsay_average(t->h, NULL, 0));
    double began = hs_now();
    for (int i = 0; i < repeats; i++)
        HS_TRY(hs_engine_run(t->h->engine, HS_PLAIN_LANE, &t->job));
    *seconds = (hs_now() - began) / repeats;
    HS_TRY(hearsay_average(t->h, NULL, 0)); /* a rank that checks would keep others waiting */
    if (is_right(t, turn))
        return HEARSAY_OK;
    hs_set_error("%s of %zu bytes gave a wrong result", NAMES[t->job.pattern],
                 t->job.count * sizeof(float));
    return hs_engine_fail(t->h->engine, HEARSAY_ERROR_SYSTEM);
}

static hearsay_status measure(trial *t, const hs_bench *b)
{
    double times[HS_MOST_TURNS], summary[3], began = hs_now();
    int turns, size = hearsay_size(t->h);
    HS_TRY(time_once(t, -1, &times[0]));
    HS_TRY(hs_agree_on_turns(t->h, b, hs_now() - began, &turns));
    for (int turn = 0; turn < turns; turn++)
        HS_TRY(time_once(t, turn, &times[turn]));
    HS_TRY(hs_summarise(t->h, times, turns, summary));
    double bytes = (double)(t->job.count * sizeof(float));
    double sent = t->job.pattern == HS_ALLREDUCE ? 2.0 * (size - 1) / size : fmax(1, t->job.degree);
    if (hearsay_rank(t->h) == 0)
        printf("| %s | %.0f | %.1f | %.1f to %.1f | %.4g |\n", NAMES[t->job.pattern], bytes,
               summary[0] * 1e6, summary[1] * 1e6, summary[2] * 1e6,
               sent * bytes / summary[0] / 1e6);
    fflush(stdout);
    return HEARSAY_OK;
}

static hearsay_status sweep(trial *t, const hs_bench *b, int degree)
{
    if (hearsay_rank(t->h) == 0)
        printf("| Collective | Bytes | Median µs | Range | MB/s that a rank sends |\n"
               "| --- | --- | --- | --- | --- |\n");
    for (hs_pattern pattern = HS_ALLREDUCE; pattern <= HS_BROADCAST; pattern++) {
        for (int i = 0; i < b->size_count; i++) {
            size_t count = (size_t)b->sizes[i] / sizeof(float);
            hs_vector x = {t->x, count, hs_cpu_fastest(), .labels = &(hs_label){"x", count}};
            hs_wire wire = hs_wire_for(&x, t->x);
            t->job = hs_wire_collective(&wire, HEARSAY_EXCHANGE_MEAN);
            t->job.pattern = pattern;
            if (pattern == HS_EXCHANGE) {
                t->job.senders = t->job.receivers = t->neighbours;
                t->job.degree = t->job.receiver_count = t->job.greatest_degree = degree;
                t->job.into = (void *const *)t->copies;
            }
            HS_TRY(measure(t, b));
        }
    }
    return HEARSAY_OK;
}

hearsay_status hs_bench_collectives(hearsay_session *h, const hs_bench *b)
{
    trial t = {h};
    size_t most = 0;
    for (int i = 0; i < b->size_count; i++)
        most = hs_max(most, (size_t)b->sizes[i] / sizeof(float));
    int degree = hs_neighbours(&(hs_graph){HS_RING, hearsay_size(h)}, hearsay_rank(h), 0,
                               HS_SENDERS, t.neighbours);
    t.x = hs_allocate(most * (1 + (size_t)degree), sizeof(float), "the benchmark's vectors");
    if (!t.x)
        return hs_engine_fail(h->engine, HEARSAY_ERROR_SYSTEM);
    for (int j = 0; j < degree; j++)
        t.copies[j] = t.x + most * (1 + (size_t)j);
    hearsay_status status = sweep(&t, b, degree);
    free(t.x);
    return status;
}
