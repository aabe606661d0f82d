/* Cancellation: a request, from any thread or a signal handler, that a session's waits end. The
 * waits look for it at short intervals, so a request only stores to an atomic variable. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#define HS_CANCELLED_MESSAGE "the session was cancelled by hearsay_cancel"

/* Starts zeroed. */
typedef struct {
    atomic_bool is_requested;
    atomic_bool is_opening;    /* so hs_cancel_request(NULL) applies too */
    unsigned earlier_requests; /* of that kind, which came before the opening began */
} hs_cancel;

/* NULL stands for every session that is being opened, since the program has no pointer to those. */
void hs_cancel_request(hs_cancel *);

/* These bracket the opening. A request that came in between stays in force. */
void hs_cancel_begin_opening(hs_cancel *);
void hs_cancel_end_opening(hs_cancel *);

/* Returns false for NULL. */
bool hs_cancel_is_requested(const hs_cancel *);

/* Waits on sockets and files lie many calls below the session. So they ask the thread, which is
 * bound to a session's hs_cancel for the time of that work, and to NULL afterwards. */
void hs_cancel_bind_thread(const hs_cancel *);
bool hs_thread_is_cancelled(void);
