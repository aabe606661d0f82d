#include "cpu/thread_pool.h"

#include "base/device.h"
#include "base/memory.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

struct hs_thread_pool {
    size_t min_entries;
    pthread_mutex_t in_use; /* held by the thread that is running a loop */

    pthread_mutex_t lock;
    pthread_cond_t work_ready, work_done;
    bool quitting;
    int open_slots, working; /* workers that may still enter the loop, and those in it */
    hs_task *task;
    const void *job;
    size_t count, stride;
    atomic_size_t next;

    int workers;
    pthread_t threads[];
};

static void work(hs_thread_pool *t)
{
    for (size_t first; (first = atomic_fetch_add(&t->next, t->stride)) < t->count;)
        t->task(t->job, first, hs_min(first + t->stride, t->count));
}

static void *worker_main(void *pool)
{
    hs_thread_pool *t = pool;
    pthread_mutex_lock(&t->lock);
    while (!t->quitting) {
        if (t->open_slots == 0) {
            pthread_cond_wait(&t->work_ready, &t->lock);
            continue;
        }
        t->open_slots--;
        t->working++;
        pthread_mutex_unlock(&t->lock);
        work(t);
        pthread_mutex_lock(&t->lock);
        if (--t->working == 0)
            pthread_cond_signal(&t->work_done);
    }
    pthread_mutex_unlock(&t->lock);
    return NULL;
}

void hs_thread_pool_run(hs_thread_pool *t, hs_task *task, const void *job, size_t count)
{
    if (!t || count < t->min_entries || pthread_mutex_trylock(&t->in_use) != 0) {
        task(job, 0, count);
        return;
    }
    pthread_mutex_lock(&t->lock);
    t->task = task;
    t->job = job;
    t->count = count;
    /* Each thread gets several ranges, so that a thread that shares its core delays the loop
     * little. */
    t->stride = hs_round_up(hs_divide_up(count, 8 * ((size_t)t->workers + 1)), HS_BLOCK);
    t->next = 0;
    t->open_slots = t->workers;
    pthread_cond_broadcast(&t->work_ready);
    pthread_mutex_unlock(&t->lock);

    work(t);

    pthread_mutex_lock(&t->lock);
    t->open_slots = 0;
    while (t->working > 0)
        pthread_cond_wait(&t->work_done, &t->lock);
    pthread_mutex_unlock(&t->lock);
    pthread_mutex_unlock(&t->in_use);
}

hearsay_status hs_thread_pool_open(hs_thread_pool **opened, int threads, size_t min_entries)
{
    hs_thread_pool *t = *opened =
        hs_allocate(1, sizeof *t + (size_t)threads * sizeof(pthread_t), "threads");
    if (!t)
        return HEARSAY_ERROR_SYSTEM;
    t->min_entries = hs_max(min_entries, 1);
    pthread_mutex_init(&t->in_use, NULL);
    pthread_mutex_init(&t->lock, NULL);
    pthread_cond_init(&t->work_ready, NULL);
    pthread_cond_init(&t->work_done, NULL);
    for (; t->workers < threads - 1; t->workers++)
        HS_TRY(hs_start_thread(&t->threads[t->workers], "hearsay-helper", worker_main, t));
    return HEARSAY_OK;
}

void hs_thread_pool_close(hs_thread_pool *t)
{
    if (!t)
        return;
    pthread_mutex_lock(&t->lock);
    t->quitting = true;
    pthread_cond_broadcast(&t->work_ready);
    pthread_mutex_unlock(&t->lock);
    for (int i = 0; i < t->workers; i++)
        pthread_join(t->threads[i], NULL);
    pthread_cond_destroy(&t->work_ready);
    pthread_cond_destroy(&t->work_done);
    pthread_mutex_destroy(&t->lock);
    pthread_mutex_destroy(&t->in_use);
    free(t);
}
