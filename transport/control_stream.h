/* Letters of any length, in order, from any rank to any other or to itself.
 *
 * They ride on the notes, so they need no receive and no credit. A note holds the first bytes that
 * its addressee is not known to have, and says how many its sender has. That is state, so notes may
 * still overtake one another.
 */
#pragma once

#include "transport/flow_control.h"

/* Starts zeroed but for the first three. */
typedef struct {
    hs_messenger *messenger;
    int rank, size;
    struct hs_mailbox **boxes; /* by rank; made at first use */
    struct hs_mailbox *unread, *unsent;
} hs_mail;

void hs_mail_close(hs_mail *);

/* Zeroed room for a letter, aligned to 8, which is to be filled before the next call here. If
 * memory has run out it sets the error and returns NULL. */
void *hs_mail_send(hs_mail *, int to, size_t bytes);

typedef struct {
    const void *text; /* aligned to 8, and valid until mail next comes from that rank */
    size_t bytes;
    int from;
} hs_letter;

/* False if no letter is complete. */
bool hs_mail_next(hs_mail *, hs_letter *);

/* Whether another rank depends on this one's polling for its mail. */
bool hs_mail_is_unsent(hs_mail *);

/* The mail's part of a note. It may be empty. */
size_t hs_mail_write(hs_mail *, int to, char *out, size_t room);
hearsay_status hs_mail_read(hs_mail *, int from, const char *in, size_t bytes);
