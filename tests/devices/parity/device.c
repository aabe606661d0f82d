/* Tests a device's memory operations, and a GPU's asynchronous copies to and from the host. */
#include "tests/devices/parity/support.h"

#include "gpu/gpu.h"

SUITE(kernels_device, QUICK);

KERNEL_TEST(kernels_device, memory_is_zeroed_even_when_reused)
{
    enum { BYTES = 5000 };
    char zeros[BYTES] = {0}, bytes[BYTES];
    for (int turn = 0; turn < 3; turn++) {
        void *memory = device->allocate(device, BYTES, "a buffer");
        CHECK(memory);
        memset(bytes, 1, BYTES);
        device->copy(device, bytes, memory, BYTES);
        CHECK(memcmp(bytes, zeros, BYTES) == 0);
        memset(bytes, 1, BYTES);
        device->copy(device, memory, bytes, BYTES);
        device->release(device, memory);
    }
    CHECK(device->wait(device) == HEARSAY_OK);
}

KERNEL_TEST(kernels_device, copy_and_clear_change_only_their_range)
{
    float *values = kernel_random_floats(1, 100);
    kernel_buffer from = kernel_input(device, values, 399, 1);
    kernel_buffer to = kernel_output(device, NULL, 399, 2);
    device->copy(device, to.data, from.data, 399);
    kernel_expect_bytes(to, values, "the copy");
    kernel_expect_bytes(from, values, "the original");
    kernel_buffer part = kernel_output(device, values, 399, 1);
    device->clear(device, (char *)part.data + 3, 201);
    kernel_expect_bytes(part, (char *)memset((char *)values + 3, 0, 201) - 3, "a cleared stretch");
    free(values);
}

KERNEL_TEST(kernels_device, empty_work_does_nothing)
{
    void *nothing = device->allocate(device, 0, "nothing");
    CHECK(nothing);
    kernel_buffer out = kernel_output(device, NULL, 0, sizeof(float));
    hearsay_mix mix = {.out = out.data, .b = 2, .q = out.data};
    device->copy(device, NULL, NULL, 0);
    device->mix(device, &mix, 1, 0);
    device->mix(device, &mix, 0, 10);
    device->flatten(device, out.data, (hs_range){0, 0}, nothing, 0);
    device->unflatten(device, out.data, (hs_range){0, 0}, nothing, 0);
    device->add_sparse(device, out.data, 0, 1, (hs_sparse){0});
    device->release(device, nothing);
    device->release(device, NULL);
    kernel_release(out, "an empty vector");
}

GPU_TEST(kernels_device, the_gpu_stays_usable_after_running_out_of_memory)
{
    CHECK(!device->allocate(device, (size_t)1 << 50, "the elephant"));
    CHECK(strstr(hearsay_last_error(), "out of memory on GPU 0"));
    CHECK(strstr(hearsay_last_error(), "the elephant"));
    CHECK(device->wait(device) == HEARSAY_OK);
    kernel_release(kernel_output(device, NULL, 8, 0), "a later buffer");
}

GPU_TEST(kernels_device, gpu_pointers_and_allocation_bounds_are_recognised)
{
    kernel_buffer buffer = kernel_output(device, NULL, 8, 3);
    CHECK(hs_gpu_of(buffer.data) == 0 && hs_gpu_of(&buffer) == -1 && hs_gpu_of(NULL) == -1);
    CHECK(hs_gpu_is_one_allocation(buffer.data, 8));
    CHECK(!hs_gpu_is_one_allocation(buffer.data, (size_t)1 << 44));
    CHECK(!hs_gpu_is_one_allocation(&buffer, 1));
    kernel_release(buffer, "the buffer");
}

GPU_TEST(kernels_device, a_gpu_that_is_not_there_does_not_open)
{
    const int ordinals[] = {-1, 1000};
    for (size_t i = 0; i < HS_COUNT(ordinals); i++) {
        hs_device *other = device;
        CHECK(hs_gpu_open(&other, ordinals[i]) == HEARSAY_ERROR_SYSTEM && !other);
        CHECK(strstr(hearsay_last_error(), "there is no GPU"));
        hs_gpu_close(other);
    }
}

static void await_event(hs_device *device, hs_event *event)
{
    for (bool complete = false; !complete;)
        CHECK(device->copy_engine->poll(device, event, &complete) == HEARSAY_OK);
}

GPU_TEST(kernels_device, an_async_copy_waits_for_earlier_kernels)
{
    enum { COUNT = 50000, BYTES = COUNT * sizeof(float) };
    const hs_copy_engine *copy_engine = device->copy_engine;
    float *values = kernel_random_floats(1, COUNT), *pages = hs_map_pages(BYTES, "pages");
    hs_event *event;
    CHECK(pages && copy_engine->pin(device, pages, BYTES) == HEARSAY_OK);
    CHECK(copy_engine->open_event(device, &event) == HEARSAY_OK && hs_gpu_of(pages) == -1);
    kernel_buffer x = kernel_output(device, values, BYTES, 0);
    kernel_buffer y = kernel_output(device, NULL, BYTES, 0);
    hs_bytes_copied before = copy_engine->bytes_copied(device);

    device->mix(device, &(hearsay_mix){y.data, .b = 2, .q = x.data}, 1, COUNT);
    copy_engine->download(device, pages, y.data, BYTES, event);
    await_event(device, event);
    device->mix(device, &(hearsay_mix){y.data, .b = 1, .q = x.data}, 1, COUNT);
    copy_engine->upload(device, x.data, pages, BYTES, event);
    await_event(device, event);

    hs_bytes_copied after = copy_engine->bytes_copied(device);
    CHECK(after.down - before.down == BYTES && after.up - before.up == BYTES);
    kernel_expect_floats(y, values, "what a kernel read before the upload");
    for (size_t i = 0; i < COUNT; i++)
        values[i] *= 2;
    kernel_expect_floats(x, values, "what went down and up");
    copy_engine->close_event(device, event);
    copy_engine->unpin(device, pages);
    hs_unmap_pages(pages, BYTES);
    free(values);
}
