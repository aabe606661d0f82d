/* The operations on a GPU: a kernel for each. */
#include "launch.cuh"
#include "operations.h"

#define KERNEL(name, arguments)                                                                    \
    static __global__ void name##_all(arguments a, int count)                                      \
    {                                                                                              \
        FOR_EACH (i, count)                                                                        \
            name(a, i);                                                                            \
    }
OPERATIONS(KERNEL)

#define ENTRY(name, arguments) [](arguments a, int count) { launch(name##_all, count, a, count); },
const operations cuda_operations = {OPERATIONS(ENTRY)};
