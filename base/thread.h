/* Starts Hearsay's own threads without disturbing the program, and handles a thread's
 * floating-point environment and CPU affinity. */
#pragma once

#include "base/error.h"

#include <fenv.h>
#include <pthread.h>

/* Gives this thread the default rounding and subnormal numbers, so that all ranks compute the same
 * bits. Returns the environment that it had, for fesetenv. */
static inline fenv_t hs_thread_reset_fenv(void)
{
    fenv_t saved;
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
    return saved;
}

/* The new thread blocks every signal, so that signals go to the program's threads. It has the
 * default floating-point environment, whatever the caller's is. */
hearsay_status hs_start_thread(pthread_t *, const char *name, void *(*run)(void *), void *argument);

/* The cores on which the calling thread may run. */
typedef struct {
    int count;
    uint64_t identity; /* a hash of the set */
} hs_cores;

hs_cores hs_own_cores(void);
