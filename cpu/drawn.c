/* Random-k, the 2-norm, and QSGD's stochastic rounding. */
#include "base/memory.h"
#include "cpu/loops.h"

#include <math.h>

typedef struct {
    hs_difference v;
    uint64_t seed;
    hs_drawn drawn;
    hs_levels levels;
    double *run_sums;
    float *out;
    float weight;
} job;

static void run(hs_device *device, hs_task *task, job j, size_t count)
{
    hs_team_run(hs_cpu_of(device)->team, task, &j, count);
}

/* ---- Random-k ---- */

static void draw_range(const void *self, size_t first, size_t end)
{
    const job j = *(const job *)self;
    for (size_t n = first; n < end; n++) {
        size_t i = hs_drawn_place(j.drawn, j.seed, n);
        j.drawn.values[n] = j.v.x[i] - j.v.base[i];
    }
}

void hs_cpu_draw(hs_device *device, hs_difference v, uint64_t seed, hs_drawn out)
{
    *out.seed = seed;
    run(device, draw_range, (job){v, seed, out}, out.k);
}

static void add_drawn_range(const void *self, size_t first, size_t end)
{
    const job j = *(const job *)self;
    for (size_t n = first; n < end; n++)
        j.out[hs_drawn_place(j.drawn, j.seed, n)] += j.weight * j.drawn.values[n];
}

void hs_cpu_add_drawn(hs_device *device, float *out, float weight, hs_drawn q)
{
    run(device, add_drawn_range, (job){.seed = *q.seed, .drawn = q, .out = out, .weight = weight},
        q.k);
}

/* ---- The norm ---- */

static double folded(double *lanes, int count)
{
    for (int half = count / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            lanes[i] += lanes[i + half];
    return lanes[0];
}

static void add_squares(double *lanes, hs_difference v, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        double value = v.base ? v.x[first + i] - v.base[first + i] : v.x[first + i];
        lanes[i] += value * value;
    }
}

static void square_range(const void *self, size_t first, size_t end)
{
    const job *j = self;
    for (; first < end; first += HS_NORM_RUN) {
        double lanes[HS_NORM_LANES] = {0};
        size_t row = first, stop = hs_min(first + HS_NORM_RUN, end);
        for (; row + HS_NORM_LANES <= stop; row += HS_NORM_LANES)
            add_squares(lanes, j->v, row, HS_NORM_LANES);
        add_squares(lanes, j->v, row, stop - row);
        j->run_sums[first / HS_NORM_RUN] = folded(lanes, HS_NORM_LANES);
    }
}

void hs_cpu_norm(hs_device *device, hs_difference v, float *norm, void *scratch)
{
    double *run_sums = scratch, totals[HS_NORM_TOTALS] = {0};
    run(device, square_range, (job){v, .run_sums = run_sums}, v.count);
    for (size_t i = 0; i < hs_divide_up(v.count, HS_NORM_RUN); i++)
        totals[i % HS_NORM_TOTALS] += run_sums[i];
    *norm = (float)sqrt(folded(totals, HS_NORM_TOTALS));
}

/* ---- QSGD. Each width gets a loop of its own, so that the compiler knows it ---- */

#define FOR_EACH_WIDTH(levels, loop, ...)                                                          \
    (hs_code_bits(levels) == 2   ? loop(2, __VA_ARGS__)                                            \
     : hs_code_bits(levels) == 4 ? loop(4, __VA_ARGS__)                                            \
     : hs_code_bits(levels) == 8 ? loop(8, __VA_ARGS__)                                            \
                                 : loop(16, __VA_ARGS__))

__attribute__((always_inline)) static inline void round_words(uint32_t bits, job j, size_t first,
                                                              size_t end)
{
    float norm = *j.levels.norm;
    for (size_t word = first * bits / 32; word < hs_divide_up(end * bits, 32); word++)
        j.levels.words[word] =
            hs_code_word(j.v.x, j.v.base, end, word, bits, norm, j.levels.levels, j.seed);
}

static void round_range(const void *self, size_t first, size_t end)
{
    const job *j = self;
    FOR_EACH_WIDTH(j->levels.levels, round_words, *j, first, end);
}

void hs_cpu_round_to_levels(hs_device *device, hs_difference v, uint64_t seed, hs_levels out)
{
    run(device, round_range, (job){v, seed, .levels = out}, v.count);
}

__attribute__((always_inline)) static inline void add_codes(uint32_t bits, job j, size_t first,
                                                            size_t end)
{
    float step = j.weight * *j.levels.norm / (float)j.levels.levels;
    for (size_t i = first; i < end; i++)
        j.out[i] += hs_code_value(j.levels.words, bits, i, step);
}

static void add_levels_range(const void *self, size_t first, size_t end)
{
    const job *j = self;
    FOR_EACH_WIDTH(j->levels.levels, add_codes, *j, first, end);
}

void hs_cpu_add_levels(hs_device *device, float *out, size_t count, float weight, hs_levels q)
{
    run(device, add_levels_range, (job){.levels = q, .out = out, .weight = weight}, count);
}
