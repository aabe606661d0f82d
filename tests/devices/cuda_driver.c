/* How gpu/driver.c and gpu/stub.c find the CUDA driver. Both are compiled here under other names,
 * with a dlopen that counts its calls and can hide the emulator's driver. Each test runs in a
 * process of its own, and so starts with empty caches. */
#include "tests/support/suite.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

static atomic_int opens;
static bool is_hidden;

static void *counted_dlopen(const char *name, int flags)
{
    cr_expect(flags & RTLD_NOLOAD, "Hearsay would load %s", name);
    opens++;
    return is_hidden ? NULL : dlopen(name, flags);
}

#define dlopen counted_dlopen
#define hs_driver_open counted_driver_open
#define hs_gpu_list_visible counted_list_visible
#define hs_gpu_open counted_open
#define hs_gpu_close counted_close

#define hs_gpu_of driver_gpu_of
#define hs_gpu_is_one_allocation driver_is_one_allocation
#include "gpu/driver.c" // NOLINT(bugprone-suspicious-include)
#undef hs_gpu_of
#undef hs_gpu_is_one_allocation

#define hs_gpu_of counted_stub_gpu_of
#define hs_gpu_is_one_allocation counted_stub_is_one_allocation
int hs_gpu_of(const void *pointer);
bool hs_gpu_is_one_allocation(const void *pointer, size_t bytes);
#include "gpu/stub.c" // NOLINT(bugprone-suspicious-include)
#undef dlopen

SUITE(cuda_driver, QUICK);

static void *allocate_on_gpu_1(void)
{
    void *memory;
    cr_assert(cudaSetDevice(1) == cudaSuccess && cudaMalloc(&memory, 8) == cudaSuccess);
    return memory;
}

Test(cuda_driver, is_opened_once_for_any_number_of_pointers)
{
    void *memory = allocate_on_gpu_1();
    for (int i = 0; i < 10; i++) {
        cr_expect(driver_gpu_of(memory) == 1 && driver_gpu_of(&memory) == -1);
        cr_expect(driver_is_one_allocation(memory, 8) && !driver_is_one_allocation(memory, 9));
    }
    cr_expect_eq(opens, 1);
}

Test(cuda_driver, is_opened_once_in_a_build_without_cuda)
{
    void *memory = allocate_on_gpu_1();
    for (int i = 0; i < 10; i++)
        cr_expect(counted_stub_gpu_of(memory) == 1 && counted_stub_gpu_of(&memory) == -1);
    cr_expect_eq(opens, 1);
}

Test(cuda_driver, is_found_if_the_program_loads_it_later)
{
    void *memory = allocate_on_gpu_1();
    is_hidden = true;
    cr_expect(driver_gpu_of(memory) == -1 && driver_gpu_of(memory) == -1);
    cr_expect(counted_stub_gpu_of(memory) == -1 && counted_stub_gpu_of(memory) == -1);
    cr_expect_eq(opens, 2, "one searched again, although nothing had been loaded");

    /* The emulator's driver is linked in, so another library must raise the count of loads. */
    is_hidden = false;
    cr_assert_not_null(dlopen(BUILD_DIR "/emulator/libcublas.so.0", RTLD_NOW));
    cr_expect(driver_gpu_of(memory) == 1 && counted_stub_gpu_of(memory) == 1);
}

enum { THREADS = 8 };

static pthread_barrier_t start;
static atomic_int wrong_answers;

static void *look_up(void *memory)
{
    pthread_barrier_wait(&start);
    for (int i = 0; i < 100; i++)
        wrong_answers += driver_gpu_of(memory) != 1 || counted_stub_gpu_of(memory) != 1;
    return NULL;
}

Test(cuda_driver, threads_may_race_on_the_first_call)
{
    void *memory = allocate_on_gpu_1();
    pthread_t threads[THREADS];
    pthread_barrier_init(&start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, look_up, memory), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    cr_expect_eq(wrong_answers, 0);
}
