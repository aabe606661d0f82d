/* Starts Hearsay's own threads without disturbing the program, and reads a thread's CPU
 * affinity. */
#pragma once

#include "base/error.h"

#include <pthread.h>

/* The new thread blocks every signal, so that signals go to the program's threads. It has the
 * default floating-point environment, whatever the caller's is. */
hearsay_status hs_start_thread(pthread_t *, const char *name, void *(*run)(void *), void *argument);

/* The cores on which the calling thread may run. */
typedef struct {
    int count;
    uint64_t identity; /* a hash of the set */
} hs_cores;

hs_cores hs_own_cores(void);
