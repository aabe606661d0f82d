/* A thread pool for parallel loops, which the CPU kernels use on long vectors. Workers sleep
 * between loops. */
#pragma once

#include <hearsay.h>

typedef struct hs_thread_pool hs_thread_pool;

/* `threads` includes the caller, which runs a loop of fewer than `min_entries` entries by itself.
 * Call hs_thread_pool_close whatever the result. */
hearsay_status hs_thread_pool_open(hs_thread_pool **, int threads, size_t min_entries);
void hs_thread_pool_close(hs_thread_pool *);

typedef void hs_task(const void *job, size_t first, size_t end);

/* Calls the task on ranges that cover [0, count) and start at multiples of HS_BLOCK, in any order,
 * and returns when all are done. If the pool is NULL or another thread is using it, the caller runs
 * the whole loop. */
void hs_thread_pool_run(hs_thread_pool *, hs_task *, const void *job, size_t count);
