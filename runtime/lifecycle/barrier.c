#include "runtime/lifecycle/barrier.h"

#include "runtime/lifecycle/session.h"

#include <inttypes.h>
#include <string.h>

static const char *const calls[] = {
    [HS_TO_CHOOSE_GPU] = "hearsay_choose_gpu",
    [HS_TO_START] = "hearsay_start",
    [HS_TO_EVALUATE] = "hearsay_begin_evaluation",
    [HS_TO_AVERAGE] = "hearsay_average",
    [HS_TO_FINISH] = "hearsay_finish",
    [HS_TO_STOP] = "hearsay_after_update",
    [HS_TO_CONFIRM] = "hearsay_finish",
    [HS_TO_CLOSE] = "hearsay_close",
};

static bool is_call(const hearsay_session *h, hs_call c)
{
    return c.errand > HS_NO_ERRAND && c.errand <= HS_TO_CLOSE && c.rank >= 0 &&
           c.rank < h->launch.size && c.half_step >= 0 && c.half_step <= INT64_MAX / 2;
}

/* A record comes from other ranks, and its numbers index tables and enter sums. */
static bool is_sound(const hearsay_session *h, const hs_meeting *m)
{
    return is_call(h, m->first) && is_call(h, m->earliest) && is_call(h, m->latest) &&
           (m->dissent.rank < 0 || is_call(h, m->dissent)) &&
           (m->finisher.rank < 0 || is_call(h, m->finisher)) && m->callers >= 0 &&
           m->stoppers >= 0 && m->stoppers <= h->launch.size - m->callers;
}

static hs_call lower(hs_call a, hs_call b)
{
    return b.rank < 0 || (a.rank >= 0 && a.rank < b.rank) ? a : b;
}

static void add_callers(hs_meeting *all, const hs_meeting *more)
{
    if (all->callers == 0) {
        all->first = more->first;
        all->earliest = more->earliest;
        memcpy(all->values, more->values, sizeof all->values);
        return;
    }
    hs_call first = lower(all->first, more->first);
    if (all->first.errand != more->first.errand || all->first.count != more->first.count)
        all->dissent =
            lower(all->dissent, first.rank == all->first.rank ? more->first : all->first);
    all->first = first;
    if (more->earliest.half_step < all->earliest.half_step)
        all->earliest = more->earliest;
    for (int j = 0; j < HS_MEETING_VALUES; j++)
        all->values[j] += more->values[j];
}

/* Each part is the record of one rank, or of a branch of the tree. One that is not sound becomes
 * the outcome, for every rank to refuse. */
static void reduce(const void *session, hs_reduce_args f)
{
    for (int i = 0; i < f.n; i++) {
        if (!is_sound(session, f.parts[i])) {
            memmove(f.out, f.parts[i], sizeof(hs_meeting));
            return;
        }
    }
    hs_meeting all = *(const hs_meeting *)f.parts[0];
    for (int i = 1; i < f.n; i++) {
        const hs_meeting *more = f.parts[i];
        if (more->callers > 0)
            add_callers(&all, more);
        if (more->latest.half_step > all.latest.half_step)
            all.latest = more->latest;
        all.dissent = lower(all.dissent, more->dissent);
        all.finisher = lower(all.finisher, more->finisher);
        all.callers += more->callers;
        all.stoppers += more->stoppers;
    }
    *(hs_meeting *)f.out = all;
}

static hearsay_status fail_for_leaver(hearsay_session *h, hs_call leaver)
{
    hs_set_error("rank %d on %s called hearsay_close after step %" PRId64
                 ", while the others still needed it",
                 leaver.rank, h->network.hosts[leaver.rank], leaver.half_step / 2);
    return hs_engine_fail_rank(h->engine, leaver.rank);
}

static hearsay_status fail_for_dissent(hearsay_session *h, hs_call a, hs_call b)
{
    if (a.errand == HS_TO_CLOSE || b.errand == HS_TO_CLOSE)
        return fail_for_leaver(h, a.errand == HS_TO_CLOSE ? a : b);
    if (a.errand == b.errand)
        hs_set_error("the ranks disagree: rank %d gave %s %" PRId64 " values, but rank %d gave it "
                     "%" PRId64,
                     b.rank, calls[a.errand], b.count, a.rank, a.count);
    else
        hs_set_error("the ranks disagree: rank %d called %s, but rank %d called %s", b.rank,
                     calls[b.errand], a.rank, calls[a.errand]);
    return HEARSAY_ERROR_MISMATCH;
}

