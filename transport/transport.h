/* The thin transport: it posts tagged sends and receives, polls, and registers memory.
 *
 * It promises no order, no flow control and no word of a dead peer. Everything above it takes the
 * time from here and blocks only in `wait`, so another table can stand in for the whole network.
 * One thread at a time may call it.
 */
#pragma once

#include <hearsay.h>
#include <stdbool.h>

enum { HS_TAG_BITS = 48, HS_RANK_BITS = 16, HS_MAX_RANKS = 1 << HS_RANK_BITS };
#define HS_TAG_MASK ((UINT64_C(1) << HS_TAG_BITS) - 1)

/* Whole pages of ours, registered if the transport needs that. */
typedef struct {
    char *base;
    size_t bytes;
    void *registration; /* the transport's */
} hs_memory_region;

/* The transport owns a request and its buffer from `post` until `poll` returns it, or `stop`. */
typedef struct hs_message {
    void *context[8]; /* the provider's scratch, which must come first */
    bool sending;
    int peer; /* a receive is matched by its tag alone */
    uint64_t tag;
    void *buffer;
    size_t length;                  /* after a receive, what arrived */
    const hs_memory_region *region; /* that holds the buffer, or NULL for the user's memory */
    const char *error;              /* after completion: NULL, or a static string */

    uint64_t aside[3]; /* the transport's, for what must not land in the buffer */

    struct hs_message *next; /* for whoever holds it before and after */
    bool pending;
} hs_message;

/* After the last two the request has an `error`, and is the caller's again. */
typedef enum {
    HS_POSTED,
    HS_BUSY,
    HS_REFUSED,    /* for a reason on this rank */
    HS_UNREACHABLE /* for one on the peer's side */
} hs_post_result;

typedef struct hs_transport hs_transport;
struct hs_transport {
    int rank, size;
    size_t max_message;  /* these three are the same on every rank */
    size_t max_receives; /* posted at once */
    bool grouped; /* the ranks are on several hosts, consecutive on each, and some share one */
    bool needs_regions; /* every buffer must lie in a registered region */

    hs_post_result (*post)(hs_transport *, hs_message *);
    /* Makes progress, and returns up to `room` finished requests. */
    int (*poll)(hs_transport *, hs_message **done, int room);
    /* Sleeps for at most `seconds`, or less if it can tell that `poll` has work. `quiet` is how
     * long nothing has happened, by which a transport that cannot tell backs off. */
    void (*wait)(hs_transport *, double seconds, double quiet);
    double (*now)(hs_transport *);

    /* The rank that has blocked the transport for others for `seconds`, or -1. May be NULL. */
    int (*stuck_lock_holder)(hs_transport *, double seconds);

    /* Told of every region, whether it needs them or not. May be NULL. */
    hearsay_status (*register_memory)(hs_transport *, hs_memory_region *);
    void (*deregister_memory)(hs_transport *, hs_memory_region *);

    /* Ends all traffic: no buffer is touched afterwards. Only `now`, `withdraw` and `close`, which
     * frees the table, may follow. */
    void (*stop)(hs_transport *);
    void (*close)(hs_transport *);

    void *shared_pages; /* NULL, or HS_SHARED_PAGES_BYTES for each rank, zeroed, that all of them
                           map */

    /* If two ranks send their first messages to each other at once, those may be lost. */
    bool simultaneous_connect_fails;

    /* 0, or in a simulation the bytes that one byte of a vector stands for. */
    double byte_scale;
};

extern const size_t HS_SHARED_PAGES_BYTES;

/* `region` must not move while it is open. Closing a zeroed one does nothing. */
hearsay_status hs_memory_region_open(hs_memory_region *region, hs_transport *, size_t bytes);
void hs_memory_region_close(hs_memory_region *region, hs_transport *);
