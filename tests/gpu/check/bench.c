#include "tests/gpu/check/bench.h"

#include "base/clock.h"
#include "base/memory.h"
#include "gpu/gpu.h"
#include "tests/support/rank.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

enum { TENSORS = 4096, TURNS = 9 };

typedef enum {
    COPY,
    READ,
    FLATTEN,
    UNFLATTEN,
    SKEWED,
    WIDEN,
    MIX,
    TOPK,
    SCATTER,
    SIGN,
    WORKLOADS
} workload;

/* Bytes are those read and written, for each entry of the vector. */
static const struct {
    const char *name;
    double bytes, least_share;
} workloads[WORKLOADS] = {
    [COPY] = {"Device-to-device copy", 8},
    [READ] = {"Plain read of x and x_hat", 8},
    [FLATTEN] = {"Flatten 4096 tensors", 8, 0.85},
    [UNFLATTEN] = {"Unflatten them", 8, 0.85},
    [SKEWED] = {"Flatten them, off 16-byte boundaries", 8},
    [WIDEN] = {"Flatten them from bf16", 6},
    [MIX] = {"x += gamma s", 12, 0.85},
    [TOPK] = {"Top 1% of abs(x - x_hat)", 8},
    [SCATTER] = {"Scatter of that 1%", 0.14},
    [SIGN] = {"Sign and norm of x - x_hat", 8.125},
};

typedef struct {
    hs_device *gpu;
    size_t count;
    float *x, *base, *out;
    hs_segment *tables[WORKLOADS];
    hs_sparse top;
    void *scratch;
    void *held[16];
    int held_count;
} bench;

static void *take(bench *b, size_t bytes)
{
    void *memory = b->gpu->allocate(b->gpu, bytes, "the benchmark's vectors");
    REQUIRE(memory && b->held_count < (int)HS_COUNT(b->held));
    return b->held[b->held_count++] = memory;
}

/* Bell-shaped values, with one spare entry so that the vector can be read misaligned. */
static float *random_vector(bench *b, uint64_t seed)
{
    float *values = hs_allocate(b->count, sizeof *values, "a vector");
    REQUIRE(values);
    for (size_t i = 0; i < b->count; i++)
        values[i] = hs_random_signed(seed, 2 * i) + hs_random_signed(seed, 2 * i + 1);
    float *vector = take(b, (b->count + 1) * sizeof *values);
    ok(b->gpu->copy(b->gpu, vector, values, b->count * sizeof *values));
    free(values);
    return vector;
}

/* The tensors are in reverse order in memory, so that no two can be merged into one copy. */
static hs_segment *table_over(bench *b, float *memory, hearsay_type type)
{
    static hs_segment table[TENSORS];
    size_t each = b->count / TENSORS;
    for (size_t i = 0; i < TENSORS; i++)
        table[i] = (hs_segment){memory + (TENSORS - 1 - i) * each, i * each, each, type};
    hs_segment *kept = take(b, sizeof table);
    ok(b->gpu->copy(b->gpu, kept, table, sizeof table));
    return kept;
}

