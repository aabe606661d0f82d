/* Measures the link to one peer, so that a collective can keep enough data in flight to fill it.
 *
 * The round trip is the sum of the least delays in the two directions. Each control message carries
 * its sender's clock, and the least delay that the sender has seen. The offset between the two
 * clocks cancels in the sum, and a message that waited behind data does not count.
 *
 * The window is the most that has crossed the link within HS_WINDOW_TRIPS round trips. A chunk is
 * in flight for less time than that. So a window that limits the rate is used more than once in
 * that time, and grows, until the link itself is the limit.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A shorter round trip could not be told from a busy host's scheduling. */
#define HS_LONG_ROUND_TRIP 1e-3

/* An all-reduce over a provider's rendezvous protocol holds a chunk for four round trips. */
enum { HS_WINDOW_TRIPS = 5 };

/* The messages of one direction and phase. */
typedef struct {
    double began_at;      /* when the current span of HS_WINDOW_TRIPS round trips began */
    size_t bytes, window; /* those of that span so far, and the window */
    unsigned pending;     /* messages that have been submitted; the caller counts those */
    bool was_busy;        /* some were pending when the latest one crossed */
} hs_link_load;

typedef struct {
    double least_delay, measured_at; /* from the peer to this rank */
    double peers_least_delay;
} hs_link_meter;

/* What a control message says of the link. */
typedef struct {
    double sent_at, least_delay;
} hs_link_stamp;

hs_link_meter hs_link_meter_make(void);

/* `now` is on this rank's clock. The stamp's delay is infinite until the peer has been heard. */
hs_link_stamp hs_link_meter_stamp(const hs_link_meter *, double now);
void hs_link_meter_read(hs_link_meter *, hs_link_stamp, double now);

/* Whether the round trip is known, and at least HS_LONG_ROUND_TRIP. */
bool hs_link_meter_is_long(const hs_link_meter *);

/* Counts a message that has crossed a long link. */
void hs_link_meter_count(const hs_link_meter *, hs_link_load *, size_t bytes, double now);
