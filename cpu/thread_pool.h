/* Threads that share out a long loop, and sleep between loops. */
#pragma once

#include <hearsay.h>

typedef struct hs_thread_pool hs_thread_pool;

/* The caller is one of the `threads`. Loops of fewer than `least` entries are the caller's alone.
 */
hearsay_status hs_thread_pool_open(hs_thread_pool **, int threads, size_t min_entries);
void hs_thread_pool_close(hs_thread_pool *);

typedef void hs_task(const void *job, size_t first, size_t end);

/* Covers [0, count) with ranges that start at multiples of HS_BLOCK, in no order. With no team, or
 * one that another thread is using, the caller does it all. */
void hs_thread_pool_run(hs_thread_pool *, hs_task *, const void *job, size_t count);
