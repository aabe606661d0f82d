/* Tests flatten and unflatten on every device, against conversions derived from the definitions of
 * the 16-bit formats. */
#include "tests/devices/parity/support.h"

#include <float.h>
#include <math.h>

SUITE(kernels_flatten, SLOW);

enum { PATTERNS = 1 << 16, SIGN = 0x8000 };

static const hearsay_type halves[] = {HEARSAY_FLOAT16, HEARSAY_BFLOAT16};

static unsigned infinity_of(hearsay_type type)
{
    return type == HEARSAY_FLOAT16 ? 0x7c00 : 0x7f80;
}

/* The magnitude of a bit pattern. Infinity gives the next power of two, as rounding treats it. */
static double size_of(unsigned pattern, hearsay_type type)
{
    int digits = type == HEARSAY_FLOAT16 ? 10 : 7, bias = type == HEARSAY_FLOAT16 ? 15 : 127;
    int exponent = (int)pattern >> digits, fraction = (int)pattern & ((1 << digits) - 1);
    if (exponent == 0)
        return ldexp(fraction, 1 - bias - digits);
    return ldexp((1 << digits) + fraction, exponent - bias - digits);
}

static float value_of(unsigned pattern, hearsay_type type)
{
    unsigned rest = pattern % SIGN;
    float size = rest < infinity_of(type)    ? (float)size_of(rest, type)
                 : rest == infinity_of(type) ? INFINITY
                                             : NAN;
    return pattern & SIGN ? -size : size;
}

static kernel_buffer upload_table(hs_device *device, const hs_segment *table, size_t n)
{
    return kernel_input(device, table, n * sizeof *table, 0);
}

KERNEL_TEST(kernels_flatten, flatten_widens_every_16_bit_pattern)
{
    uint16_t *patterns = kernel_host_memory(PATTERNS, sizeof *patterns);
    float *expected = kernel_host_memory(PATTERNS, sizeof *expected);
    for (size_t t = 0; t < HS_COUNT(halves); t++) {
        kernel_case("type %d", halves[t]);
        for (unsigned i = 0; i < PATTERNS; i++) {
            patterns[i] = (uint16_t)i;
            expected[i] = value_of(i, halves[t]);
        }
        kernel_buffer tensor = kernel_input(device, patterns, PATTERNS * sizeof *patterns, 0);
        kernel_buffer flat = kernel_output(device, NULL, PATTERNS * sizeof(float), 0);
        kernel_buffer table =
            upload_table(device, &(hs_segment){tensor.data, 0, PATTERNS, halves[t]}, 1);
        device->flatten(device, flat.data, (hs_range){0, PATTERNS}, table.data, 1);
        kernel_expect_floats(flat, expected, "the flat vector");
        kernel_expect_bytes(tensor, patterns, "the tensor");
        kernel_release(table, "the table");
    }
    free(patterns);
    free(expected);
}

typedef struct {
    float *values;
    uint16_t *patterns;
    size_t count;
} roundings;

static void rounds_to(roundings *r, float size, unsigned pattern)
{
    r->values[r->count] = size;
    r->patterns[r->count++] = (uint16_t)pattern;
    r->values[r->count] = -size;
    r->patterns[r->count++] = (uint16_t)(pattern | SIGN);
}

static roundings list_roundings(hearsay_type type)
{
    roundings r = {kernel_host_memory(PATTERNS, 4 * sizeof(float)),
                   kernel_host_memory(PATTERNS, 4 * sizeof(uint16_t)), 0};
    for (unsigned below = 0; below < infinity_of(type); below++) {
        float tie = (float)((size_of(below, type) + size_of(below + 1, type)) / 2);
        rounds_to(&r, value_of(below, type), below);
        rounds_to(&r, nextafterf(tie, 0), below);
        rounds_to(&r, tie, below + below % 2);
        rounds_to(&r, nextafterf(tie, INFINITY), below + 1);
    }
    rounds_to(&r, FLT_TRUE_MIN, 0);
    rounds_to(&r, FLT_MAX, infinity_of(type));
    rounds_to(&r, INFINITY, infinity_of(type));
    /* Truncating the first of these would give infinity, and rounding the last would wrap. */
    rounds_to(&r, hs_from_bits(0x7f800001), 0x7fff);
    rounds_to(&r, hs_from_bits(0x7fc00000), 0x7fff);
    rounds_to(&r, hs_from_bits(0x7fffffff), 0x7fff);
    return r;
}

