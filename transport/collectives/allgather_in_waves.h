/* An all-gather whose messages are consumed in rank order, so that a rank holds only a few of them
 * at a time. It is a sequence of collectives (collective.h) on one stream.
 *
 * The ranks stand in rows of at most HS_MAX_WAVE, and the messages travel in waves: wave w carries
 * those of row w. Each message is first broadcast within its rank's column. The ranks of every row
 * then exchange what they got, after which all ranks hold the whole wave. So every rank sends about
 * as many bytes as it receives, and has peers only in its row and its column.
 *
 * A last row that is not full has no exchange of its own: its i-th rank listens to row i. A group
 * that fits in one row needs no broadcast, and its all-gather is a single exchange.
 */
#pragma once

#include "transport/collectives/collective.h"

enum { HS_MAX_WAVE = 32 };

/* Starts zeroed, and must not move while its collectives run. */
typedef struct {
    hs_group group, column;
    int width; /* the ranks in a row, and the messages in a full wave */
    int *column_ranks;

    hs_collective own;                           /* describes this rank's message */
    hs_collective broadcast, exchange, consumer; /* the steps of the wave at hand */
    int senders[HS_MAX_WAVE], receivers[HS_MAX_WAVE];
    void *into[HS_MAX_WAVE];
    int consumed; /* the messages of the ranks below this one */
} hs_waves;

/* The ranks in a row, for a group of that size. */
int hs_waves_width(int ranks);

/* Arranges the group, which must be the default group of the stream that is to run the waves. */
hearsay_status hs_waves_connect(hs_waves *, hs_group);
void hs_waves_close(hs_waves *);

/* How many buffers, each for one message, the all-gather needs. */
int hs_waves_buffers(const hs_waves *);

/* Describes the all-gather, and returns its first collective. `own` is a neighbour exchange of this
 * rank's message that names no neighbours, and has the buffers in `into`. Its `validate` sees the
 * whole message before any is consumed.
 *
 * Its `merge` consumes one message in each call, that of the group rank `first`. It is not called
 * for the last wave, whose messages stay in their buffers when the all-gather ends. They are those
 * of the ranks from `consumed` on. */
hs_collective hs_waves_begin(hs_waves *, hs_collective own);

/* The message of a rank in the wave that arrived last. */
void *hs_waves_message(const hs_waves *, int from);

/* Collectives that need as much of a stream as any step does, for hs_stream_reserve. Returns how
 * many there are. */
int hs_waves_largest_steps(const hs_waves *, hs_collective own, hs_collective steps[2]);
