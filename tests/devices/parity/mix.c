/* Tests the mix kernel on every device. A list of mixes must give the bits of applying each mix to
 * the whole vector in turn. */
#include "tests/devices/parity/support.h"

SUITE(kernels_mix, QUICK);

enum { VECTORS = 4, NONE = -1 };

/* A mix whose operands are indices of the test's vectors. */
typedef struct {
    int out;
    float a;
    int p;
    float b;
    int q, r;
} step;

/* The product of two floats is exact in a double, so this rounds once and cannot be fused. */
static float times(float a, float b)
{
    return (float)((double)a * b);
}

static void apply(step s, float *const *v, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float value = v[s.q][i];
        if (s.r != NONE)
            value -= v[s.r][i];
        value = times(s.b, value);
        if (s.p != NONE)
            value += times(s.a, v[s.p][i]);
        v[s.out][i] = value;
    }
}

/* Digit i of `shifts`, in base 8, is how many floats vector i is out of alignment. */
static void check(hs_device *device, const step *steps, int n, size_t count, unsigned shifts,
                  float *(*make)(uint64_t seed, size_t count))
{
    float *expected[VECTORS];
    kernel_buffer v[VECTORS];
    for (unsigned i = 0; i < VECTORS; i++) {
        expected[i] = make(count + i, count);
        v[i] = kernel_output(device, expected[i], count * sizeof(float),
                             (shifts >> 3 * i & 7) * sizeof(float));
    }
    hearsay_mix mixes[HS_MAX_MIXES];
    for (int i = 0; i < n; i++) {
        step s = steps[i];
        mixes[i] = (hearsay_mix){.out = v[s.out].data, .a = s.a, .b = s.b, .q = v[s.q].data};
        mixes[i].p = s.p == NONE ? NULL : v[s.p].data;
        mixes[i].r = s.r == NONE ? NULL : v[s.r].data;
        apply(s, expected, count);
    }
    device->mix(device, mixes, n, count);
    memset(mixes, 0, sizeof mixes); /* the caller may reuse the array at once */
    for (unsigned i = 0; i < VECTORS; i++) {
        kernel_expect_floats(v[i], expected[i], "a vector");
        free(expected[i]);
    }
}

static const step full = {0, 0.3F, 1, -1.7F, 2, 3};

static const step chain[HS_MAX_MIXES] = {
    {0, 0.9F, 0, 0.1F, 1, 2},   {1, 0, NONE, 1.1F, 0, NONE}, {2, -0.7F, 1, 0.3F, 2, NONE},
    {3, 0, NONE, 3.3F, 2, 3},   {0, 1, 3, 1, 0, 1},          {1, 0.6F, 1, 0.4F, 1, NONE},
    {3, 1.5F, 2, -0.01F, 0, 3}, {2, 0.2F, 3, 0.8F, 1, 0},
};

KERNEL_TEST(kernels_mix, mixes_match_the_reference_at_every_size)
{
    for (size_t i = 0; i < kernel_size_count; i++) {
        kernel_case("%zu entries", kernel_sizes[i]);
        check(device, &full, 1, kernel_sizes[i], 0, kernel_random_floats);
        check(device, chain, HS_MAX_MIXES, kernel_sizes[i], 01111, kernel_random_floats);
    }
}

KERNEL_TEST(kernels_mix, mixes_match_the_reference_at_every_alignment)
{
    for (unsigned shifts = 0; shifts <= 03333; shifts++) {
        if (shifts & 04444)
            continue;
        kernel_case("shifts %04o", shifts);
        check(device, &full, 1, 41 + shifts % 5, shifts, kernel_random_floats);
    }
    for (unsigned shift = 0; shift < 8; shift++)
        for (size_t count = 1; count <= 9; count++) {
            kernel_case("%zu entries, all shifted by %u", count, shift);
            check(device, &full, 1, count, shift * 01111, kernel_random_floats);
        }
}

KERNEL_TEST(kernels_mix, any_operand_may_be_absent_or_aliased)
{
    for (int p = NONE; p < 2; p++)
        for (int q = 0; q < 3; q++)
            for (int r = NONE; r < VECTORS; r++) {
                kernel_case("p %d, q %d, r %d", p, q, r);
                check(device, &(step){0, 0.3F, p, -1.7F, q, r}, 1, 531, 0, kernel_special_floats);
            }
}

KERNEL_TEST(kernels_mix, each_mix_sees_the_results_of_earlier_mixes)
{
    for (int n = 1; n <= HS_MAX_MIXES; n++) {
        kernel_case("%d mixes", n);
        check(device, chain, n, 2500, 0, kernel_random_floats);
        check(device, chain, n, 2500, 03210, kernel_random_floats);
    }
}

KERNEL_TEST(kernels_mix, a_weight_of_zero_still_multiplies)
{
    check(device, &(step){0, 0, 1, 1, 2, NONE}, 1, 531, 0, kernel_special_floats);
    check(device, &(step){0, 1, 1, 0, 2, 3}, 1, 531, 0, kernel_special_floats);
}