/* Serving that round would change the training, which these calls promise not to do. */
static hearsay_status fail_for_overtaking(hearsay_session *h, hs_call waiting, int runner)
{
    if (waiting.errand == HS_TO_CLOSE)
        return fail_for_leaver(h, waiting);
    hs_set_error("the ranks disagree: rank %d called %s after step %" PRId64 ", but rank %d went "
                 "on to the round of step %" PRId64
                 ". All must call it between the same two rounds",
                 waiting.rank, calls[waiting.errand], waiting.half_step / 2, runner,
                 (hs_next_exchange(h, waiting.half_step) + 1) / 2);
    return HEARSAY_ERROR_MISMATCH;
}

static hearsay_status attend(hearsay_session *h, hs_call mine)
{
    for (hs_peer_position here = {h->barriers, h->served}, ahead;;
         here.half_step = ahead.half_step) {
        HS_TRY(hs_engine_await_barrier(h->engine, here, &ahead));
        if (ahead.half_step == here.half_step)
            return HEARSAY_OK;
        if (mine.errand == HS_TO_FINISH)
            HS_TRY(hs_serve_until(h, ahead.half_step, h->barriers));
        else if (mine.errand == HS_TO_CLOSE || hs_next_exchange(h, h->served) <= ahead.half_step)
            return fail_for_overtaking(h, mine, hs_rank_map_rank(&h->rank_map, ahead.rank));
    }
}

static hearsay_status check_calls(hearsay_session *h, const hs_meeting *m)
{
    bool is_shared = m->first.errand == HS_TO_EVALUATE || m->first.errand == HS_TO_AVERAGE;
    if (!is_sound(h, m))
        return hs_fail(HEARSAY_ERROR_PEER, "a damaged message reached a meeting of the ranks");
    if (m->dissent.rank >= 0)
        return fail_for_dissent(h, m->first, m->dissent);
    if (m->callers > 0 && !is_shared && m->finisher.rank >= 0)
        return fail_for_dissent(h, m->first, m->finisher);
    if (m->callers > 0 && !is_shared && m->stoppers > 0)
        return fail_for_dissent(h, m->first, m->latest);
    if (m->callers > 0 && is_shared && h->phase & (HS_TRAINING | HS_EVALUATING) &&
        hs_next_exchange(h, m->earliest.half_step) <= m->latest.half_step)
        return fail_for_overtaking(h, m->earliest, m->latest.rank);
    return HEARSAY_OK;
}

static hearsay_status hold(hearsay_session *h, hs_call mine, const double *values, size_t room)
{
    static const hs_call nobody = {.rank = -1};
    bool finishes = mine.errand == HS_TO_FINISH, stops = mine.errand == HS_TO_STOP;
    hs_meeting *m = &h->attending;
    HS_TRY(hs_engine_status(h->engine));
    *m = (hs_meeting){mine, nobody, finishes ? mine : nobody, mine, mine, !finishes && !stops,
                      stops};
    if (room > 0)
        memcpy(m->values, values, room * sizeof *values);
    hs_collective all = {
        HS_ALLREDUCE, m, 1, sizeof *m, .reduce = reduce, .reduce_context = h, .hint = HS_HINT_TREE};
    hs_timeline_begin(h->timeline, HS_PROGRAM_TRACK, "meet");
    HS_TRY(hs_engine_start(h->engine, HS_BARRIER_STREAM, &all));
    HS_TRY(attend(h, mine));
    hs_timeline_end(h->timeline, HS_PROGRAM_TRACK);
    HS_TRY(check_calls(h, m));
    h->meeting = *m;
    h->barriers++;
    h->stop_delay += m->callers > 0 && m->stoppers > 0;
    return HEARSAY_OK;
}

hearsay_status hs_meet(hearsay_session *h, hs_errand errand, size_t count, const double *values,
                       size_t room)
{
    do {
        if (!h->has_met_already)
            HS_TRY(hold(h, (hs_call){errand, h->launch.rank, (int64_t)count, h->half_step}, values,
                        room));
        h->has_met_already = false;
    } while (h->meeting.callers > 0 && h->meeting.stoppers > 0 && errand != HS_TO_STOP);
    return HEARSAY_OK;
}
