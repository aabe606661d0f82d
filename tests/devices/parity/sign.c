/* Tests sign compression on every device, to the bit, against the order of summation that
 * base/device.h documents. */
#include "tests/devices/parity/support.h"

#include <math.h>

SUITE(kernels_sign, SLOW);

static float scale_of(const float *x, const float *base, size_t count)
{
    size_t runs = hs_divide_up(count, HS_NORM_RUN);
    float(*lanes)[HS_NORM_LANES] = kernel_host_memory(runs, sizeof *lanes);
    for (size_t i = 0; i < count; i++)
        lanes[i / HS_NORM_RUN][i % HS_NORM_LANES] += fabsf(x[i] - base[i]);
    double totals[HS_NORM_TOTALS] = {0};
    for (size_t run = 0; run < runs; run++) {
        for (int n = HS_NORM_LANES; n > 1; n /= 2)
            for (int i = 0; i < n / 2; i++)
                lanes[run][i] += lanes[run][i + n / 2];
        totals[run % HS_NORM_TOTALS] += lanes[run][0];
    }
    for (int n = HS_NORM_TOTALS; n > 1; n /= 2)
        for (int i = 0; i < n / 2; i++)
            totals[i] += totals[i + n / 2];
    free(lanes);
    return (float)(totals[0] / (double)count);
}

/* Compresses x − base, then adds the result to another vector. Frees x and base. */
static void check(hs_device *device, float *x, float *base, size_t count, size_t x_shift,
                  size_t base_shift)
{
    const float weight = -0.3F, scale = scale_of(x, base, count), size = weight * scale;
    size_t bytes = count * sizeof(float), words = hs_divide_up(count, 32);
    uint32_t *bits = kernel_host_memory(words, sizeof *bits);
    float *sum = kernel_random_floats(99, count);
    kernel_buffer d_sum = kernel_output(device, sum, bytes, x_shift * sizeof(float));
    for (size_t i = 0; i < count; i++) {
        bool negative = x[i] < base[i];
        bits[i / 32] |= (uint32_t)negative << i % 32;
        sum[i] = negative ? sum[i] - size : sum[i] + size;
    }
    kernel_buffer d_x = kernel_input(device, x, bytes, x_shift * sizeof(float));
    kernel_buffer d_base = kernel_input(device, base, bytes, base_shift * sizeof(float));
    kernel_buffer d_scale = kernel_output(device, NULL, sizeof scale, sizeof(float));
    kernel_buffer d_bits = kernel_output(device, NULL, words * sizeof *bits, sizeof *bits);
    kernel_buffer scratch = kernel_output(device, NULL, hs_sign_scratch(count), 8);

    hs_signs signs = {d_scale.data, d_bits.data};
    device->sign(device, (hs_difference){d_x.data, d_base.data, count}, signs, scratch.data);
    device->add_signs(device, d_sum.data, count, weight, signs);

    kernel_expect_bytes(d_bits, bits, "the bits");
    kernel_expect_floats(d_scale, &scale, "the scale");
    kernel_expect_floats(d_sum, sum, "the sum");
    kernel_expect_bytes(d_x, x, "x");
    kernel_expect_bytes(d_base, base, "the base");
    kernel_release(scratch, "the scratch");
    free(bits);
    free(sum);
    free(x);
    free(base);
}

static void check_random(hs_device *device, size_t count, size_t x_shift, size_t base_shift)
{
    kernel_case("%zu entries shifted by %zu and %zu", count, x_shift, base_shift);
    uint64_t seed = hs_random(count, 8 * x_shift + base_shift);
    check(device, kernel_random_floats(seed, count), kernel_random_floats(~seed, count), count,
          x_shift, base_shift);
}

static float *zeros(size_t count)
{
    return kernel_host_memory(count, sizeof(float));
}

KERNEL_TEST(kernels_sign, signs_and_scale_match_the_reference_at_every_size)
{
    const size_t all_totals = (size_t)HS_NORM_RUN * HS_NORM_TOTALS;
    for (size_t i = 0; i < kernel_size_count; i++)
        check_random(device, kernel_sizes[i], 0, 0);
    for (size_t count = all_totals - 1; count <= all_totals + 1; count++)
        check_random(device, count, 0, 0);
}

/* Short vectors also show the order of the float lanes, which a long one averages away. */
KERNEL_TEST(kernels_sign, signs_and_scale_match_the_reference_at_every_alignment)
{
    for (size_t x_shift = 0; x_shift < 8; x_shift++)
        for (size_t base_shift = 0; base_shift < 8; base_shift++) {
            check_random(device, 64 + base_shift, x_shift, base_shift);
            check_random(device, HS_NORM_RUN, x_shift, base_shift);
        }
}

/* The two large entries put the mean halfway between floats, and it rounds down to the even one.
 * A small entry is lost when added to them, but two that meet first tip the mean up. */
KERNEL_TEST(kernels_sign, totals_are_added_in_order)
{
    const size_t count = (size_t)2 * HS_NORM_TOTALS * HS_NORM_RUN, run = HS_NORM_RUN;
    const size_t small_runs[][2] = {{1, 2}, {2, 3}, {1, 129}, {64, 192}, {1, 257}, {256, 384}};
    int tipped = 0;
    for (size_t i = 0; i < HS_COUNT(small_runs); i++) {
        kernel_case("runs %zu and %zu", small_runs[i][0], small_runs[i][1]);
        float *x = zeros(count), *base = zeros(count);
        x[0] = 1;
        x[128 * run] = 0x1p-24F;
        x[small_runs[i][0] * run] = x[small_runs[i][1] * run] = 0x1p-53F;
        tipped += scale_of(x, base, count) > 1 / (float)count;
        check(device, x, base, count, 0, 0);
    }
    CHECK(0 < tipped && tipped < (int)HS_COUNT(small_runs)); /* the order must matter */
}

KERNEL_TEST(kernels_sign, zeros_are_positive_and_subnormals_count)
{
    enum { COUNT = 2100 };
    const float values[] = {0.0F, -0.0F, 0x1p-140F, -0x1p-149F, -0x1p-130F};
    for (size_t kinds = 1; kinds <= HS_COUNT(values); kinds++) {
        kernel_case("%zu kinds", kinds);
        float *x = zeros(COUNT);
        for (size_t i = 0; i < COUNT; i++)
            x[i] = values[i % kinds];
        check(device, x, zeros(COUNT), COUNT, 0, 0);
    }
}

KERNEL_TEST(kernels_sign, nan_and_infinity_reach_the_scale)
{
    enum { COUNT = 2100 };
    check(device, kernel_special_floats(1, COUNT), kernel_special_floats(2, COUNT), COUNT, 0, 0);
    float *x = kernel_random_floats(3, COUNT);
    x[COUNT - 1] = -INFINITY;
    check(device, x, zeros(COUNT), COUNT, 0, 0);
}
