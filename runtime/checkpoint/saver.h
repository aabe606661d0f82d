/* Saving a session, and resuming it. A save takes one snapshot, which a thread then writes. */
#pragma once

#include "runtime/checkpoint/contents.h"
#include "runtime/checkpoint/folder.h"

#include <pthread.h>

/* A zeroed one saves nothing. */
typedef struct {
    const char *directory;
    int64_t keep;
    const hs_logger *logger;
    int lock; /* rank 0's, or -1 */
    hs_contents contents;
    char *snapshot;

    /* Of the latest save. They are the thread's while it runs. */
    hs_save save;
    int rank;
    hs_text header;
    hearsay_status outcome;
    char error[HS_ERROR_BYTES];

    pthread_t thread;
    bool is_writing;
} hs_saver;

/* The rounds are open. The store tells of a want of memory. */
hearsay_status hs_saver_open(hs_saver *, const hs_rounds *, const hs_logger *);
/* It waits for the save under way. */
void hs_saver_close(hs_saver *);

/* Begins to save this rank's part of the checkpoint of `step`, once the one before is written.
 * A part that cannot be written draws a warning, and training goes on. */
hearsay_status hs_begin_save(hearsay_session *, int64_t step, int64_t steps_done,
                             const char *reason);

/* Returns how the latest save went. */
hearsay_status hs_await_save(hs_saver *);

/* Whether a setting is part of what a checkpoint continues, and so may not change. */
bool hs_is_binding(const hs_setting *);

/* Loads the latest sound checkpoint, if there is one, on all ranks. The session's `saver.save.step`
 * is then its step, or else -1. */
hearsay_status hs_resume(hearsay_session *);