KERNEL_TEST(kernels_flatten, unflatten_rounds_every_value_and_tie_to_nearest_even)
{
    for (size_t t = 0; t < HS_COUNT(halves); t++) {
        kernel_case("type %d", halves[t]);
        roundings r = list_roundings(halves[t]);
        kernel_buffer flat = kernel_input(device, r.values, r.count * sizeof(float), 0);
        kernel_buffer tensor = kernel_output(device, NULL, r.count * sizeof(uint16_t), 0);
        kernel_buffer table =
            upload_table(device, &(hs_segment){tensor.data, 0, r.count, halves[t]}, 1);
        device->unflatten(device, flat.data, (hs_range){0, r.count}, table.data, 1);
        kernel_expect_bytes(tensor, r.patterns, "the tensor");
        kernel_expect_bytes(flat, r.values, "the flat vector");
        kernel_release(table, "the table");
        free(r.values);
        free(r.patterns);
    }
}

typedef struct {
    size_t count, shift;
    hearsay_type type;
} shape;

/* A tensor's random bytes, and their values. Only float32 has NaNs, whose bits must survive. */
static void *fill(shape s, size_t first, float *flat)
{
    char *bytes = kernel_host_memory(s.count, hs_width(s.type));
    for (size_t i = 0; i < s.count; i++) {
        uint64_t random = hs_random(s.count, first + i);
        if (s.type == HEARSAY_FLOAT32) {
            memcpy(&flat[first + i], &random, sizeof(float));
            memcpy(bytes + i * sizeof(float), &random, sizeof(float));
            continue;
        }
        uint16_t pattern = (uint16_t)(random % infinity_of(s.type) | (random >> 32 & SIGN));
        flat[first + i] = value_of(pattern, s.type);
        memcpy(bytes + i * sizeof pattern, &pattern, sizeof pattern);
    }
    return bytes;
}

/* Flattens one set of tensors, and unflattens the result into another. */
static void check_round_trip(hs_device *device, const shape *shapes, size_t n, size_t flat_shift)
{
    size_t count = 0;
    for (size_t i = 0; i < n; i++)
        count += shapes[i].count;
    float *expected = kernel_host_memory(count, sizeof *expected);
    hs_segment *tables = kernel_host_memory(2 * n, sizeof *tables);
    struct {
        void *bytes;
        kernel_buffer from, to;
    } *tensors = kernel_host_memory(n, sizeof *tensors);
    for (size_t i = 0, first = 0; i < n; first += shapes[i++].count) {
        shape s = shapes[i];
        tensors[i].bytes = fill(s, first, expected);
        tensors[i].from =
            kernel_input(device, tensors[i].bytes, s.count * hs_width(s.type), s.shift);
        tensors[i].to = kernel_output(device, NULL, s.count * hs_width(s.type), s.shift);
        tables[i] = (hs_segment){tensors[i].from.data, first, s.count, s.type};
        tables[n + i] = (hs_segment){tensors[i].to.data, first, s.count, s.type};
    }
    kernel_buffer from = upload_table(device, tables, n), to = upload_table(device, tables + n, n);
    kernel_buffer flat = kernel_output(device, NULL, count * sizeof(float), flat_shift);

    /* The ranges begin and end within tensors. */
    for (size_t part = 0; part < 3; part++) {
        hs_range range = {count * part / 3, count * (part + 1) / 3 - count * part / 3};
        float *entries = (float *)flat.data + range.first;
        device->flatten(device, entries, range, from.data, n);
        device->unflatten(device, entries, range, to.data, n);
    }

    kernel_expect_bytes(flat, expected, "the flat vector");
    for (size_t i = 0; i < n; i++) {
        kernel_expect_bytes(tensors[i].from, tensors[i].bytes, "a flattened tensor");
        kernel_expect_bytes(tensors[i].to, tensors[i].bytes, "an unflattened tensor");
        free(tensors[i].bytes);
    }
    kernel_release(from, "the table");
    kernel_release(to, "the table");
    free(tensors);
    free(tables);
    free(expected);
}

