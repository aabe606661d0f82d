/* Runs a case on every device, with buffers that show a write out of bounds. */
#pragma once

#include "base/device.h"
#include "base/floats.h"
#include "base/memory.h"
#include "base/random.h"
#include "cpu/cpu.h"

#include <criterion/criterion.h>
#include <stdlib.h>

/* Defines one test for each device. The body that follows sees it as `device`. */
#define KERNEL_TEST(suite, name)                                                                   \
    static void name(hs_device *device);                                                           \
    Test(suite, name##_plain)                                                                      \
    {                                                                                              \
        name(hs_cpu_plain());                                                                      \
    }                                                                                              \
    Test(suite, name##_avx2)                                                                       \
    {                                                                                              \
        if (!hs_cpu_avx2())                                                                        \
            cr_skip_test("this processor has no AVX2");                                            \
        name(hs_cpu_avx2());                                                                       \
    }                                                                                              \
    Test(suite, name##_gpu)                                                                        \
    {                                                                                              \
        kernel_run_on_gpu(name);                                                                   \
    }                                                                                              \
    static void name(hs_device *device)

/* Skips the test, with the reason, if there is no GPU. */
void kernel_run_on_gpu(void (*body)(hs_device *));

/* Names the case that a loop is at, for the messages of the checks that follow. */
void kernel_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* 1, and either side of every vector width, warp, strip, run, tile and block. */
extern const size_t kernel_sizes[];
extern const size_t kernel_size_count;

/* `bytes` of the device's memory at `data`, between guard zones. */
typedef struct {
    hs_device *device;
    void *memory, *data;
    size_t before, bytes, after;
} kernel_buffer;

/* `data` is `shift` bytes past a 16-byte boundary. NULL contents mean junk. */
kernel_buffer kernel_output(hs_device *, const void *contents, size_t bytes, size_t shift);

/* The same with no guard zone after it, so that a sanitizer sees a read past the end. */
kernel_buffer kernel_input(hs_device *, const void *contents, size_t bytes, size_t shift);

/* Each waits for the device, checks the guard zones and releases the buffer. */
void kernel_release(kernel_buffer, const char *what);
void kernel_expect_bytes(kernel_buffer, const void *expected, const char *what);
/* Bit for bit, except that any NaN matches any other: arithmetic does not fix a NaN's bits. */
void kernel_expect_floats(kernel_buffer, const float *expected, const char *what);

/* The host's memory, zeroed, for `free`. */
void *kernel_host_memory(size_t count, size_t size);

/* Finite, of both signs and many exponents, so that a change in the order of rounding shows. */
float kernel_random_float(uint64_t seed, size_t i);
float *kernel_random_floats(uint64_t seed, size_t count);

/* The same, with one in four a zero, subnormal, huge, infinite or NaN. */
float *kernel_awkward_floats(uint64_t seed, size_t count);
