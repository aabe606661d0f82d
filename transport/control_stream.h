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
    hs_flow_control *flow_control;
    int rank, size;
    struct hs_control_stream_peer **boxes; /* by rank; made at first use */
    struct hs_control_stream_peer *unread, *unsent;
} hs_control_stream;

void hs_control_stream_close(hs_control_stream *);

/* Zeroed room for a letter, aligned to 8, which is to be filled before the next call here. If
 * memory has run out it sets the error and returns NULL. */
void *hs_control_stream_send(hs_control_stream *, int to, size_t bytes);

typedef struct {
    const void *text; /* aligned to 8, and valid until mail next comes from that rank */
    size_t bytes;
    int from;
} hs_control_record;

/* False if no letter is complete. */
bool hs_control_stream_next(hs_control_stream *, hs_control_record *);

/* Whether another rank depends on this one's polling for its mail. */
bool hs_control_stream_has_unsent(hs_control_stream *);

/* The mail's part of a note. It may be empty. */
size_t hs_control_stream_write(hs_control_stream *, int to, char *out, size_t room);
hearsay_status hs_control_stream_read(hs_control_stream *, int from, const char *in, size_t bytes);
