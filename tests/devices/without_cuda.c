/* Tests the stub that replaces the GPU backend in a build without CUDA. The stub is included here
 * under other names, so that it links beside the real backend. */
#define hs_gpu_of without_cuda_gpu_of
#define hs_gpu_is_one_allocation without_cuda_gpu_is_one_allocation
#define hs_gpu_list_visible without_cuda_gpu_list_visible
#define hs_gpu_open without_cuda_gpu_open
#define hs_gpu_close without_cuda_gpu_close
#include "gpu/stub.c" // NOLINT(bugprone-suspicious-include)

#include "tests/support/process.h"

#include <cuda_runtime_api.h>

SUITE(without_cuda, QUICK);

Test(without_cuda, the_stub_recognises_a_gpu_pointer_and_refuses_to_open_the_gpu)
{
    void *memory;
    hs_device *device;
    cr_assert(cudaSetDevice(1) == cudaSuccess && cudaMalloc(&memory, 8) == cudaSuccess);
    cr_expect(hs_gpu_of(memory) == 1 && hs_gpu_of(&memory) == -1);
    cr_expect_eq(hs_gpu_open(&device, 1), HEARSAY_ERROR_SYSTEM);
    expect_text(hearsay_last_error(), "this build of Hearsay has no CUDA");
}
