/* What a build without CUDA has in place of the GPU, under other names so as to link beside it. */
#define hs_gpu_of absent_gpu_of
#define hs_gpu_is_one_allocation absent_gpu_is_one_allocation
#define hs_gpu_list_visible absent_gpu_survey
#define hs_gpu_open absent_gpu_open
#define hs_gpu_close absent_gpu_close
#include "gpu/stub.c" // NOLINT(bugprone-suspicious-include)

#include "tests/support/process.h"

#include <cuda_runtime_api.h>

SUITE(without_cuda, QUICK);

Test(without_cuda, a_device_pointer_is_known_for_one_and_its_gpu_does_not_open)
{
    void *memory;
    hs_device *device;
    cr_assert(cudaSetDevice(1) == cudaSuccess && cudaMalloc(&memory, 8) == cudaSuccess);
    cr_expect(hs_gpu_of(memory) == 1 && hs_gpu_of(&memory) == -1);
    cr_expect_eq(hs_gpu_open(&device, 1), HEARSAY_ERROR_SYSTEM);
    expect_text(hearsay_last_error(), "this build of Hearsay has no CUDA");
}
