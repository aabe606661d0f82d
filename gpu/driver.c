#include "gpu/driver.h"

#include "base/memory.h"
#include "gpu/gpu.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>

#define FIND(driver, field, name)                                                                  \
    ((driver)->field = (__typeof__((driver)->field))dlsym((driver)->library, name))

bool hs_driver_open(hs_driver *driver)
{
    driver->library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    bool found = driver->library && FIND(driver, get_device, "cuDeviceGet") &&
                 FIND(driver, retain_context, "cuDevicePrimaryCtxRetain") &&
                 FIND(driver, release_context, "cuDevicePrimaryCtxRelease_v2") &&
                 FIND(driver, push_context, "cuCtxPushCurrent_v2") &&
                 FIND(driver, pop_context, "cuCtxPopCurrent_v2") &&
                 FIND(driver, describe_pointer, "cuPointerGetAttributes");
    if (!found)
        hs_driver_close(driver);
    return found;
}

void hs_driver_close(hs_driver *driver)
{
    if (driver->library)
        dlclose(driver->library);
    driver->library = NULL;
}

static const hs_allocation ON_THE_HOST = {.ordinal = -1};

/* The runtime would start a driver that is loaded but unused. The driver itself just refuses. */
hs_allocation hs_driver_locate(const hs_driver *driver, const void *pointer)
{
    unsigned type = 0;
    hs_allocation found = ON_THE_HOST;
    CUpointer_attribute questions[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *answers[] = {&type, &found.ordinal, &found.start, &found.bytes};
    CUresult result =
        driver->describe_pointer(HS_COUNT(questions), questions, answers, (CUdeviceptr)pointer);
    return result == CUDA_SUCCESS && type == CU_MEMORYTYPE_DEVICE ? found : ON_THE_HOST;
}

static int count_loads(struct dl_phdr_info *first, size_t size, void *loads)
{
    *(unsigned long long *)loads = first->dlpi_adds;
    return 1;
}

/* To learn that the driver is not loaded, dlopen searches the disk. So it is asked again only when
 * the process has loaded something. */
static hs_allocation locate(const void *pointer)
{
    static atomic_ullong absent_after;
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (loads > 0 && loads == atomic_load(&absent_after))
        return ON_THE_HOST;
    hs_driver driver;
    if (!hs_driver_open(&driver)) {
        atomic_store(&absent_after, loads);
        return ON_THE_HOST;
    }
    hs_allocation found = hs_driver_locate(&driver, pointer);
    hs_driver_close(&driver);
    return found;
}

int hs_gpu_of(const void *pointer)
{
    return locate(pointer).ordinal;
}

bool hs_gpu_is_one_allocation(const void *pointer, size_t bytes)
{
    hs_allocation found = locate(pointer);
    return (CUdeviceptr)pointer + bytes <= found.start + found.bytes;
}
