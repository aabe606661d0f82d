/* The CUDA driver, as far as the process has loaded it. */
#include "gpu/device.cuh"

#include <dlfcn.h>

template <typename Function> static bool find(void *library, const char *name, Function *function)
{
    *function = (Function)dlsym(library, name);
    return *function != NULL;
}

bool hs_driver_open(hs_driver *driver)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    driver->library = library;
    if (library && find(library, "cuDeviceGet", &driver->get_device) &&
        find(library, "cuDevicePrimaryCtxRetain", &driver->retain_context) &&
        find(library, "cuDevicePrimaryCtxRelease_v2", &driver->release_context) &&
        find(library, "cuCtxPushCurrent_v2", &driver->push_context) &&
        find(library, "cuCtxPopCurrent_v2", &driver->pop_context) &&
        find(library, "cuPointerGetAttributes", &driver->describe_pointer))
        return true;
    hs_driver_close(driver);
    return false;
}

void hs_driver_close(hs_driver *driver)
{
    if (driver->library)
        dlclose(driver->library);
    driver->library = NULL;
}

/* The runtime would start a driver that is loaded but unused. The driver itself just refuses. */
int hs_gpu_of(const void *pointer)
{
    hs_driver driver;
    if (!hs_driver_open(&driver))
        return -1;
    unsigned type = 0;
    int ordinal = -1;
    CUpointer_attribute questions[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                       CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *answers[] = {&type, &ordinal};
    CUresult result = driver.describe_pointer(2, questions, answers, (CUdeviceptr)pointer);
    hs_driver_close(&driver);
    return result == CUDA_SUCCESS && type == CU_MEMORYTYPE_DEVICE ? ordinal : -1;
}
