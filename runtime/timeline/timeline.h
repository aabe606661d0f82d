/* What a rank does when, as spans on a few rows. docs/viewers.md lists them.
 *
 * A row's spans nest, and it has one owner at a time: the caller, the saving thread, or whoever
 * holds the engine's lock. They are kept in memory, and only the caller writes them out, under no
 * lock. So a slow disk holds up no heartbeat.
 *
 * A NULL timeline records nothing.
 */
#pragma once

#include "base/log.h"

#include <stdbool.h>

typedef enum {
    HS_PROGRAM_TRACK,
    HS_REPLICA_TRACK, /* the first of the lanes, in their order */
    HS_ROUND_TRACK,
    HS_DEFAULT_TRACK,
    HS_NAMED_TRACK,
    HS_BARRIER_TRACK,
    HS_STOP_TRACK,
    HS_SAVE_TRACK,
    HS_RECONFIGURE_TRACK,
    HS_TRACKS
} hs_track;

typedef struct hs_timeline hs_timeline;

hearsay_status hs_timeline_open(hs_timeline **, const hs_logger *);

/* Gives it its file, for which spans wait until then. On failure it leaves the reason in errno. */
bool hs_timeline_attach(hs_timeline *, const char *path, int rank, const char *host);

/* Ends the spans that are open. No other thread may be left. */
void hs_timeline_close(hs_timeline *);

/* For spans that begin from now on. A stripe has those of its transfer. */
void hs_timeline_label(hs_timeline *, int64_t step, int64_t round);

/* A file that cannot be written draws one warning, and training goes on. */
void hs_timeline_write(hs_timeline *);

/* For the three below, which cost one branch where there is no timeline. */
void hs_timeline_push(hs_timeline *, hs_track, const char *name);
void hs_timeline_pop(hs_timeline *, hs_track, bool all);

/* The name is a literal. */
static inline void hs_timeline_begin(hs_timeline *t, hs_track track, const char *name)
{
    if (t)
        hs_timeline_push(t, track, name);
}

static inline void hs_timeline_end(hs_timeline *t, hs_track track)
{
    if (t)
        hs_timeline_pop(t, track, false);
}

/* Ends all that are open on the row, so code that returns early need not end its own. */
static inline void hs_timeline_end_all(hs_timeline *t, hs_track track)
{
    if (t)
        hs_timeline_pop(t, track, true);
}
