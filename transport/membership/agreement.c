#include "transport/membership/agreement.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double MIN_PAUSE = 0.01, MAX_PAUSE = 0.25; /* seconds between gossips */
static const double GRACE = 0.25; /* seconds for a wrongly suspected rank to answer */

enum { COMMIT_REPEATS = 3, MAX_CONNECT_FAILURES = 8, SETS = 3 };

/* A rank's state, which is also the datagram. */
typedef struct {
    uint32_t view;
    int32_t sender;
    int32_t failed_rank; /* the first rank suspected in this agreement, or -1 */
    uint32_t connected;  /* the latest view in which some rank saw that all had connected */
    char cause[HS_CAUSE_BYTES];
    uint64_t sets[]; /* members, present and suspected, each with a bit for each rank */
} state;

struct hs_agreement {
    hs_oob *oob;
    const hs_logger *logger;
    const char *const *hosts;
    int rank, size;
    double timeout;

    size_t words, bytes;                     /* the words of one set, and the bytes of one state */
    state *own, *received;                   /* both follow this struct, in one allocation */
    uint64_t *members, *present, *suspected; /* the sets within `own` */

    uint32_t active_view;    /* the view whose transport is in use */
    uint32_t attempt;        /* the latest view that some rank is known to have tried to connect */
    double connecting_until; /* until then, some ranks may be connecting and unable to answer */
    bool is_excluded, has_changed;
    uint64_t draws; /* random peers chosen so far */
};

/* ---- Sets of ranks ---- */

static bool has(const uint64_t *set, int rank)
{
    return set[rank / 64] >> rank % 64 & 1;
}

static void add(hs_agreement *a, uint64_t *set, int rank)
{
    a->has_changed |= !has(set, rank);
    set[rank / 64] |= UINT64_C(1) << rank % 64;
}

/* Writes the members that are in a set to `ranks`, and returns how many. */
static int list(const hs_agreement *a, const uint64_t *set, int *ranks)
{
    int count = 0;
    for (int rank = 0; rank < a->size; rank++)
        if (has(a->members, rank) && has(set, rank))
            ranks[count++] = rank;
    return count;
}

static bool all_are_accounted_for(const hs_agreement *a)
{
    uint64_t missing = 0;
    for (size_t i = 0; i < a->words; i++)
        missing |= a->members[i] & ~(a->present[i] | a->suspected[i]);
    return missing == 0;
}

/* ---- Gossip ---- */

static bool is_agreement(uint32_t view)
{
    return view % 2 == 1;
}

static void enter_view(hs_agreement *a, uint32_t view)
{
    a->own->view = view;
    a->own->failed_rank = -1;
    memset(a->present, 0, 2 * a->words * sizeof(uint64_t)); /* and `suspected`, which follows */
    add(a, a->present, a->rank);
}

static void send_state(hs_agreement *a, int rank)
{
    if (rank != a->rank)
        a->oob->send(a->oob, rank, a->own, a->bytes);
}

/* Sends this rank's state to its neighbours on the control plane, which spreads it quickly, and to
 * a few random members, which spreads it whichever ranks are dead. `ranks` is scratch space. */
static void gossip(hs_agreement *a, int *ranks)
{
    enum { RANDOM_PEERS = 3 };
    int count = list(a, a->members, ranks), peers[HS_CONTROL_DEGREE];
    int dense_rank =
        hs_rank_map_dense_rank(&(hs_rank_map){.ranks = ranks, .count = count}, a->rank);
    for (int i = hs_control_plane_neighbours(dense_rank, count, peers) - 1; i >= 0; i--)
        send_state(a, ranks[peers[i]]);
    for (int i = 0; i < RANDOM_PEERS && count > 0; i++)
        send_state(a, ranks[hs_random((uint64_t)a->rank, a->draws++) % (uint64_t)count]);
}

/* Merges a state of this view or a later one. The members merge by intersection, and the other sets
 * by union. */
static void merge(hs_agreement *a, state *peer)
{
    state *own = a->own;
    if (peer->view > own->view) {
        if (own->view == a->active_view)
            memcpy(own->cause, peer->cause, sizeof own->cause);
        enter_view(a, peer->view);
        own->failed_rank = peer->failed_rank;
    } else if (!is_agreement(own->view)) {
        return;
    }
    for (size_t i = 0; i < SETS * a->words; i++) {
        uint64_t word = i < a->words ? own->sets[i] & peer->sets[i] : own->sets[i] | peer->sets[i];
        a->has_changed |= word != own->sets[i];
        own->sets[i] = word;
    }
}

