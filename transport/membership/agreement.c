#include "transport/membership/agreement.h"

#include "base/memory.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

static const double REPEAT_PAUSE = 0.01; /* seconds */

enum { REPEATS = 3, MAX_CONNECT_FAILURES = 8 };

bool hs_agreement_has_begun(const hs_roll_call *r)
{
    return r->is_excluded || r->own->view != r->active_view;
}

void hs_agreement_begin(hs_roll_call *r, const char *cause)
{
    hs_roll_call_poll(r, true);
    if (hs_agreement_has_begun(r))
        return;
    hs_roll_call_begin(r, r->own->view + 1, 1);
    hs_format(r->cause, HS_CAUSE_BYTES, "%s", cause);
}

void hs_agreement_exclude(hs_roll_call *r, int rank)
{
    if (hs_view_is_agreement(r->own->view) && hs_rank_set_has(r->members, rank))
        hs_rank_set_add(r->failed, rank);
}

hearsay_status hs_agreement_refuse_minority(const hs_roll_call *r, int count, const char *cause)
{
    if (count == 0)
        return hs_fail(HEARSAY_ERROR_PEER, "%s", *cause ? cause : "another rank has given up");
    return hs_fail(HEARSAY_ERROR_PEER,
                   "%s. Only %d of the %d ranks %s left together, and only a majority may go on",
                   cause, count, r->size, count == 1 ? "is" : "are");
}

static void list_members(const hs_roll_call *r, hs_rank_map *rank_map)
{
    rank_map->count = 0;
    for (int rank = 0; rank < r->size; rank++)
        if (hs_rank_set_has(r->members, rank))
            rank_map->ranks[rank_map->count++] = rank;
    rank_map->dense_rank = hs_rank_map_dense_rank(rank_map, r->rank);
}

/* Sends this rank's state to each of these ranks, for the last time. */
static void tell_all(hs_roll_call *r, const hs_rank_map *ranks)
{
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (int dense_rank = 0; dense_rank < ranks->count; dense_rank++)
            hs_roll_call_send(r, ranks->ranks[dense_rank]);
        r->oob->wait(r->oob, REPEAT_PAUSE);
    }
}

/* Acts on a roll call that has a result. The leader, which is the lowest rank that is left, commits
 * the next view. `members` is scratch space. */
static hearsay_status conclude(hs_roll_call *r, hs_rank_map *members)
{
    int left = hs_rank_set_count(r->present, r->failed, r->words);
    list_members(r, members);
    if (!hs_roll_call_is_majority(r, left)) {
        tell_all(r, members);
        return hs_agreement_refuse_minority(r, left, r->cause);
    }
    if (hs_rank_set_nth(r->present, r->failed, r->words, 0) == r->rank) {
        for (size_t i = 0; i < r->words; i++)
            r->members[i] &= r->present[i] & ~r->failed[i];
        hs_roll_call_begin(r, r->own->view + 1, 0);
        tell_all(r, members);
    }
    return HEARSAY_OK;
}

/* Gossips until the view number changes or this rank is excluded. If the leader does not commit in
 * time, or the roll call lapses, the next agreement begins. `rank_map` is scratch space. */
static hearsay_status run_agreement(hs_roll_call *r, hs_rank_map *rank_map)
{
    uint32_t view = r->own->view;
    double gives_up_at = INFINITY;
    for (;;) {
        if (hs_cancel_is_requested(r->cancel))
            return hs_fail(HEARSAY_ERROR_CANCELLED, "rank %d was cancelled", r->rank);
        double pause = hs_roll_call_poll(r, true);
        if (r->own->view != view || r->is_excluded)
            return HEARSAY_OK;
        hs_roll_call_result result = hs_roll_call_result_of(r);
        if (result == HS_ROLL_CALL_NONE || r->clock.now > gives_up_at) {
            hs_roll_call_begin(r, view + 2, 1);
            return HEARSAY_OK;
        }
        if (result != HS_ROLL_CALL_OPEN) {
            HS_TRY(conclude(r, rank_map));
            gives_up_at = fmin(gives_up_at, r->clock.now + r->duration / 2);
        }
        if (r->own->view == view)
            r->oob->wait(r->oob, pause);
    }
}

static hearsay_status await_view(hs_roll_call *r, hs_rank_map *rank_map)
{
    while (hs_view_is_agreement(r->own->view) && !r->is_excluded)
        HS_TRY(run_agreement(r, rank_map));
    if (r->is_excluded)
        return hs_fail(HEARSAY_ERROR_PEER, "the other ranks go on without rank %d: %s", r->rank,
                       r->cause);
    hs_roll_call_gossip(r);
    list_members(r, rank_map);
    if (!hs_roll_call_is_majority(r, rank_map->count))
        return hs_agreement_refuse_minority(r, rank_map->count, r->cause);
    return HEARSAY_OK;
}

/* A rank cannot answer while it connects. It keeps announcing its view instead, so that a member
 * which missed the commit follows, and members that have gone on to another agreement wait. */
static void announce_view(void *roll_call)
{
    hs_roll_call_gossip(roll_call);
}

/* Makes the agreement end the job on every rank, since the fault need not be this rank's. */
static void give_up(hs_roll_call *r)
{
    hs_set_error("%s. The others could not connect again: %s", r->cause, hearsay_last_error());
    hs_format(r->cause, HS_CAUSE_BYTES, "%s", hearsay_last_error());
    memcpy(r->failed, r->members, r->words * sizeof(uint64_t));
}

hearsay_status hs_agreement_reconfigure(hs_roll_call *r, const hs_logger *logger,
                                        hs_rank_map *rank_map, hs_connection *connection)
{
    HS_TRY(HS_ALLOCATE(rank_map->ranks, (size_t)r->size, "the rank map"));
    for (int failures = 1;; failures++) {
        HS_TRY(await_view(r, rank_map));
        hs_roll_call_expect_connecting(r, r->own->view);
        hearsay_status status = r->oob->connect(r->oob, rank_map, r->own->view,
                                                (hs_oob_callback){announce_view, r}, connection);
        hs_awake_clock_advance(&r->clock, r->oob->now(r->oob), r->peer_timeout);
        if (status == HEARSAY_OK)
            break;
        hs_roll_call_begin(r, r->own->view + 1, 1);
        if (failures == MAX_CONNECT_FAILURES)
            give_up(r);
        else
            hs_log(logger, HS_INFO, "the ranks that are left could not connect, and try again");
    }
    r->active_view = r->own->view;
    hs_log(logger, HS_WARNING, "%s. The run goes on with %d of %d ranks", r->cause, rank_map->count,
           r->size);
    return HEARSAY_OK;
}
