#include "tests/devices/parity/support.h"

#include "gpu/gpu.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

enum { GUARD = 256, JUNK = 0xa5 };

#define NEAR(size) (size) - 1, (size), (size) + 1

const size_t kernel_sizes[] = {
    1,         2,         NEAR(4),    NEAR(8),    NEAR(32),   NEAR(128),
    NEAR(256), NEAR(512), NEAR(1024), NEAR(4096), NEAR(8192), NEAR(HS_BLOCK),
};
const size_t kernel_size_count = HS_COUNT(kernel_sizes);

static char current_case[256];

void kernel_case(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current_case, sizeof current_case, format, arguments);
    va_end(arguments);
}

void kernel_fail(const char *format, ...)
{
    char what[512], why[HS_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    snprintf(why, sizeof why, "%s: %s (last error: %s)", current_case, what, hearsay_last_error());
    kernel_stop(true, why);
}

void kernel_run_on_gpu(kernel_test *body)
{
    hs_device *device;
    current_case[0] = '\0';
    CHECK(hs_gpu_open(&device, 0) == HEARSAY_OK);
    body(device);
    hs_gpu_close(device);
}

void kernel_run_on_threads(kernel_test *body)
{
    hs_device *device;
    CHECK(hs_cpu_open(&device, 3, HS_BLOCK) == HEARSAY_OK);
    body(device);
    hs_cpu_close(device);
}

void *kernel_host_memory(size_t count, size_t size)
{
    void *memory = hs_allocate(count, size, "a test's data");
    CHECK(memory);
    return memory;
}

static kernel_buffer upload(hs_device *device, const void *contents, size_t bytes, size_t shift,
                            size_t after)
{
    size_t total = GUARD + shift + bytes + after;
    char *memory = device->allocate(device, total, "a test's buffer");
    CHECK(memory);
    size_t before = GUARD + shift;
    char *image = kernel_host_memory(total, 1);
    memset(image, JUNK, total);
    if (contents)
        memcpy(image + before, contents, bytes);
    device->copy(device, memory, image, total);
    free(image);
    return (kernel_buffer){device, memory, memory + before, before, bytes, after};
}

kernel_buffer kernel_output(hs_device *device, const void *contents, size_t bytes, size_t shift)
{
    return upload(device, contents, bytes, shift, GUARD);
}

kernel_buffer kernel_input(hs_device *device, const void *contents, size_t bytes, size_t shift)
{
    return upload(device, contents, bytes, shift, 0);
}

/* Releases the buffer and checks its guard zones. Returns a host copy, zones included, to free. */
static unsigned char *download(kernel_buffer b, const char *what)
{
    size_t total = b.before + b.bytes + b.after;
    unsigned char *image = kernel_host_memory(total, 1);
    b.device->copy(b.device, image, b.memory, total);
    CHECK(b.device->wait(b.device) == HEARSAY_OK);
    b.device->release(b.device, b.memory);
    for (size_t i = 0; i < b.before; i++)
        if (image[i] != JUNK)
            kernel_fail("a write %zu bytes before %s", b.before - i, what);
    for (size_t i = 0; i < b.after; i++)
        if (image[b.before + b.bytes + i] != JUNK)
            kernel_fail("a write %zu bytes after %s", i, what);
    return image;
}

void kernel_release(kernel_buffer b, const char *what)
{
    free(download(b, what));
}

void kernel_expect_bytes(kernel_buffer b, const void *expected, const char *what)
{
    unsigned char *image = download(b, what);
    const unsigned char *got = image + b.before, *wanted = expected;
    if (memcmp(got, wanted, b.bytes) != 0) {
        size_t i = 0;
        while (got[i] == wanted[i])
            i++;
        kernel_fail("byte %zu of %s is 0x%02x, not 0x%02x", i, what, got[i], wanted[i]);
    }
    free(image);
}

void kernel_expect_floats(kernel_buffer b, const float *expected, const char *what)
{
    unsigned char *image = download(b, what);
    for (size_t i = 0; i < b.bytes / sizeof(float); i++) {
        float got;
        memcpy(&got, image + b.before + i * sizeof got, sizeof got);
        if (hs_bits(got) != hs_bits(expected[i]) && !(isnan(got) && isnan(expected[i])))
            kernel_fail("entry %zu of %s is %a, not %a", i, what, got, expected[i]);
    }
    free(image);
}

float kernel_random_float(uint64_t seed, size_t i)
{
    uint64_t random = hs_random(seed, i);
    uint32_t exponent = 120 + (uint32_t)(random >> 32) % 12;
    return hs_from_bits(((uint32_t)random & 0x807fffffU) | exponent << 23);
}

float *kernel_random_floats(uint64_t seed, size_t count)
{
    float *values = kernel_host_memory(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = kernel_random_float(seed, i);
    return values;
}

float *kernel_special_floats(uint64_t seed, size_t count)
{
    const float special[] = {0, FLT_TRUE_MIN, FLT_MIN / 3, FLT_MIN, FLT_MAX, INFINITY, NAN};
    float *values = kernel_random_floats(seed, count);
    for (size_t i = 0; i < count; i++) {
        uint64_t random = hs_random(~seed, i);
        if (random % 4 == 0)
            values[i] = copysignf(special[random / 4 % HS_COUNT(special)], values[i]);
    }
    return values;
}
