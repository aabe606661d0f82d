#include "transport/collective.h"

#include "base/error.h"
#include "base/memory.h"
#include "transport/pool.h"

#include <stdlib.h>
#include <string.h>

/* A piece is one message. Pieces shrink as the peers grow many, so that a lane's inboxes stay
 * within POOL bytes, but never below what is worth a message. */
enum { POOL = 4 << 20, LARGEST_PIECE = 256 << 10, SMALLEST_PIECE = 4 << 10 };

/* A stripe makes up to two hops, each on its own channel. The second starts once the first has
 * been received. */
enum { FIRST, SECOND };

typedef struct {
    size_t first, count;
    char *data;    /* the stripe: in the vector itself, or staged */
    char *inboxes; /* one piece for each peer */
    char *landing; /* the same on the device */
    hs_mark *mark;
    bool copying; /* until the mark is reached */
    hs_request *requests;
    int used;
    int first_receives; /* the requests begin with these */
} slot;

typedef struct {
    void (*begin)(hs_lane *, slot *);
    void (*relay)(hs_lane *, slot *);
} pattern;

/* Stripes pass these in order. */
enum { FETCH, BEGIN, RELAY, DELIVER, END, STAGES };

struct hs_lane {
    hs_transport *transport;
    hs_messenger *messenger;
    int first_channel;

    hs_collective job;
    const hs_bridge *bridge; /* of its device, or NULL */
    bool staged;             /* the network cannot use the vector itself */
    bool failed;
    size_t piece, stripe; /* elements */
    size_t stripes, passed[STAGES];
    slot slots[HS_WINDOW];

    hs_pool pool;
    hs_request *requests;
    void **pointers; /* for the callbacks */
    size_t peer_room;
};

static void submit(hs_lane *lane, slot *s, int hop, bool sending, int peer, char *buffer,
                   size_t count)
{
    const hs_region *buffers = &lane->pool.pages;
    bool ours = (uintptr_t)buffer - (uintptr_t)buffers->base < buffers->bytes;
    hs_request *request = &s->requests[s->used++];
    *request = (hs_request){.sending = sending,
                            .peer = peer,
                            .buffer = buffer,
                            .length = count * lane->job.width,
                            .region = ours ? buffers : NULL};
    hs_submit(lane->messenger, request, lane->first_channel + hop);
}

static void send_to(hs_lane *lane, slot *s, int hop, int peer, char *buffer, size_t count)
{
    submit(lane, s, hop, true, peer, buffer, count);
}

static void receive_from(hs_lane *lane, slot *s, int hop, int peer, char *buffer, size_t count)
{
    submit(lane, s, hop, false, peer, buffer, count);
    s->first_receives += hop == FIRST;
}

static char *inbox(const hs_lane *lane, const slot *s, int index)
{
    return s->inboxes + (size_t)index * lane->piece * lane->job.width;
}

/* ---- All-reduce ---- */

typedef struct {
    char *data;
    size_t count;
} piece;

/* Equal shares, except that a short stripe has few owners and so takes few messages. */
static piece piece_of(const hs_lane *lane, const slot *s, int owner)
{
    size_t least = hs_max(1, SMALLEST_PIECE / lane->job.width);
    size_t even = hs_divide_up(s->count, (size_t)lane->transport->size);
    size_t share = hs_min(lane->piece, hs_max(least, even));
    size_t first = hs_min((size_t)owner * share, s->count);
    return (piece){s->data + first * lane->job.width, hs_min(share, s->count - first)};
}

static void begin_allreduce(hs_lane *lane, slot *s)
{
    int rank = lane->transport->rank, size = lane->transport->size;
    piece mine = piece_of(lane, s, rank);
    for (int i = 0; mine.count > 0 && i < size - 1; i++)
        receive_from(lane, s, FIRST, i + (i >= rank), inbox(lane, s, i), mine.count);
    for (int i = 1; i < size; i++) {
        int owner = (rank + i) % size;
        piece theirs = piece_of(lane, s, owner);
        if (theirs.count == 0)
            continue;
        send_to(lane, s, FIRST, owner, theirs.data, lane->job.absent ? 0 : theirs.count);
        /* The result cannot come before the owner has our copy, so they may share a buffer. */
        receive_from(lane, s, SECOND, owner, theirs.data, theirs.count);
    }
}

