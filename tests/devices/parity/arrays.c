/* Tests pack_array and unpack_array on every device, against a copy of one element at a time. */
#include "tests/devices/parity/support.h"

SUITE(kernels_arrays, QUICK);

typedef struct {
    hs_array array;
    hearsay_type as;
    hs_range range;
    size_t span; /* in elements */
    size_t shift;
} array_case;

static size_t offset_of(const hs_strides *s, size_t index)
{
    size_t offset = s->lengths[0] ? 0 : index;
    for (size_t i = 0; i < HEARSAY_MAX_DIMENSIONS && s->lengths[i]; index /= s->lengths[i++])
        offset += index % s->lengths[i] * s->strides[i];
    return offset;
}

static void copy_element(char *to, hearsay_type to_type, const char *from, hearsay_type from_type)
{
    uint16_t half;
    float value;
    if (to_type == from_type) {
        memcpy(to, from, hs_element_bytes(to_type));
    } else if (to_type == HEARSAY_FLOAT32) {
        memcpy(&half, from, sizeof half);
        value = hs_widen(half, from_type);
        memcpy(to, &value, sizeof value);
    } else {
        memcpy(&value, from, sizeof value);
        half = hs_narrow(value, to_type);
        memcpy(to, &half, sizeof half);
    }
}

/* Random bits include NaNs, whose payloads must come out alike too. */
static char *random_bytes(uint64_t seed, size_t bytes)
{
    char *memory = kernel_host_memory(bytes + 1, 1);
    for (size_t i = 0; i < bytes; i++)
        memory[i] = (char)hs_random(seed, i);
    return memory;
}

static void check(hs_device *device, array_case c, bool packs)
{
    size_t width = hs_element_bytes(c.array.type), packed_width = hs_element_bytes(c.as);
    char *data = random_bytes(1, c.span * width),
         *packed = random_bytes(2, c.range.count * packed_width);
    kernel_buffer on_data = kernel_output(device, data, c.span * width, c.shift);
    kernel_buffer on_packed =
        kernel_output(device, packed, c.range.count * packed_width, c.shift / 2);
    c.array.data = on_data.data;
    if (packs)
        device->pack_array(device, on_packed.data, c.as, &c.array, c.range);
    else
        device->unpack_array(device, on_packed.data, c.as, &c.array, c.range);
    for (size_t i = 0; i < c.range.count; i++) {
        char *entry = data + offset_of(&c.array.strides, c.range.first + i) * width;
        if (packs)
            copy_element(packed + i * packed_width, c.as, entry, c.array.type);
        else
            copy_element(entry, c.array.type, packed + i * packed_width, c.as);
    }
    kernel_expect_bytes(on_data, data, "the array and its gaps");
    kernel_expect_bytes(on_packed, packed, "the packed entries");
    free(data);
    free(packed);
}

static void check_both_ways(hs_device *device, array_case c)
{
    c.span = offset_of(&c.array.strides, c.array.count - 1) + 1;
    check(device, c, true);
    check(device, c, false);
}

/* Up to six dimensions, which lie in memory in any order, with or without gaps. */
static hs_array random_array(uint64_t seed)
{
    hs_array a = {.type = (hearsay_type)(seed % (HEARSAY_INT16 + 1)), .count = 1};
    size_t dimensions = 1 + hs_random(seed, 0) % HEARSAY_MAX_DIMENSIONS, stride = 1, draws = 1;
    for (size_t placed = 0; placed < dimensions;) {
        size_t i = hs_random(seed, draws++) % dimensions;
        if (a.strides.lengths[i] > 0)
            continue;
        a.strides.lengths[i] = 2 + hs_random(seed, draws++) % (dimensions < 3 ? 40 : 3);
        a.strides.strides[i] = stride + (hs_random(seed, draws++) % 3 == 0);
        stride = a.strides.strides[i] * a.strides.lengths[i];
        a.count *= a.strides.lengths[i];
        placed++;
    }
    return a;
}

KERNEL_TEST(kernels_arrays, any_range_of_any_layout_is_copied_in_logical_order)
{
    for (uint64_t seed = 0; seed < 160; seed++) {
        kernel_case("seed %d", (int)seed);
        array_case c = {random_array(seed), .shift = seed / 20 % 2 ? hs_random(seed, 100) % 16 : 0};
        if (seed / 40 == 3)
            c.array.strides = (hs_strides){0};
        bool converts =
            (c.array.type == HEARSAY_FLOAT16 || c.array.type == HEARSAY_BFLOAT16) && seed / 10 % 2;
        c.as = converts ? HEARSAY_FLOAT32 : c.array.type;
        c.range.first = seed % 3 ? hs_random(seed, 101) % c.array.count : 0;
        c.range.count = c.array.count - c.range.first;
        c.range.count = seed % 3 == 2 ? hs_random(seed, 102) % c.range.count : c.range.count;
        check_both_ways(device, c);
    }
}

/* It has more rows than the CPU copies at once, and more entries than one thread takes. */
KERNEL_TEST(kernels_arrays, a_long_transposed_matrix_is_copied_across_blocks)
{
    enum { ROWS = 2003, COLUMNS = 35 };
    hs_array a = {NULL, HEARSAY_FLOAT32, (size_t)ROWS * COLUMNS, {{COLUMNS, ROWS}, {ROWS, 1}}};
    check_both_ways(device, (array_case){a, HEARSAY_FLOAT32, {5, a.count - 7}});
    a.type = HEARSAY_BFLOAT16;
    check_both_ways(device, (array_case){a, HEARSAY_FLOAT32, {5, a.count - 7}});
}