static void run(const bench *b, workload w)
{
    hs_device *gpu = b->gpu;
    hs_difference v = {b->x, b->base, b->count};
    if (w == COPY)
        gpu->copy(gpu, b->out, b->x, b->count * sizeof(float));
    else if (w == READ)
        read_plainly(gpu, v, b->out);
    else if (w == UNFLATTEN) /* right after FLATTEN, so x gets its own values back */
        gpu->unflatten(gpu, b->out, (hs_range){0, b->count}, b->tables[FLATTEN], TENSORS);
    else if (b->tables[w])
        gpu->flatten(gpu, b->out, (hs_range){0, b->count}, b->tables[w], TENSORS);
    else if (w == MIX)
        gpu->mix(gpu, &(hearsay_mix){b->out, 1, b->out, 0.5F, b->x, NULL}, 1, b->count);
    else if (w == TOPK)
        gpu->topk(gpu, v, b->count / 100, b->top, b->scratch);
    else if (w == SCATTER)
        gpu->add_sparse(gpu, b->out, b->count, 0.5F, b->top);
    else
        gpu->sign(gpu, v, (hs_signs){b->out, (uint32_t *)b->out + 4}, b->scratch);
    ok(gpu->wait(gpu));
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The workloads are interleaved, after one warm-up turn. */
static void measure(const bench *b, double median_ms[WORKLOADS])
{
    double times[WORKLOADS][1 + TURNS];
    for (int turn = 0; turn <= TURNS; turn++) {
        for (workload w = 0; w < WORKLOADS; w++) {
            double began = hs_now();
            run(b, w);
            times[w][turn] = (hs_now() - began) * 1e3;
        }
    }
    for (workload w = 0; w < WORKLOADS; w++) {
        qsort(&times[w][1], TURNS, sizeof(double), ascending);
        median_ms[w] = times[w][1 + TURNS / 2];
    }
}

static const char *met_or_missed(bool met)
{
    return met ? "met" : "missed";
}

static void print_table(size_t count, const double ms[WORKLOADS], double torch_ms)
{
    struct cudaDeviceProp facts;
    REQUIRE(cudaGetDeviceProperties(&facts, 0) == cudaSuccess);
    printf("On %s, with %zu float32 values; medians of %d turns.\n\n", facts.name, count, TURNS);
    printf(
        "| Work | ms | GB/s | Share of the copy's | Target |\n| --- | --- | --- | --- | --- |\n");
    for (workload w = 0; w < WORKLOADS; w++) {
        double share = workloads[w].bytes / ms[w] / (workloads[COPY].bytes / ms[COPY]);
        printf("| %s | %.3f | %.0f | %.0f%% |", workloads[w].name, ms[w],
               workloads[w].bytes * (double)count / ms[w] / 1e6, 100 * share);
        if (workloads[w].least_share > 0)
            printf(" %.0f%%: %s", 100 * workloads[w].least_share,
                   met_or_missed(share >= workloads[w].least_share));
        if (w == TOPK)
            printf(" %.2f times the read, against 1.5: %s", ms[w] / ms[READ],
                   met_or_missed(ms[w] <= 1.5 * ms[READ]));
        printf(" |\n");
    }
    if (torch_ms > 0)
        printf("| `torch.topk` of the magnitudes | %.3f | | | %.1f times ours, against 5: %s |\n",
               torch_ms, torch_ms / ms[TOPK], met_or_missed(torch_ms >= 5 * ms[TOPK]));
}

void print_speeds(size_t count, double torch_ms)
{
    REQUIRE(count > 0 && count % (4 * TENSORS) == 0);
    bench b = {.count = count};
    ok(hs_gpu_open(&b.gpu, 0));
    size_t k = count / 100;
    b.x = random_vector(&b, 1);
    b.base = random_vector(&b, 2);
    b.out = take(&b, count * sizeof(float));
    b.tables[FLATTEN] = table_over(&b, b.x, HEARSAY_FLOAT32);
    b.tables[SKEWED] = table_over(&b, b.x + 1, HEARSAY_FLOAT32);
    b.tables[WIDEN] = table_over(&b, b.x, HEARSAY_BFLOAT16);
    b.top = (hs_sparse){take(&b, (hs_blocks(count) + 1) * sizeof(uint64_t)),
                        take(&b, k * sizeof(float)), take(&b, k * sizeof(uint16_t))};
    b.scratch = take(&b, hs_max(b.gpu->topk_scratch(count, k), hs_sign_scratch(count)));
    double ms[WORKLOADS];
    measure(&b, ms);
    print_table(count, ms, torch_ms);
    while (b.held_count > 0)
        b.gpu->release(b.gpu, b.held[--b.held_count]);
    hs_gpu_close(b.gpu);
}
