/* A device's memory, and finding a GPU. */
#include "tests/unit/kernels_support.h"

#include "gpu/gpu.h"

#include <dlfcn.h>

KERNEL_TEST(kernels_device, memory_is_zeroed_even_when_reused)
{
    enum { BYTES = 5000 };
    char zeros[BYTES] = {0}, bytes[BYTES];
    for (int turn = 0; turn < 3; turn++) {
        void *memory = device->allocate(device, BYTES, "a buffer");
        cr_assert_not_null(memory);
        memset(bytes, 1, BYTES);
        device->copy(device, bytes, memory, BYTES);
        cr_assert_arr_eq(bytes, zeros, BYTES);
        memset(bytes, 1, BYTES);
        device->copy(device, memory, bytes, BYTES);
        device->release(device, memory);
    }
    cr_assert_eq(device->wait(device), HEARSAY_OK);
}

KERNEL_TEST(kernels_device, copies_within_the_device)
{
    float *values = kernel_random_floats(1, 100);
    kernel_buffer from = kernel_input(device, values, 399, 1);
    kernel_buffer to = kernel_output(device, NULL, 399, 2);
    device->copy(device, to.data, from.data, 399);
    kernel_expect_bytes(to, values, "the copy");
    kernel_expect_bytes(from, values, "the original");
    free(values);
}

KERNEL_TEST(kernels_device, empty_work_does_nothing)
{
    void *nothing = device->allocate(device, 0, "nothing");
    cr_assert_not_null(nothing);
    kernel_buffer out = kernel_output(device, NULL, 0, sizeof(float));
    hs_mix mix = {.out = out.data, .b = 2, .q = out.data};
    device->copy(device, NULL, NULL, 0);
    device->mix(device, &mix, 1, 0);
    device->mix(device, &mix, 0, 10);
    device->flatten(device, out.data, 0, nothing, 0);
    device->unflatten(device, out.data, 0, nothing, 0);
    device->add_sparse(device, out.data, 0, 1, (hs_sparse){0});
    device->release(device, nothing);
    device->release(device, NULL);
    kernel_release(out, "an empty vector");
}

static void run_out_of_memory(hs_device *device)
{
    cr_assert_null(device->allocate(device, (size_t)1 << 50, "the elephant"));
    cr_assert(strstr(hearsay_last_error(), "the elephant"), "%s", hearsay_last_error());
    cr_assert_eq(device->wait(device), HEARSAY_OK);
    kernel_release(kernel_output(device, NULL, 8, 0), "a later buffer");
}

Test(kernels_device, a_gpu_outlives_running_out_of_memory)
{
    kernel_run_on_gpu(run_out_of_memory);
}

static void tell_memory_apart(hs_device *device)
{
    kernel_buffer buffer = kernel_output(device, NULL, 8, 3);
    cr_assert_eq(hs_gpu_of(buffer.data), 0);
    cr_assert_eq(hs_gpu_of(&buffer), -1);
    kernel_release(buffer, "the buffer");
}

Test(kernels_device, a_gpu_knows_its_memory)
{
    kernel_run_on_gpu(tell_memory_apart);
}

Test(kernels_device, asking_about_host_memory_loads_no_driver)
{
    if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD))
        cr_skip_test("the CUDA driver is already loaded");
    int local = 0;
    cr_assert_eq(hs_gpu_of(&local), -1);
    cr_assert_eq(hs_gpu_of(NULL), -1);
    cr_assert_null(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD));
}

Test(kernels_device, opening_a_gpu_that_is_not_there_fails)
{
    const int ordinals[] = {-1, 1000};
    for (size_t i = 0; i < HS_COUNT(ordinals); i++) {
        hs_device *device = hs_cpu_plain();
        cr_assert_eq(hs_gpu_open(&device, ordinals[i]), HEARSAY_ERROR_SYSTEM);
        cr_assert_null(device);
        cr_assert_str_not_empty(hearsay_last_error());
        hs_gpu_close(device);
    }
}
