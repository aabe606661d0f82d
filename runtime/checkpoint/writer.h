/* Saving a session, and resuming it. A save takes one snapshot, which a thread then writes. */
#pragma once

#include "runtime/checkpoint/directory.h"
#include "runtime/checkpoint/state_dict.h"

#include <pthread.h>

/* A zeroed one saves nothing. */
typedef struct {
    const char *directory;
    int64_t keep;
    const hs_logger *logger;
    hs_timeline *timeline;
    int lock;             /* the lowest rank's, or -1 */
    int64_t resumed_from; /* a step, or -1 */
    hs_state_dict state_dict;
    char *snapshot;

    /* Of the latest save. They are the thread's while it runs. */
    hs_save save;
    int rank;
    hs_text header;
    hearsay_status outcome;
    char error[HS_ERROR_BYTES];

    pthread_t thread;
    bool is_writing;
} hs_writer;

/* The rounds are open. The store tells of a want of memory. */
hearsay_status hs_writer_open(hs_writer *, const hs_rounds *, const hs_logger *);
/* It waits for the save under way. */
void hs_writer_close(hs_writer *);

typedef struct {
    int64_t step;
    int64_t barriers; /* that were over when the ranks reached it */
    const char *reason;
} hs_occasion;

/* Begins to save this rank's part, once the one before is written. A part that cannot be written
 * draws a warning, and training goes on. */
hearsay_status hs_begin_save(hearsay_session *, hs_occasion, int64_t steps_done);

/* For the rank that is the lowest after a loss. */
void hs_writer_take_lock(hs_writer *);

/* Returns how the latest save went. */
hearsay_status hs_writer_wait(hs_writer *);

/* Whether a setting is part of what a checkpoint continues, and so may not change. */
bool hs_writer_records_setting(const hs_setting *);

/* Loads the latest sound checkpoint, if there is one, on all ranks. */
hearsay_status hs_resume(hearsay_session *);
