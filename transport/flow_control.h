/* Flow control over the thin transport.
 *
 * Data moves in numbered streams, one for each sender, receiver and channel. Message i of a stream
 * matches receive i, and leaves only when the receiver has said that it posted that receive. So
 * no data is ever unexpected, which would grow a provider's memory or hold up the heartbeats.
 *
 * The receiver says so in a note: a small message for which receives are always posted. A note
 * carries the sender's whole current state, never an event, so notes may overtake one another,
 * and one in flight to each peer is enough.
 */
#pragma once

#include "transport/transport.h"

/* The channels of one lane post their receives in one order, and have their own share of the
 * transport's room for them. So no lane can hold up another, or the notes. */
enum {
    HS_STREAM_COUNT = 6,
    HS_STREAM_CHANNELS = 2,
    HS_CHANNELS = HS_STREAM_COUNT * HS_STREAM_CHANNELS
};

enum { HS_CONTROL_PAYLOAD_BYTES = 1048 };

/* The layer above rides on the notes, and hears of trouble. */
typedef struct {
    void *self;
    /* Writes up to HS_CONTROL_PAYLOAD_BYTES for `peer`, and returns how many. */
    size_t (*write)(void *self, int peer, void *news);
    void (*read)(void *self, int peer, const void *news, size_t bytes);
    /* `peer` is this rank if the trouble is its own. */
    void (*broken)(void *self, int peer, const char *why);
} hs_control_handler;

typedef struct hs_flow_control hs_flow_control;

/* `secret` is the job's. A message without it matches no receive. */
hearsay_status hs_flow_control_open(hs_flow_control **, hs_transport *, const uint64_t secret[2],
                                    hs_control_handler);
/* Stop the transport first. */
void hs_flow_control_close(hs_flow_control *);

/* Queues a request whose sending, peer, buffer, length and region are set. `pending` falls when
 * it has succeeded. One that fails stays pending, and the listener is told. */
void hs_flow_control_submit(hs_flow_control *, hs_message *, int channel);

/* Has a fresh note sent to `peer`. */
void hs_flow_control_notify(hs_flow_control *, int peer);

/* Whether every note asked for has been handed to the network. */
bool hs_flow_control_is_notified(const hs_flow_control *, int peer);

/* Takes in what has finished, and returns whether anything had. */
bool hs_flow_control_poll(hs_flow_control *);

/* Posts what is queued, and returns whether the transport made some of it wait. */
bool hs_flow_control_flush(hs_flow_control *);

typedef struct {
    uint64_t sent, received; /* bytes, notes included */
    uint64_t messages;       /* of data, in either direction */
} hs_traffic;

hs_traffic hs_flow_control_traffic(const hs_flow_control *);

/* For data that went by other means. */
void hs_flow_control_count_traffic(hs_flow_control *, size_t sent, size_t received);