static void record_attempt(hs_agreement *a, uint32_t view)
{
    a->attempt = view;
    a->connecting_until = a->oob->now(a->oob) + 2 * hs_oob_connect_timeout(a->timeout) + 1;
}

/* Learns of attempts to connect. The ranks must agree on how long an agreement stays open, or they
 * would give up on a leader that is still waiting. A leader may also commit a view, and try to
 * connect, just as the other ranks give up on it. */
static void merge_attempts(hs_agreement *a, const state *peer)
{
    if (peer->connected > a->own->connected)
        a->own->connected = peer->connected;
    if (!is_agreement(peer->view) && peer->view > a->attempt && peer->view < a->own->view)
        record_attempt(a, peer->view);
}

static void handle_state(hs_agreement *a, state *peer)
{
    peer->cause[sizeof peer->cause - 1] = '\0';
    if (peer->sender < 0 || peer->sender >= a->size || peer->failed_rank >= a->size ||
        a->is_excluded)
        return;
    bool is_member = has(a->members, peer->sender);
    bool includes_self = has(peer->sets, a->rank); /* among the sender's members */
    if (is_member)
        merge_attempts(a, peer);
    if (is_member && !includes_self) {
        a->is_excluded = true;
        memcpy(a->own->cause, peer->cause, sizeof a->own->cause);
    } else if (is_member && peer->view >= a->own->view) {
        merge(a, peer);
    } else if (is_agreement(peer->view) && includes_self) {
        send_state(a, peer->sender); /* the sender is behind, or has been excluded */
    }
}

static void receive_all(hs_agreement *a)
{
    for (size_t bytes; (bytes = a->oob->receive(a->oob, a->received, a->bytes)) > 0;)
        if (bytes == a->bytes)
            handle_state(a, a->received);
}

bool hs_agreement_poll(hs_agreement *a)
{
    receive_all(a);
    return a->is_excluded || a->own->view != a->active_view;
}

void hs_agreement_suspect(hs_agreement *a, int rank, const char *cause)
{
    if (hs_agreement_poll(a))
        return;
    enter_view(a, a->own->view + 1);
    a->own->failed_rank = rank;
    hs_format(a->own->cause, sizeof a->own->cause, "%s", cause);
    add(a, a->suspected, rank);
}

/* ---- One agreement ---- */

static hearsay_status check_quorum(const hs_agreement *a, int count)
{
    if (2 * count > a->size)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_PEER,
                   "%s. Only %d of the %d ranks %s left together, and only a majority may go on",
                   a->own->cause, count, a->size, count == 1 ? "is" : "are");
}

/* Makes the ranks that are present the members of the next view, and tells the old members. If
 * every member is present, the failed rank is excluded all the same, since a rank that stalls would
 * otherwise stop the job again. */
static void commit_view(hs_agreement *a, int *ranks)
{
    state *own = a->own;
    int present = list(a, a->present, ranks);
    int before = list(a, a->members, ranks);
    if (present == before && own->failed_rank >= 0)
        a->present[own->failed_rank / 64] &= ~(UINT64_C(1) << own->failed_rank % 64);
    for (size_t i = 0; i < a->words; i++)
        a->members[i] &= a->present[i];
    enter_view(a, own->view + 1);
    for (int repeat = 0; repeat < COMMIT_REPEATS; repeat++) {
        for (int dense_rank = 0; dense_rank < before; dense_rank++)
            send_state(a, ranks[dense_rank]);
        a->oob->wait(a->oob, MIN_PAUSE);
    }
    a->is_excluded = !has(a->members, a->rank);
}

/* Acts on an agreement that closed `waited` seconds ago. The leader, which is the lowest rank
 * present, commits the view. If it does not do so in time, the others suspect it in a new
 * agreement. */
static hearsay_status conclude(hs_agreement *a, int *ranks, double waited)
{
    HS_TRY(check_quorum(a, list(a, a->present, ranks)));
    int leader = ranks[0];
    if (leader == a->rank) {
        commit_view(a, ranks);
    } else if (waited > a->timeout + GRACE) {
        enter_view(a, a->own->view + 2);
        add(a, a->suspected, leader);
    }
    return HEARSAY_OK;
}

