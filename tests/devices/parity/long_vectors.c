/* Tests the kernels on vectors whose indices fit no float or no int. The vectors start as the
 * device's zeroed memory, and only a few entries are set or read, so that the host's untouched
 * pages cost nothing. */
#include "tests/devices/parity/support.h"

SUITE(kernels_long_vectors, SLOW);

static void *zeroed(hs_device *device, size_t count, size_t size)
{
    void *memory = device->allocate(device, count * size, "a long vector");
    if (!memory)
        kernel_skip(hearsay_last_error());
    return memory;
}

static void set(hs_device *device, float *entry, float value)
{
    device->copy(device, entry, &value, sizeof value);
}

/* Compares the device's memory with the host's. */
static bool holds(hs_device *device, const void *memory, const void *expected, size_t bytes)
{
    void *got = kernel_host_memory(bytes, 1);
    device->copy(device, got, memory, bytes);
    CHECK(device->wait(device) == HEARSAY_OK);
    bool same = memcmp(got, expected, bytes) == 0;
    free(got);
    return same;
}

static bool is(hs_device *device, const float *entry, float value)
{
    return holds(device, entry, &value, sizeof value);
}

/* The top two of a vector with one non-zero entry are that entry and the zero at index 0. */
static void check_lone_entry(hs_device *device, size_t count, size_t index)
{
    size_t bounds = hs_blocks(count) + 1;
    float *x = zeroed(device, count, sizeof *x), *sum = zeroed(device, count, sizeof *sum);
    set(device, x + index, -3);
    kernel_buffer starts = kernel_output(device, NULL, bounds * sizeof(uint64_t), 0);
    kernel_buffer values = kernel_output(device, NULL, 2 * sizeof(float), 0);
    kernel_buffer offsets = kernel_output(device, NULL, 2 * sizeof(uint16_t), 0);
    kernel_buffer scratch = kernel_output(device, NULL, device->topk_scratch(count, 2), 0);

    hs_sparse out = {starts.data, values.data, offsets.data};
    device->topk(device, (hs_difference){x, sum, count}, 2, out, scratch.data);
    device->add_sparse(device, sum, count, 2, out);

    uint64_t *expected = kernel_host_memory(bounds, sizeof *expected);
    for (size_t block = 1; block < bounds; block++)
        expected[block] = block <= index / HS_BLOCK ? 1 : 2;
    kernel_expect_bytes(starts, expected, "the starts");
    kernel_expect_floats(values, (float[]){0, -3}, "the values");
    kernel_expect_bytes(offsets, (uint16_t[]){0, (uint16_t)(index % HS_BLOCK)}, "the offsets");
    kernel_release(scratch, "the scratch");
    CHECK(is(device, sum + index, -6));
    CHECK(is(device, sum + index - 1, 0));
    free(expected);
    device->release(device, x);
    device->release(device, sum);
}

KERNEL_TEST(kernels_long_vectors, topk_keeps_an_index_that_no_float_holds)
{
    check_lone_entry(device, 16777217 + 10, 16777217);
}

static void check_signs_and_mix(hs_device *device, size_t count)
{
    size_t last = count - 1;
    float *x = zeroed(device, count, sizeof *x), *sum = zeroed(device, count, sizeof *sum);
    hs_signs signs = {zeroed(device, 1, sizeof(float)),
                      zeroed(device, hs_divide_up(count, 32), sizeof(uint32_t))};
    void *scratch = zeroed(device, hs_sign_scratch(count), 1);
    set(device, x + last, -0x1p31F);
    float scale = (float)(0x1p31 / (double)count);

    device->sign(device, (hs_difference){x, sum, count}, signs, scratch);
    CHECK(is(device, signs.scale, scale));
    CHECK(holds(device, signs.bits + last / 32, &(uint32_t){1U << last % 32}, sizeof(uint32_t)));

    device->add_signs(device, sum, count, 2, signs);
    CHECK(is(device, sum, 2 * scale));
    CHECK(is(device, sum + last - 1, 2 * scale));
    CHECK(is(device, sum + last, -2 * scale));

    device->mix(device, &(hearsay_mix){sum, 2, sum, 0x1p-31F, x, NULL}, 1, count);
    CHECK(is(device, sum, 4 * scale));
    CHECK(is(device, sum + last - 1, 4 * scale));
    CHECK(is(device, sum + last, -4 * scale - 1));

    void *all[] = {x, sum, signs.scale, signs.bits, scratch};
    for (size_t i = 0; i < HS_COUNT(all); i++)
        device->release(device, all[i]);
}

/* One very long bf16 tensor, then a float. Each direction has its own memory, to halve the peak. */
static void check_flatten(hs_device *device, size_t count, bool back)
{
    const uint16_t one_and_a_half = 0x3fc0;
    size_t last = count - 1;
    float *flat = zeroed(device, count, sizeof *flat), *single = zeroed(device, 1, sizeof *single);
    uint16_t *halves = zeroed(device, last, sizeof *halves);
    hs_segment segments[] = {{halves, 0, last, HEARSAY_BFLOAT16},
                             {single, last, 1, HEARSAY_FLOAT32}};
    kernel_buffer table = kernel_input(device, segments, sizeof segments, 0);
    if (back) {
        set(device, flat + last - 1, 1.5F);
        set(device, flat + last, 7);
        device->unflatten(device, flat, (hs_range){0, count}, table.data, HS_COUNT(segments));
    } else {
        device->copy(device, halves + last - 1, &one_and_a_half, sizeof one_and_a_half);
        set(device, single, 7);
        device->flatten(device, flat, (hs_range){0, count}, table.data, HS_COUNT(segments));
    }
    CHECK(holds(device, flat + last - 2, (float[]){0, 1.5F, 7}, 3 * sizeof(float)));
    CHECK(holds(device, halves + last - 2, (uint16_t[]){0, one_and_a_half}, 2 * sizeof *halves));
    CHECK(is(device, single, 7));
    kernel_release(table, "the table");
    device->release(device, flat);
    device->release(device, single);
    device->release(device, halves);
}

KERNEL_TEST(kernels_long_vectors, kernels_handle_more_than_2_to_the_31_entries)
{
    const char *wanted = getenv("HEARSAY_TEST_HUGE");
    if (!wanted || strcmp(wanted, "1") != 0)
        kernel_skip("needs 9 GB for each device at once (18 GB on a GPU): set HEARSAY_TEST_HUGE=1");
    size_t count = ((size_t)1 << 31) + HS_BLOCK + 5;
    check_lone_entry(device, count, count - 1);
    check_signs_and_mix(device, count);
    check_flatten(device, count, false);
    check_flatten(device, count, true);
}
