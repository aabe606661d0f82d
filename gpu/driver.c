#include "gpu/driver.h"

#include "base/memory.h"
#include "gpu/gpu.h"
#include "gpu/loaded_driver.h"

#define FIND(field, name) (driver->field = (__typeof__(driver->field))dlsym(library, name))

/* After a success the handle is never closed, which keeps the function pointers valid. */
static bool resolve(hs_driver *driver)
{
    static atomic_ullong absent_after;
    void *library = hs_loaded_driver(&absent_after);
    if (library && FIND(get_device, "cuDeviceGet") &&
        FIND(retain_context, "cuDevicePrimaryCtxRetain") &&
        FIND(release_context, "cuDevicePrimaryCtxRelease_v2") &&
        FIND(push_context, "cuCtxPushCurrent_v2") && FIND(pop_context, "cuCtxPopCurrent_v2") &&
        FIND(describe_pointer, "cuPointerGetAttributes"))
        return true;
    if (library)
        dlclose(library);
    return false;
}

/* Threads that race on the first call each resolve the functions, and the first to finish fills the
 * cache. A mutex held over dlopen could deadlock with a caller in a library's constructor. */
bool hs_driver_open(hs_driver *driver)
{
    static hs_driver cache;
    static atomic_bool is_claimed, is_cached;
    if (atomic_load(&is_cached)) {
        *driver = cache;
        return true;
    }
    bool found = resolve(driver);
    if (found && !atomic_exchange(&is_claimed, true)) {
        cache = *driver;
        atomic_store(&is_cached, true);
    }
    return found;
}

/* The GPU allocation that holds a pointer. */
typedef struct {
    int ordinal;
    CUdeviceptr start;
    size_t bytes;
} allocation;

static const allocation ON_THE_HOST = {.ordinal = -1};

/* This asks the driver because the CUDA runtime would initialise a driver that is loaded but
 * unused. An uninitialised driver returns an error, which here means host memory. */
static allocation locate(const void *pointer)
{
    hs_driver driver;
    if (!hs_driver_open(&driver))
        return ON_THE_HOST;
    unsigned type = 0;
    allocation found = ON_THE_HOST;
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&type, &found.ordinal, &found.start, &found.bytes};
    CUresult result =
        driver.describe_pointer(HS_COUNT(attributes), attributes, values, (CUdeviceptr)pointer);
    return result == CUDA_SUCCESS && type == CU_MEMORYTYPE_DEVICE ? found : ON_THE_HOST;
}

int hs_gpu_of(const void *pointer)
{
    return locate(pointer).ordinal;
}

bool hs_gpu_is_one_allocation(const void *pointer, size_t bytes)
{
    allocation found = locate(pointer);
    return (CUdeviceptr)pointer + bytes <= found.start + found.bytes;
}
