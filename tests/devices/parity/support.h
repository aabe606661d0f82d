/* Support for the parity suites, in which each test runs on every device, with guard zones around
 * its buffers to show a write out of bounds.
 *
 * Criterion runs the tests on the CPU (scalar, AVX2 and threaded) and on the emulator.
 * tests/gpu-check runs them on a real GPU, and is built WITHOUT_CRITERION.
 */
#pragma once

#include "base/device.h"
#include "base/error.h"
#include "base/floats.h"
#include "base/memory.h"
#include "base/random.h"
#include "cpu/cpu.h"

#include <stdlib.h>

typedef void kernel_test(hs_device *device);

/* KERNEL_TEST defines a test for each device, and GPU_TEST a test for the GPU alone. In the body
 * that follows, the device is `device`. */
#ifdef WITHOUT_CRITERION
void kernel_register(const char *name, kernel_test *);

#define GPU_TEST(suite, name)                                                                      \
    static kernel_test name;                                                                       \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        kernel_register(#suite "/" #name, name);                                                   \
    }                                                                                              \
    static void name(hs_device *device)

#define KERNEL_TEST GPU_TEST
#define SUITE(name, ...) struct name
#else
#include "tests/support/suite.h"

#define GPU_TEST(suite, name)                                                                      \
    static kernel_test name;                                                                       \
    Test(suite, name##_emulated)                                                                   \
    {                                                                                              \
        kernel_run_on_gpu(name);                                                                   \
    }                                                                                              \
    static void name(hs_device *device)

#define KERNEL_TEST(suite, name)                                                                   \
    static kernel_test name;                                                                       \
    Test(suite, name##_scalar)                                                                     \
    {                                                                                              \
        name(hs_cpu_scalar());                                                                     \
    }                                                                                              \
    Test(suite, name##_avx2)                                                                       \
    {                                                                                              \
        if (!hs_cpu_avx2())                                                                        \
            kernel_skip("this processor has no AVX2");                                             \
        name(hs_cpu_avx2());                                                                       \
    }                                                                                              \
    Test(suite, name##_threads)                                                                    \
    {                                                                                              \
        kernel_run_on_threads(name);                                                               \
    }                                                                                              \
    GPU_TEST(suite, name)
#endif

void kernel_run_on_gpu(kernel_test *);
void kernel_run_on_threads(kernel_test *);

/* Ends the test. Whichever program runs the suite defines it. */
_Noreturn void kernel_stop(bool failed, const char *why);

_Noreturn void kernel_fail(const char *format, ...) HS_PRINTF(1);
#define kernel_skip(why) kernel_stop(false, why)
#define CHECK(...)                                                                                 \
    ((__VA_ARGS__) ? (void)0 : kernel_fail("%s:%d: %s", __FILE__, __LINE__, #__VA_ARGS__))

/* Names the case that a loop is at, for the messages of the checks that follow. */
void kernel_case(const char *format, ...) HS_PRINTF(1);

/* Sizes to test: 1, and either side of every vector width, warp, strip, run, tile and block. */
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

/* Allocates zeroed host memory, which the caller frees. */
void *kernel_host_memory(size_t count, size_t size);

/* Finite, of both signs and many exponents, so that a change in the order of rounding shows. */
float kernel_random_float(uint64_t seed, size_t i);
float *kernel_random_floats(uint64_t seed, size_t count);

/* The same, with one in four a zero, subnormal, huge, infinite or NaN. */
float *kernel_special_floats(uint64_t seed, size_t count);
