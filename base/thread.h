/* Threads of our own in the host's process. */
#pragma once

#include "base/error.h"

#include <pthread.h>

/* It blocks every signal, so that the host's go to the host's threads, and it has the default
 * floating-point mode. */
hearsay_status hs_start_thread(pthread_t *, const char *name, void *(*run)(void *), void *argument);

/* The cores on which this thread may run. */
typedef struct {
    int count;
    uint64_t identity; /* the same for the same set */
} hs_cores;

hs_cores hs_own_cores(void);
