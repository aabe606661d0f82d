/* What a build without CUDA has in place of the GPU. */
#include "base/error.h"
#include "gpu/gpu.h"

int hs_gpu_of(const void *pointer)
{
    return -1;
}

bool hs_gpu_is_one_allocation(const void *pointer, size_t bytes)
{
    return false;
}

hearsay_status hs_gpu_survey(hs_gpu_view *view)
{
    return hs_fail(HEARSAY_ERROR_SYSTEM,
                   "no usable GPU: this build of Hearsay has no CUDA. Build it with nvcc on PATH");
}

hearsay_status hs_gpu_open(hs_device **device, int ordinal)
{
    *device = NULL;
    return hs_gpu_survey(NULL);
}

void hs_gpu_close(hs_device *device)
{
}
