/* Notices: how ranks and their supervisor (tools/supervisor/) tell each other about a run.
 *
 * A notice is an empty file, whose name holds all that it says. So it appears whole, posting it
 * twice does no harm, and no lock is needed even on a shared file system. A rank posts in a
 * directory on its own host, and the supervisor passes the notices on to other hosts.
 *
 * Every function does nothing if `directory` is NULL or empty, as it is with no supervisor.
 */
#pragma once

#include "base/files.h"

#include <stdint.h>

typedef enum {
    /* Ranks post these. */
    HS_NOTICE_OPENED, /* value: the seconds that surviving a loss may take, or 0 if none is tried */
    HS_NOTICE_LOST,   /* the survivors go on without `rank` */
    HS_NOTICE_SAVED,  /* a checkpoint was committed */
    HS_NOTICE_ENDED,  /* `rank` was a member when its latest session finished or stopped */
    HS_NOTICE_CATCHER, /* is locked by the process of `rank` that catches pre-emption's signals */

    /* The supervisor posts these. */
    HS_NOTICE_SIZE,        /* value: the number of ranks */
    HS_NOTICE_EXITED,      /* value: the wait status of `rank` */
    HS_NOTICE_EXITED_LATE, /* the same, for a rank that had posted HS_NOTICE_ENDED */
    HS_NOTICE_SIGNAL,      /* value: a signal for every rank */
    HS_NOTICE_KINDS
} hs_notice_kind;

typedef struct {
    hs_notice_kind kind;
    int rank, value;
    int64_t time; /* of an exit, in microseconds of the wall clock; of a signal, its count from 1 */
} hs_notice;

hs_path hs_notice_path(const char *directory, hs_notice);

/* Returns false unless the name is that of a notice, with its rank below HS_MAX_RANKS and no
 * negative number. */
bool hs_notice_parse(const char *name, hs_notice *);

void hs_notice_post(const char *directory, hs_notice);

/* Calls `visit` for each notice in the directory, in no particular order. */
void hs_notices_read(const char *directory, void (*visit)(void *, hs_notice), void *context);

/* Posts HS_NOTICE_OPENED for a rank's new session, and withdraws what its last one posted. */
void hs_notices_open_session(const char *directory, int rank, bool continues, double peer_timeout);
