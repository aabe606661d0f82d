/* What a build without CUDA has in place of the GPU. */
#include "base/error.h"
#include "gpu/gpu.h"

int hs_gpu_of(const void *pointer)
{
    return -1;
}

hearsay_status hs_gpu_open(hs_device **device, int ordinal)
{
    *device = NULL;
    return hs_fail(HEARSAY_ERROR_SYSTEM, "this build of Hearsay has no CUDA");
}

void hs_gpu_close(hs_device *device)
{
}