static void relay_allreduce(hs_lane *lane, slot *s)
{
    int rank = lane->transport->rank, size = lane->transport->size, n = 0;
    piece mine = piece_of(lane, s, rank);
    if (mine.count == 0)
        return;
    for (int from = 0; from < size; from++) {
        int i = from - (from > rank);
        if (from == rank && !lane->job.absent)
            lane->pointers[n++] = mine.data;
        else if (from != rank && s->requests[i].length > 0) /* an absent rank sends no bytes */
            lane->pointers[n++] = s->requests[i].buffer;
    }
    if (n > 0)
        lane->job.fold(lane->job.self, mine.data, (const void *const *)lane->pointers, n,
                       mine.count);
    for (int i = 1; i < size; i++)
        send_to(lane, s, SECOND, (rank + i) % size, mine.data, mine.count);
}

/* ---- Exchange ---- */

/* Where neighbour j's copy of the stripe is to end up. */
static char *destination(const hs_lane *lane, const slot *s, int j)
{
    if (lane->job.into)
        return (char *)lane->job.into[j] + s->first * lane->job.width;
    return lane->bridge ? s->landing + (inbox(lane, s, j) - s->inboxes) : inbox(lane, s, j);
}

static void begin_exchange(hs_lane *lane, slot *s)
{
    for (int j = 0; j < lane->job.degree; j++)
        receive_from(lane, s, FIRST, lane->job.neighbours[j],
                     lane->staged ? inbox(lane, s, j) : destination(lane, s, j), s->count);
    for (int j = 0; j < lane->job.degree; j++)
        send_to(lane, s, FIRST, lane->job.neighbours[j], s->data, s->count);
}

/* ---- Broadcast ---- */

static void begin_broadcast(hs_lane *lane, slot *s)
{
    int rank = lane->transport->rank;
    if (rank > 0)
        receive_from(lane, s, FIRST, (rank - 1) / 2, s->data, s->count);
}

static void relay_broadcast(hs_lane *lane, slot *s)
{
    int rank = lane->transport->rank;
    for (int child = 2 * rank + 1; child <= 2 * rank + 2 && child < lane->transport->size; child++)
        send_to(lane, s, FIRST, child, s->data, s->count);
}

static const pattern patterns[] = {
    [HS_ALLREDUCE] = {begin_allreduce, relay_allreduce},
    [HS_EXCHANGE] = {begin_exchange, NULL},
    [HS_BROADCAST] = {begin_broadcast, relay_broadcast},
};

/* ---- The pipeline ---- */

static char *in_vector(const hs_lane *lane, const slot *s)
{
    return (char *)lane->job.data + s->first * lane->job.width;
}

/* Between the vector's memory and the lane's. */
static void transfer(hs_lane *lane, slot *s, void *to, const void *from, bool inward)
{
    size_t bytes = s->count * lane->job.width;
    if (lane->bridge)
        (inward ? lane->bridge->download : lane->bridge->upload)(lane->job.device, to, from, bytes,
                                                                 s->mark);
    else if (to != from)
        memcpy(to, from, bytes);
    s->copying = lane->bridge != NULL;
}

static bool is_copied(hs_lane *lane, slot *s)
{
    bool complete = true;
    if (s->copying)
        lane->failed |= lane->bridge->poll(lane->job.device, s->mark, &complete) < 0;
    s->copying = !complete || lane->failed;
    return !s->copying;
}

/* The peer of the first pending request among the first `count`, or -1. */
static int first_pending(const slot *s, int count)
{
    for (int i = 0; i < count; i++)
        if (s->requests[i].pending)
            return s->requests[i].peer;
    return -1;
}

