/* Implements gpu/gpu.h in a build without CUDA: it can recognise GPU memory, but opens no GPU. */
#include "base/error.h"
#include "gpu/gpu.h"
#include "gpu/loaded_driver.h"

/* The program may use CUDA even so, and its GPU pointers must then lead to an error and not to a
 * crash. There is no CUDA header here, so the constants are copied from the driver's ABI. */
int hs_gpu_of(const void *pointer)
{
    enum { MEMORY_TYPE = 2, DEVICE_ORDINAL = 9, DEVICE_MEMORY = 2 };
    typedef int query(unsigned n, int *attributes, void **values, unsigned long long pointer);
    static query *_Atomic cache; /* stays valid, because the driver's handle is never closed */
    static atomic_ullong absent_after;
    query *describe = cache;
    void *driver = describe ? NULL : hs_loaded_driver(&absent_after);
    if (driver)
        cache = describe = (query *)dlsym(driver, "cuPointerGetAttributes");
    int type = 0, ordinal = -1;
    if (describe)
        describe(2, (int[]){MEMORY_TYPE, DEVICE_ORDINAL}, (void *[]){&type, &ordinal},
                 (uintptr_t)pointer);
    return type == DEVICE_MEMORY ? ordinal : -1;
}

bool hs_gpu_is_one_allocation(const void *pointer, size_t bytes)
{
    return true;
}

hearsay_status hs_gpu_list_visible(hs_gpu_visible *visible)
{
    return hs_fail(HEARSAY_ERROR_SYSTEM,
                   "no usable GPU: this build of Hearsay has no CUDA. Build it with nvcc on PATH");
}

hearsay_status hs_gpu_open(hs_device **device, int ordinal)
{
    *device = NULL;
    return hs_gpu_list_visible(NULL);
}

void hs_gpu_close(hs_device *device)
{
}
