#include "transport/membership/agreement.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double QUICKEST = 0.01, SLOWEST = 0.25; /* between two turns of gossip */
static const double GRACE = 0.25; /* for a rank that is wrongly accused to speak up */

enum { PROCLAMATIONS = 3, MOST_FAILURES = 8 };
enum { MEMBERS, PRESENT, ACCUSED, SETS };

typedef struct {
    uint32_t stage;
    int32_t sender;
    int32_t failed_rank; /* the first rank accused in this roll call, or -1 */
    uint32_t connected;  /* the latest stage of which some rank saw that all had connected */
    char cause[HS_CAUSE_BYTES];
    uint64_t sets[]; /* SETS of them, with a bit for each rank */
} state;

struct hs_agreement {
    hs_oob *oob;
    const hs_logger *logger;
    const char *const *hosts;
    int rank, size;
    double timeout;

    size_t words, bytes; /* of a set; of a state */
    state *own, *heard;
    uint32_t working_stage; /* that has the transport */
    uint32_t attempt; /* the latest stage for which a rank is known to have tried to connect */
    double connecting_until; /* for all we know, some still are, and cannot answer */
    bool is_out;
    bool has_news;
    uint64_t turns;
};

/* ---- Sets of ranks ---- */

static uint64_t *set_of(const hs_agreement *r, state *s, int which)
{
    return s->sets + (size_t)which * r->words;
}

static bool has(const hs_agreement *r, state *s, int which, int rank)
{
    return set_of(r, s, which)[rank / 64] >> rank % 64 & 1;
}

static void add(hs_agreement *r, int which, int rank)
{
    r->has_news |= !has(r, r->own, which, rank);
    set_of(r, r->own, which)[rank / 64] |= UINT64_C(1) << rank % 64;
}

/* How many members are in a set. Unless NULL, `ranks` receives them. */
static int list(const hs_agreement *r, int which, int *ranks)
{
    int count = 0;
    for (int rank = 0; rank < r->size; rank++) {
        if (!has(r, r->own, MEMBERS, rank) || !has(r, r->own, which, rank))
            continue;
        if (ranks)
            ranks[count] = rank;
        count++;
    }
    return count;
}

static bool all_are_accounted_for(const hs_agreement *r)
{
    uint64_t missing = 0;
    for (size_t i = 0; i < r->words; i++)
        missing |= set_of(r, r->own, MEMBERS)[i] &
                   ~(set_of(r, r->own, PRESENT)[i] | set_of(r, r->own, ACCUSED)[i]);
    return missing == 0;
}

/* ---- Gossip ---- */

static bool is_roll_call(uint32_t stage)
{
    return stage % 2 == 1;
}

static void enter_stage(hs_agreement *r, uint32_t stage)
{
    r->own->stage = stage;
    r->own->failed_rank = -1;
    memset(set_of(r, r->own, PRESENT), 0, 2 * r->words * sizeof(uint64_t));
    add(r, PRESENT, r->rank);
}

static void tell(hs_agreement *r, int rank)
{
    if (rank != r->rank)
        r->oob->send(r->oob, rank, r->own, r->bytes);
}

/* The overlay's neighbours make it quick, and a few others make it sure whoever is dead. */
static void gossip(hs_agreement *r, int *members)
{
    enum { OTHERS = 3 };
    int count = list(r, MEMBERS, members), near[HS_CONTROL_DEGREE];
    int dense_rank =
        hs_rank_map_dense_rank(&(hs_rank_map){.ranks = members, .count = count}, r->rank);
    for (int i = hs_control_plane_neighbours(dense_rank, count, near) - 1; i >= 0; i--)
        tell(r, members[near[i]]);
    for (int i = 0; i < OTHERS && count > 0; i++)
        tell(r, members[hs_random((uint64_t)r->rank, r->turns++) % (uint64_t)count]);
}

static void merge(hs_agreement *r, state *theirs)
{
    state *own = r->own;
    if (theirs->stage > own->stage) {
        if (own->stage == r->working_stage)
            memcpy(own->cause, theirs->cause, sizeof own->cause);
        enter_stage(r, theirs->stage);
        own->failed_rank = theirs->failed_rank;
    } else if (!is_roll_call(own->stage)) {
        return;
    }
    for (size_t i = 0; i < SETS * r->words; i++) {
        uint64_t word =
            i < r->words ? own->sets[i] & theirs->sets[i] : own->sets[i] | theirs->sets[i];
        r->has_news |= word != own->sets[i];
        own->sets[i] = word;
    }
}

