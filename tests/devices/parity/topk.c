/* Tests top-k on every device against a sort, together with adding its result to a vector. */
#include "tests/devices/parity/support.h"

#include "base/topk_sampling.h"

#include <math.h>

SUITE(kernels_topk, SLOW);

/* Long enough to be sampled, with a ragged third block. */
enum { LONG = 2 * HS_BLOCK + 9001 };

typedef struct {
    size_t count, x_shift, base_shift;
    float *x, *base;
} input;

static input zeros(size_t count)
{
    return (input){count, 0, 0, kernel_host_memory(count, sizeof(float)),
                   kernel_host_memory(count, sizeof(float))};
}

static input random_input(size_t count)
{
    return (input){count, 0, 0, kernel_random_floats(count, count),
                   kernel_random_floats(~count, count)};
}

typedef struct {
    uint32_t magnitude, index;
} key;

static int best_first(const void *left, const void *right)
{
    const key *a = left, *b = right;
    if (a->magnitude != b->magnitude)
        return a->magnitude > b->magnitude ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* Each entry's place in the order, from 0. */
static uint32_t *rank_by_sorting(input in)
{
    key *keys = kernel_host_memory(in.count, sizeof *keys);
    uint32_t *ranks = kernel_host_memory(in.count, sizeof *ranks);
    for (uint32_t i = 0; i < in.count; i++)
        keys[i] = (key){hs_bits(fabsf(in.x[i] - in.base[i])), i};
    qsort(keys, in.count, sizeof *keys, best_first);
    for (uint32_t i = 0; i < in.count; i++)
        ranks[keys[i].index] = i;
    free(keys);
    return ranks;
}

/* The winners are the entries of rank below k. */
static void check_k(hs_device *device, input in, const uint32_t *ranks, size_t k)
{
    const float weight = 0.3F;
    size_t bytes = in.count * sizeof(float), bounds = hs_blocks(in.count) + 1;
    hs_sparse best = {kernel_host_memory(bounds, sizeof(uint64_t)),
                      kernel_host_memory(k, sizeof(float)),
                      kernel_host_memory(k, sizeof(uint16_t))};
    float *sum = kernel_random_floats(k, in.count);
    kernel_buffer d_sum = kernel_output(device, sum, bytes, in.x_shift * sizeof(float));
    for (size_t i = 0, kept = 0; i < in.count; i++) {
        if (ranks[i] < k) {
            best.values[kept] = in.x[i] - in.base[i];
            best.offsets[kept] = (uint16_t)(i % HS_BLOCK);
            sum[i] += weight * best.values[kept++];
        }
        best.starts[i / HS_BLOCK + 1] = kept;
    }
    kernel_buffer x = kernel_input(device, in.x, bytes, in.x_shift * sizeof(float));
    kernel_buffer base = kernel_input(device, in.base, bytes, in.base_shift * sizeof(float));
    kernel_buffer starts = kernel_output(device, NULL, bounds * sizeof(uint64_t), sizeof(uint64_t));
    kernel_buffer values = kernel_output(device, NULL, k * sizeof(float), sizeof(float));
    kernel_buffer offsets = kernel_output(device, NULL, k * sizeof(uint16_t), sizeof(uint16_t));
    kernel_buffer scratch = kernel_output(device, NULL, device->topk_scratch(in.count, k), 8);

    hs_sparse out = {starts.data, values.data, offsets.data};
    device->topk(device, (hs_difference){x.data, base.data, in.count}, k, out, scratch.data);
    device->add_sparse(device, d_sum.data, in.count, weight, out);

    kernel_expect_bytes(starts, best.starts, "the starts");
    kernel_expect_bytes(offsets, best.offsets, "the offsets");
    kernel_expect_floats(values, best.values, "the values");
    kernel_expect_floats(d_sum, sum, "the sum");
    kernel_expect_bytes(x, in.x, "x");
    kernel_expect_bytes(base, in.base, "the base");
    kernel_release(scratch, "the scratch");
    free(best.starts);
    free(best.values);
    free(best.offsets);
    free(sum);
}

/* Tries each k of a list that ends with 0, and frees the input. */
static void check(hs_device *device, const char *name, input in, const size_t *ks)
{
    uint32_t *ranks = rank_by_sorting(in);
    for (; *ks; ks++) {
        kernel_case("%s, %zu of %zu, shifted by %zu and %zu", name, *ks, in.count, in.x_shift,
                    in.base_shift);
        check_k(device, in, ranks, *ks);
    }
    free(ranks);
    free(in.x);
    free(in.base);
}

#define KS(...) ((const size_t[]){__VA_ARGS__, 0})

KERNEL_TEST(kernels_topk, topk_matches_a_sort_at_every_size)
{
    for (size_t i = 0; i < kernel_size_count; i++) {
        size_t count = kernel_sizes[i];
        check(device, "random", random_input(count), KS(1, count / 10 + 1, count));
    }
}

KERNEL_TEST(kernels_topk, topk_matches_a_sort_at_every_density)
{
    check(device, "random", random_input(10), KS(1, 2, 9, 10));
    check(device, "random", random_input(LONG),
          KS(2, LONG / 1000, LONG / 100, LONG / 2, LONG / 10 * 9, LONG - 1));
}

KERNEL_TEST(kernels_topk, topk_matches_a_sort_at_every_alignment)
{
    for (size_t x_shift = 0; x_shift < 8; x_shift++)
        for (size_t base_shift = 0; base_shift < 4; base_shift++) {
            input in = random_input(8200 + x_shift + base_shift);
            in.x_shift = x_shift;
            in.base_shift = base_shift;
            in.x[in.count - 1] = 1000;
            check(device, "random", in, KS(300));
        }
}

KERNEL_TEST(kernels_topk, topk_matches_a_sort_with_a_longer_sampling_stride)
{
    enum { COUNT = 1100001 };
    CHECK(hs_topk_plan_sampling(COUNT, COUNT / 100).stride > hs_topk_plan_sampling(LONG, 1).stride);
    check(device, "random", random_input(COUNT), KS(COUNT / 100));
}

#define PATTERN_TEST(name, entry)                                                                  \
    KERNEL_TEST(kernels_topk, topk_matches_a_sort_on_##name)                                       \
    {                                                                                              \
        const size_t counts[] = {100, LONG - HS_BLOCK};                                            \
        for (size_t c = 0; c < HS_COUNT(counts); c++) {                                            \
            size_t count = counts[c];                                                              \
            input in = zeros(count);                                                               \
            for (size_t i = 0; i < count; i++)                                                     \
                in.x[i] = (entry);                                                                 \
            check(device, #name, in, KS(1, count / 50, count / 2 + 1, count));                     \
        }                                                                                          \
    }

PATTERN_TEST(equal_values, 2.5F)
PATTERN_TEST(all_zeros, 0)
PATTERN_TEST(alternating_ones, i % 2 ? -1.0F : 1.0F)
PATTERN_TEST(signed_zeros, hs_random(1, i) % 2 ? -0.0F : 0.0F)
PATTERN_TEST(ascending_values, (float)i)
PATTERN_TEST(descending_values, (float)i - (float)count)
PATTERN_TEST(few_distinct_values, (float)(hs_random(1, i) % 7) - 3)
PATTERN_TEST(fewer_non_zeros_than_k, i % 97 == 96 ? kernel_random_float(1, i) : 0)
PATTERN_TEST(values_that_differ_in_low_bits, hs_from_bits(0x3f7ff000U + hs_random(1, i) % 8192))
PATTERN_TEST(subnormals, hs_from_bits(hs_random(1, i) % 5000))
PATTERN_TEST(winners_close_together,
             kernel_random_float(1, i) * (i - count / 2 < count / 50 ? 1e6F : 1))
PATTERN_TEST(the_greatest_nan_everywhere, hs_from_bits(0x7fffffffU))
PATTERN_TEST(any_bits, hs_from_bits((uint32_t)hs_random(1, i)))

KERNEL_TEST(kernels_topk, nan_comes_before_infinity)
{
    input in = random_input(LONG);
    in.x[5] = -INFINITY;
    in.base[70000] = INFINITY;
    in.x[80000] = in.base[80000] = INFINITY;
    in.x[90000] = NAN;
    in.base[LONG - 1] = hs_from_bits(0xffc00123U);
    check(device, "five non-finite entries", in, KS(1, 2, 3, 4, 5, 6));
    in = (input){LONG, 0, 0, kernel_special_floats(1, LONG), kernel_special_floats(2, LONG)};
    check(device, "special values", in, KS(1, LONG / 10, LONG / 4));
}

/* The sampled entries fall from 2 towards 1, and `extra` others are 3, so that exactly
 * plan.rank + extra entries reach the bound. */
static input against_the_samples(hs_topk_sampling plan, size_t extra)
{
    input in = zeros(LONG);
    for (size_t i = 0; i < plan.samples; i++)
        in.x[hs_topk_sample_index(i, plan.stride)] = 2 - (float)i / (float)plan.samples;
    for (size_t i = LONG; i > 0 && extra > 0; i--)
        if (in.x[i - 1] == 0) {
            in.x[i - 1] = -3;
            extra--;
        }
    return in;
}

KERNEL_TEST(kernels_topk, topk_is_exact_when_the_sampled_bound_is_too_high)
{
    enum { K = 1000 };
    hs_topk_sampling plan = hs_topk_plan_sampling(LONG, K);
    CHECK(plan.samples > 0 && plan.rank < K);
    check(device, "only samples pass", against_the_samples(plan, 0), KS(K));
    check(device, "one too few pass", against_the_samples(plan, K - plan.rank - 1), KS(K));
    check(device, "just enough pass", against_the_samples(plan, K - plan.rank), KS(K));
}

KERNEL_TEST(kernels_topk, topk_is_exact_when_the_sampled_bound_is_too_low)
{
    enum { K = 1000 };
    hs_topk_sampling plan = hs_topk_plan_sampling(LONG, K);
    CHECK(plan.samples > 0 && plan.capacity < LONG / 4);
    check(device, "nearly all pass", against_the_samples(plan, LONG), KS(K));
    /* A device has room for the plan's capacity and one of its tiles. */
    for (size_t tile = 4096; tile <= 8192; tile *= 2)
        for (size_t over = 0; over <= 1; over++)
            check(device, over ? "one too many pass" : "the candidates just fit",
                  against_the_samples(plan, plan.capacity + tile + over - plan.rank), KS(K));
}

KERNEL_TEST(kernels_topk, scratch_is_far_smaller_than_the_vector)
{
    size_t count = (size_t)1 << 33, bytes = count * sizeof(float);
    CHECK(device->topk_scratch(count, 1) < bytes / 200);
    CHECK(device->topk_scratch(count, count / 100) < bytes / 30);
}