/* Gossips until the view number changes or this rank is excluded. `ranks` is scratch space. */
static hearsay_status run_agreement(hs_agreement *a, const hs_heartbeat *detector, int *ranks)
{
    uint32_t view = a->own->view;
    bool is_first = view == a->active_view + 1;
    double began = a->oob->now(a->oob), sent_at = -INFINITY, changed_at = began, closed_at = NAN;
    double timeout = fmax(GRACE, a->timeout);
    for (; a->own->view == view && !a->is_excluded; receive_all(a)) {
        double now = a->oob->now(a->oob);
        for (int i = 0; is_first && i < detector->degree; i++)
            if (now > detector->heard_at[i] + detector->timeout)
                add(a, a->suspected, detector->neighbours[i]);
        changed_at = a->has_changed ? now : changed_at;
        a->has_changed = false;
        double pause = fmin(fmax((now - changed_at) / 4, MIN_PAUSE), MAX_PAUSE);
        if (now - sent_at >= pause) {
            gossip(a, ranks);
            sent_at = now;
        }
        bool may_be_connecting = a->own->connected < a->attempt && now <= a->connecting_until;
        if (isnan(closed_at) && !may_be_connecting &&
            now - began > (all_are_accounted_for(a) ? GRACE : timeout))
            closed_at = now;
        if (!isnan(closed_at))
            HS_TRY(conclude(a, ranks, now - closed_at));
        if (a->own->view == view)
            a->oob->wait(a->oob, pause);
    }
    return HEARSAY_OK;
}

static hearsay_status await_view(hs_agreement *a, const hs_heartbeat *detector,
                                 hs_rank_map *rank_map)
{
    while (is_agreement(a->own->view) && !a->is_excluded)
        HS_TRY(run_agreement(a, detector, rank_map->ranks));
    if (a->is_excluded)
        return hs_fail(HEARSAY_ERROR_PEER, "the other ranks go on without rank %d: %s", a->rank,
                       a->own->cause);
    gossip(a, rank_map->ranks);
    rank_map->count = list(a, a->members, rank_map->ranks);
    rank_map->dense_rank = hs_rank_map_dense_rank(rank_map, a->rank);
    return check_quorum(a, rank_map->count);
}

hearsay_status hs_agreement_reconfigure(hs_agreement *a, hs_heartbeat detector,
                                        hs_rank_map *rank_map, hs_connection *connection)
{
    *rank_map = (hs_rank_map){a->hosts};
    HS_TRY(HS_ALLOCATE(rank_map->ranks, (size_t)a->size, "the roll call"));
    for (int failures = 1;; failures++) {
        HS_TRY(await_view(a, &detector, rank_map));
        record_attempt(a, a->own->view);
        if (a->oob->connect(a->oob, rank_map, a->own->view, connection) == HEARSAY_OK)
            break;
        if (failures == MAX_CONNECT_FAILURES)
            return hs_fail(HEARSAY_ERROR_PEER, "%s. The others could not connect again: %s",
                           a->own->cause, hearsay_last_error());
        hs_log(a->logger, HS_INFO, "the ranks that are left could not connect, and try again");
        enter_view(a, a->own->view + 1);
    }
    a->active_view = a->own->view;
    hs_log(a->logger, HS_WARNING, "%s. The run goes on with %d of %d ranks", a->own->cause,
           rank_map->count, a->size);
    return HEARSAY_OK;
}

void hs_agreement_all_connected(hs_agreement *a)
{
    a->own->connected = a->active_view;
}

hearsay_status hs_agreement_open(hs_agreement **opened, hs_oob *oob, const hs_rank_map *map,
                                 double peer_timeout, const hs_logger *logger)
{
    size_t words = hs_divide_up((size_t)map->count, 64);
    size_t bytes = sizeof(state) + SETS * words * sizeof(uint64_t);
    hs_agreement *a = *opened = hs_allocate(1, sizeof *a + 2 * bytes, "the roll call");
    if (!a)
        return HEARSAY_ERROR_SYSTEM;
    *a = (hs_agreement){oob,        logger,       map->hosts, map->dense_rank,
                        map->count, peer_timeout, words,      bytes};
    a->own = (state *)(a + 1);
    a->received = (state *)((char *)a->own + bytes);
    a->members = a->own->sets;
    a->present = a->members + a->words;
    a->suspected = a->present + a->words;
    a->own->sender = a->rank;
    for (int rank = 0; rank < a->size; rank++)
        add(a, a->members, rank);
    return HEARSAY_OK;
}

void hs_agreement_close(hs_agreement *a)
{
    free(a);
}