/* Each stage returns whether the stripe was ready for it. */
static bool fetch(hs_lane *lane, slot *s)
{
    const hs_collective *job = &lane->job;
    s->first = lane->passed[FETCH] * lane->stripe;
    s->count = hs_min(lane->stripe, job->count - s->first);
    s->used = s->first_receives = 0;
    if (job->prepare)
        job->prepare(job->self, s->first, s->count);
    if (!lane->staged)
        s->data = in_vector(lane, s);
    bool only_takes = (job->pattern == HS_BROADCAST && lane->transport->rank > 0) ||
                      (job->pattern == HS_ALLREDUCE && job->absent);
    if (!only_takes)
        transfer(lane, s, s->data, in_vector(lane, s), true);
    return true;
}

static bool begin(hs_lane *lane, slot *s)
{
    if (!is_copied(lane, s))
        return false;
    patterns[lane->job.pattern].begin(lane, s);
    return true;
}

static bool relay(hs_lane *lane, slot *s)
{
    if (first_pending(s, s->first_receives) >= 0)
        return false;
    if (patterns[lane->job.pattern].relay)
        patterns[lane->job.pattern].relay(lane, s);
    return true;
}

static bool deliver(hs_lane *lane, slot *s)
{
    const hs_collective *job = &lane->job;
    if (first_pending(s, s->used) >= 0)
        return false;
    if (job->pattern == HS_ALLREDUCE || (job->pattern == HS_BROADCAST && lane->transport->rank > 0))
        transfer(lane, s, in_vector(lane, s), s->data, false);
    for (int j = 0; lane->staged && j < job->degree; j++)
        transfer(lane, s, destination(lane, s, j), inbox(lane, s, j), false);
    return true;
}

static bool end(hs_lane *lane, slot *s)
{
    const hs_collective *job = &lane->job;
    if (!is_copied(lane, s))
        return false;
    for (int j = 0; j < job->degree; j++)
        lane->pointers[j] = destination(lane, s, j);
    if (job->merge)
        job->merge(job->self, s->first, s->count, lane->pointers);
    return true;
}

/* At most one stripe passes each stage, so the caller polls the network between them. */
bool hs_lane_advance(hs_lane *lane)
{
    static bool (*const stages[STAGES])(hs_lane *, slot *) = {fetch, begin, relay, deliver, end};
    size_t *passed = lane->passed, ready = hs_min(lane->stripes, passed[END] + HS_WINDOW);
    bool worked = false;
    for (int i = 0; i < STAGES; ready = passed[i++]) {
        if (passed[i] < ready && stages[i](lane, &lane->slots[passed[i] % HS_WINDOW])) {
            passed[i]++;
            worked = true;
        }
    }
    return worked;
}

bool hs_lane_is_running(const hs_lane *lane)
{
    return lane->passed[END] < lane->stripes;
}

bool hs_lane_is_copying(const hs_lane *lane)
{
    return lane->passed[BEGIN] < lane->passed[FETCH] || lane->passed[END] < lane->passed[DELIVER];
}

bool hs_lane_has_failed(const hs_lane *lane)
{
    return lane->failed;
}

int hs_lane_awaited(const hs_lane *lane)
{
    const slot *oldest = &lane->slots[lane->passed[DELIVER] % HS_WINDOW];
    return lane->passed[DELIVER] < lane->passed[BEGIN] ? first_pending(oldest, oldest->used) : -1;
}

/* ---- Setting up ---- */

/* An all-reduce sends and receives twice for each peer. */
enum { REQUESTS_PER_PEER = 4 };

static hearsay_status make_requests(hs_lane *lane, size_t peers)
{
    if (peers > lane->peer_room) {
        free(lane->requests);
        free(lane->pointers);
        lane->peer_room = 0;
        lane->requests =
            hs_allocate(peers * REQUESTS_PER_PEER * HS_WINDOW, sizeof(hs_request), "requests");
        lane->pointers = hs_allocate(peers, sizeof(void *), "requests");
        if (!lane->requests || !lane->pointers)
            return HEARSAY_ERROR_SYSTEM;
        lane->peer_room = peers;
    }
    return HEARSAY_OK;
}