static void note_attempt(hs_agreement *r, uint32_t stage)
{
    r->attempt = stage;
    r->connecting_until = r->oob->now(r->oob) + 2 * hs_oob_connect_timeout(r->timeout) + 1;
}

/* Ranks must agree on how long a roll stays open, or they give up on a leader that still waits. One
 * may also proclaim just as the others give up on it. */
static void hear_of_connections(hs_agreement *r, const state *theirs)
{
    if (theirs->connected > r->own->connected)
        r->own->connected = theirs->connected;
    if (!is_roll_call(theirs->stage) && theirs->stage > r->attempt && theirs->stage < r->own->stage)
        note_attempt(r, theirs->stage);
}

static void hear(hs_agreement *r, state *theirs)
{
    theirs->cause[sizeof theirs->cause - 1] = '\0';
    if (theirs->sender < 0 || theirs->sender >= r->size || theirs->failed_rank >= r->size ||
        r->is_out)
        return;
    bool is_member = has(r, r->own, MEMBERS, theirs->sender);
    if (is_member)
        hear_of_connections(r, theirs);
    if (is_member && !has(r, theirs, MEMBERS, r->rank)) {
        r->is_out = true;
        memcpy(r->own->cause, theirs->cause, sizeof r->own->cause);
    } else if (is_member && theirs->stage >= r->own->stage) {
        merge(r, theirs);
    } else if (is_roll_call(theirs->stage) && has(r, theirs, MEMBERS, r->rank)) {
        tell(r, theirs->sender); /* that it is behind, or out */
    }
}

static void listen(hs_agreement *r)
{
    for (size_t bytes; (bytes = r->oob->receive(r->oob, r->heard, r->bytes)) > 0;)
        if (bytes == r->bytes)
            hear(r, r->heard);
}

bool hs_agreement_poll(hs_agreement *r)
{
    listen(r);
    return r->is_out || r->own->stage != r->working_stage;
}

void hs_agreement_suspect(hs_agreement *r, int rank, const char *cause)
{
    if (hs_agreement_poll(r))
        return;
    enter_stage(r, r->own->stage + 1);
    r->own->failed_rank = rank;
    hs_format(r->own->cause, sizeof r->own->cause, "%s", cause);
    add(r, ACCUSED, rank);
}

/* ---- A roll call ---- */

static hearsay_status need_majority(const hs_agreement *r, int count)
{
    if (2 * count > r->size)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_PEER,
                   "%s. Only %d of the %d ranks %s left together, and only a majority may go on",
                   r->own->cause, count, r->size, count == 1 ? "is" : "are");
}

/* If nobody is missing the culprit goes, or a rank that stalls would stop the job again. */
static void proclaim(hs_agreement *r, int *members)
{
    state *own = r->own;
    int before = list(r, MEMBERS, members);
    if (list(r, PRESENT, NULL) == before && own->failed_rank >= 0)
        set_of(r, own, PRESENT)[own->failed_rank / 64] &= ~(UINT64_C(1) << own->failed_rank % 64);
    for (size_t i = 0; i < r->words; i++)
        set_of(r, own, MEMBERS)[i] &= set_of(r, own, PRESENT)[i];
    enter_stage(r, own->stage + 1);
    for (int turn = 0; turn < PROCLAMATIONS; turn++) {
        for (int dense_rank = 0; dense_rank < before; dense_rank++)
            tell(r, members[dense_rank]);
        r->oob->wait(r->oob, QUICKEST);
    }
    r->is_out = !has(r, own, MEMBERS, r->rank);
}

/* The roll is closed, and `waited` is for how long. */
static hearsay_status conclude(hs_agreement *r, int *members, double waited)
{
    HS_TRY(need_majority(r, list(r, PRESENT, members)));
    int leader = members[0];
    if (leader == r->rank) {
        proclaim(r, members);
    } else if (waited > r->timeout + GRACE) {
        enter_stage(r, r->own->stage + 2);
        add(r, ACCUSED, leader);
    }
    return HEARSAY_OK;
}