KERNEL_TEST(kernels_flatten, one_tensor_round_trips_at_every_size)
{
    for (size_t i = 0; i < kernel_size_count; i++)
        for (int type = 0; type < 3; type++) {
            kernel_case("%zu of type %d", kernel_sizes[i], type);
            shape s = {kernel_sizes[i], 0, (hearsay_type)type};
            check_round_trip(device, &s, 1, 0);
            check_round_trip(device, &s, 1, sizeof(float));
        }
}

KERNEL_TEST(kernels_flatten, tensors_round_trip_at_every_alignment)
{
    for (size_t shift = 0; shift < 16; shift++)
        for (size_t flat_shift = 0; flat_shift < 16; flat_shift += sizeof(float))
            for (int type = 0; type < 3; type++) {
                kernel_case("type %d at %zu, flat at %zu", type, shift, flat_shift);
                shape s = {37, shift, (hearsay_type)type};
                check_round_trip(device, (shape[]){s, s}, 2, flat_shift);
            }
}

KERNEL_TEST(kernels_flatten, thousands_of_mixed_tensors_round_trip)
{
    enum { TENSORS = 2000 };
    shape *shapes = kernel_host_memory(TENSORS, sizeof *shapes);
    for (size_t i = 0; i < TENSORS; i++) {
        size_t longest = i % 200 == 100 ? 20000 : i % 10 == 0 ? 300 : 3;
        shapes[i] = (shape){1 + hs_random(1, i) % longest, hs_random(2, i) % 16,
                            (hearsay_type)(hs_random(3, i) % 3)};
    }
    check_round_trip(device, shapes, TENSORS, 0);
    free(shapes);
}

KERNEL_TEST(kernels_flatten, a_segment_with_no_data_gives_zeros_and_takes_nothing)
{
    for (size_t gap = 1; gap < 20; gap += 3) {
        kernel_case("gaps of %zu", gap);
        enum { REAL = 9 };
        size_t count = 2 * gap + REAL;
        float *values = kernel_random_floats(gap, count);
        kernel_buffer from = kernel_input(device, values, count * sizeof(float), 0);
        kernel_buffer to = kernel_output(device, NULL, count * sizeof(float), 0);
        kernel_buffer tensor = kernel_output(device, NULL, REAL * sizeof(float), 0);
        hs_segment segments[] = {{NULL, 0, gap, HEARSAY_FLOAT32},
                                 {tensor.data, gap, REAL, HEARSAY_FLOAT32},
                                 {NULL, gap + REAL, gap, HEARSAY_BFLOAT16}};
        kernel_buffer table = upload_table(device, segments, HS_COUNT(segments));
        device->unflatten(device, from.data, (hs_range){0, count}, table.data, HS_COUNT(segments));
        device->flatten(device, to.data, (hs_range){0, count}, table.data, HS_COUNT(segments));
        kernel_expect_bytes(from, values, "the source");
        kernel_expect_bytes(tensor, values + gap, "the tensor");
        memset(values, 0, gap * sizeof(float));
        memset(values + gap + REAL, 0, gap * sizeof(float));
        kernel_expect_bytes(to, values, "the flat vector");
        kernel_release(table, "the table");
        free(values);
    }
}