hearsay_status hs_lane_reserve(hs_lane *lane, const hs_collective *job)
{
    bool reduces = job->pattern == HS_ALLREDUCE;
    size_t owners = reduces ? (size_t)lane->transport->size : 1;
    size_t inboxes = reduces ? owners - 1 : (size_t)job->degree;
    /* Both ends must cut alike, so the cut depends on the busiest rank and not on this one. */
    size_t most_inboxes = reduces ? inboxes : (size_t)job->greatest_degree;
    size_t bytes = hs_max(SMALLEST_PIECE, POOL / HS_WINDOW / hs_max(1, most_inboxes)) / 64 * 64;
    bytes = hs_min(hs_min(bytes, LARGEST_PIECE), lane->transport->max_message);

    lane->job = *job;
    lane->bridge = job->device ? job->device->bridge : NULL;
    lane->staged = lane->bridge || lane->transport->needs_regions;
    lane->piece = hs_max(1, hs_min(bytes / job->width, job->count));
    lane->stripe = hs_max(1, hs_min(lane->piece * owners, job->count));
    if (lane->transport->size == 1)
        return HEARSAY_OK;

    size_t slots = hs_min(HS_WINDOW, hs_divide_up(job->count, lane->stripe));
    size_t data_bytes = lane->staged ? hs_round_up(lane->stripe * job->width, 64) : 0;
    size_t inbox_bytes =
        job->into && !lane->staged ? 0 : hs_round_up(inboxes * lane->piece * job->width, 64);
    size_t landing_bytes = lane->bridge && !reduces && !job->into ? inbox_bytes : 0;
    HS_TRY(make_requests(lane, inboxes + 1));
    HS_TRY(hs_pool_reserve(&lane->pool, lane->transport, slots * (data_bytes + inbox_bytes),
                           lane->bridge ? job->device : NULL, slots * landing_bytes));
    for (size_t i = 0; i < slots; i++) {
        slot *s = &lane->slots[i];
        s->requests = lane->requests + i * lane->peer_room * REQUESTS_PER_PEER;
        s->mark = lane->pool.marks[i];
        if (data_bytes + inbox_bytes > 0) {
            s->data = lane->pool.pages.base + i * (data_bytes + inbox_bytes);
            s->inboxes = s->data + data_bytes;
        }
        if (landing_bytes > 0)
            s->landing = lane->pool.landing + i * landing_bytes;
    }
    return HEARSAY_OK;
}

hearsay_status hs_lane_start(hs_lane *lane, const hs_collective *job)
{
    HS_TRY(hs_lane_reserve(lane, job));
    if (lane->transport->size > 1) {
        memset(lane->passed, 0, sizeof lane->passed);
        lane->stripes = hs_divide_up(job->count, lane->stripe);
        return HEARSAY_OK;
    }
    /* Nothing travels, so nothing need leave the device. */
    if (job->prepare && job->count > 0)
        job->prepare(job->self, 0, job->count);
    if (job->merge && job->count > 0)
        job->merge(job->self, 0, job->count, NULL);
    return HEARSAY_OK;
}

hearsay_status hs_lane_open(hs_lane **opened, hs_transport *transport, hs_messenger *messenger,
                            int index)
{
    hs_lane *lane = *opened = hs_allocate(1, sizeof *lane, "a lane");
    if (!lane)
        return HEARSAY_ERROR_SYSTEM;
    lane->transport = transport;
    lane->messenger = messenger;
    lane->first_channel = index * HS_LANE_CHANNELS;
    return HEARSAY_OK;
}

void hs_lane_close(hs_lane *lane)
{
    if (!lane)
        return;
    hs_pool_close(&lane->pool, lane->transport);
    free(lane->requests);
    free(lane->pointers);
    free(lane);
}
