/* Finds the CUDA driver if the process has loaded it. Builds with and without CUDA both ask this
 * for every pointer that a program gives, so the answer must be cheap where there is no driver. */
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>

static inline int hs_count_loads(struct dl_phdr_info *first, size_t size, void *loads)
{
    *(unsigned long long *)loads = first->dlpi_adds;
    return 1;
}

/* Returns a handle, or NULL. To learn that the driver is not loaded, dlopen searches the disk. So
 * after a failure it is asked again only when the process has loaded another library. The caller
 * keeps `absent_after` for that, starting from 0. */
static inline void *hs_loaded_driver(atomic_ullong *absent_after)
{
    unsigned long long loads = 0;
    dl_iterate_phdr(hs_count_loads, &loads);
    if (loads > 0 && loads == atomic_load(absent_after))
        return NULL;
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        atomic_store(absent_after, loads);
    return library;
}