/* Until the stage changes. `members` is scratch. */
static hearsay_status call_roll(hs_agreement *r, const hs_heartbeat_deadlines *watch, int *members)
{
    uint32_t stage = r->own->stage;
    bool is_first = stage == r->working_stage + 1;
    double began = r->oob->now(r->oob), told_at = -INFINITY, changed_at = began, closed_at = NAN;
    double patience = fmax(GRACE, r->timeout);
    for (; r->own->stage == stage && !r->is_out; listen(r)) {
        double now = r->oob->now(r->oob);
        for (int i = 0; is_first && i < watch->count; i++)
            if (now > watch->dead_at[i])
                add(r, ACCUSED, watch->peers[i]);
        changed_at = r->has_news ? now : changed_at;
        r->has_news = false;
        double pause = fmin(fmax((now - changed_at) / 4, QUICKEST), SLOWEST);
        if (now - told_at >= pause) {
            gossip(r, members);
            told_at = now;
        }
        bool may_be_connecting = r->own->connected < r->attempt && now <= r->connecting_until;
        if (isnan(closed_at) && !may_be_connecting &&
            now - began > (all_are_accounted_for(r) ? GRACE : patience))
            closed_at = now;
        if (!isnan(closed_at))
            HS_TRY(conclude(r, members, now - closed_at));
        if (r->own->stage == stage)
            r->oob->wait(r->oob, pause);
    }
    return HEARSAY_OK;
}

static hearsay_status await_members(hs_agreement *r, const hs_heartbeat_deadlines *watch,
                                    hs_rank_map *rank_map)
{
    while (is_roll_call(r->own->stage) && !r->is_out)
        HS_TRY(call_roll(r, watch, rank_map->ranks));
    if (r->is_out)
        return hs_fail(HEARSAY_ERROR_PEER, "the other ranks go on without rank %d: %s", r->rank,
                       r->own->cause);
    gossip(r, rank_map->ranks);
    rank_map->count = list(r, MEMBERS, rank_map->ranks);
    rank_map->dense_rank = hs_rank_map_dense_rank(rank_map, r->rank);
    return need_majority(r, rank_map->count);
}

static hearsay_status regroup(hs_agreement *r, const hs_heartbeat_deadlines *watch,
                              hs_rank_map *rank_map, hs_connection *connection)
{
    for (int failures = 1;; failures++) {
        HS_TRY(await_members(r, watch, rank_map));
        note_attempt(r, r->own->stage);
        if (r->oob->connect(r->oob, rank_map, r->own->stage, connection) == HEARSAY_OK)
            break;
        if (failures == MOST_FAILURES)
            return hs_fail(HEARSAY_ERROR_PEER, "%s. The others could not connect again: %s",
                           r->own->cause, hearsay_last_error());
        hs_log(r->logger, HS_INFO, "the ranks that are left could not connect, and try again");
        enter_stage(r, r->own->stage + 1);
    }
    r->working_stage = r->own->stage;
    hs_log(r->logger, HS_WARNING, "%s. The run goes on with %d of %d ranks", r->own->cause,
           rank_map->count, r->size);
    return HEARSAY_OK;
}

hearsay_status hs_agreement_reconfigure(hs_agreement *r, hs_heartbeat_deadlines watch,
                                        hs_rank_map *rank_map, hs_connection *connection)
{
    *rank_map = (hs_rank_map){r->hosts, hs_allocate((size_t)r->size, sizeof(int), "the roll call")};
    return rank_map->ranks ? regroup(r, &watch, rank_map, connection) : HEARSAY_ERROR_SYSTEM;
}

void hs_agreement_all_connected(hs_agreement *r)
{
    r->own->connected = r->working_stage;
}

hearsay_status hs_agreement_open(hs_agreement **opened, hs_oob *oob, const hs_rank_map *first,
                                 double peer_timeout, const hs_logger *logger)
{
    hs_agreement *r = *opened = hs_allocate(1, sizeof *r, "the roll call");
    if (!r)
        return HEARSAY_ERROR_SYSTEM;
    *r = (hs_agreement){oob, logger, first->hosts, first->dense_rank, first->count, peer_timeout};
    r->words = hs_divide_up((size_t)r->size, 64);
    r->bytes = sizeof(state) + SETS * r->words * sizeof(uint64_t);
    r->own = hs_allocate(1, r->bytes, "the roll call");
    r->heard = hs_allocate(1, r->bytes, "the roll call");
    if (!r->own || !r->heard)
        return HEARSAY_ERROR_SYSTEM;
    r->own->sender = r->rank;
    for (int rank = 0; rank < r->size; rank++)
        add(r, MEMBERS, rank);
    return HEARSAY_OK;
}

void hs_agreement_close(hs_agreement *r)
{
    if (!r)
        return;
    free(r->own);
    free(r->heard);
    free(r);
}
