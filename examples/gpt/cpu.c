/* The operations on the CPU: a loop for each. */
#include "operations.h"

#define LOOP(name, arguments)                                                                      \
    static void name##_all(arguments a, int count)                                                 \
    {                                                                                              \
        for (int i = 0; i < count; i++)                                                            \
            name(a, i);                                                                            \
    }
OPERATIONS(LOOP)

#define ENTRY(name, arguments) name##_all,
const operations cpu_operations = {OPERATIONS(ENTRY)};
