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

static bool is_call(const hearsay_session *h, hs_barrier_call c)
{
    return c.reason > HS_NO_REASON && c.reason <= HS_TO_CLOSE && c.rank >= 0 &&
           c.rank < h->launch.size && c.half_step >= 0 && c.half_step <= INT64_MAX / 2;
}

/* A record comes from other ranks, and its numbers index tables and enter sums. */
static bool is_sound(const hearsay_session *h, const hs_barrier *m)
{
    return is_call(h, m->first) && is_call(h, m->earliest) && is_call(h, m->latest) &&
           (m->mismatch.rank < 0 || is_call(h, m->mismatch)) &&
           (m->finisher.rank < 0 || is_call(h, m->finisher)) && m->callers >= 0 &&
           m->stoppers >= 0 && m->stoppers <= h->launch.size - m->callers;
}

static hs_barrier_call lower(hs_barrier_call a, hs_barrier_call b)
{
    return b.rank < 0 || (a.rank >= 0 && a.rank < b.rank) ? a : b;
}

static void add_callers(hs_barrier *all, const hs_barrier *more)
{
    if (all->callers == 0) {
        all->first = more->first;
        all->earliest = more->earliest;
        memcpy(all->values, more->values, sizeof all->values);
        return;
    }
    hs_barrier_call first = lower(all->first, more->first);
    if (all->first.reason != more->first.reason || all->first.count != more->first.count)
        all->mismatch =
            lower(all->mismatch, first.rank == all->first.rank ? more->first : all->first);
    all->first = first;
    if (more->earliest.half_step < all->earliest.half_step)
        all->earliest = more->earliest;
    for (int j = 0; j < HS_BARRIER_VALUES; j++)
        all->values[j] += more->values[j];
}

/* Each part is the record of one rank, or of a branch of the tree. One that is not sound becomes
 * the outcome, for every rank to refuse. */
static void reduce(const void *session, hs_reduce_args f)
{
    for (int i = 0; i < f.n; i++) {
        if (!is_sound(session, f.parts[i])) {
            memmove(f.out, f.parts[i], sizeof(hs_barrier));
            return;
        }
    }
    hs_barrier all = *(const hs_barrier *)f.parts[0];
    for (int i = 1; i < f.n; i++) {
        const hs_barrier *more = f.parts[i];
        if (more->callers > 0)
            add_callers(&all, more);
        if (more->latest.half_step > all.latest.half_step)
            all.latest = more->latest;
        all.mismatch = lower(all.mismatch, more->mismatch);
        all.finisher = lower(all.finisher, more->finisher);
        all.callers += more->callers;
        all.stoppers += more->stoppers;
    }
    *(hs_barrier *)f.out = all;
}

static hearsay_status fail_for_leaver(hearsay_session *h, hs_barrier_call leaver)
{
    hs_set_error("rank %d on %s called hearsay_close after step %" PRId64
                 ", while the others still needed it",
                 leaver.rank, h->network.hosts[leaver.rank], leaver.half_step / 2);
    return hs_engine_fail_rank(h->engine, leaver.rank);
}

static hearsay_status fail_for_dissent(hearsay_session *h, hs_barrier_call a, hs_barrier_call b)
{
    if (a.reason == HS_TO_CLOSE || b.reason == HS_TO_CLOSE)
        return fail_for_leaver(h, a.reason == HS_TO_CLOSE ? a : b);
    if (a.reason == b.reason)
        hs_set_error("the ranks disagree: rank %d gave %s %" PRId64 " values, but rank %d gave it "
                     "%" PRId64,
                     b.rank, calls[a.reason], b.count, a.rank, a.count);
    else
        hs_set_error("the ranks disagree: rank %d called %s, but rank %d called %s", b.rank,
                     calls[b.reason], a.rank, calls[a.reason]);
    return HEARSAY_ERROR_MISMATCH;
}

/* Serving that round would change the training, which these calls promise not to do. */
static hearsay_status fail_for_overtaking(hearsay_session *h, hs_barrier_call waiting, int runner)
{
    if (waiting.reason == HS_TO_CLOSE)
        return fail_for_leaver(h, waiting);
    hs_set_error("the ranks disagree: rank %d called %s after step %" PRId64 ", but rank %d went "
                 "on to the round of step %" PRId64
                 ". All must call it between the same two rounds",
                 waiting.rank, calls[waiting.reason], waiting.half_step / 2, runner,
                 (hs_next_exchange(h, waiting.half_step) + 1) / 2);
    return HEARSAY_ERROR_MISMATCH;
}

static hearsay_status attend(hearsay_session *h, hs_barrier_call mine)
{
    for (hs_peer_position here = {h->barriers, h->served}, ahead;;
         here.half_step = ahead.half_step) {
        HS_TRY(hs_engine_await_barrier(h->engine, here, &ahead));
        if (ahead.half_step == here.half_step)
            return HEARSAY_OK;
        if (mine.reason == HS_TO_FINISH)
            HS_TRY(hs_serve_until(h, ahead.half_step, h->barriers));
        else if (mine.reason == HS_TO_CLOSE || hs_next_exchange(h, h->served) <= ahead.half_step)
            return fail_for_overtaking(h, mine, hs_rank_map_rank(&h->rank_map, ahead.rank));
    }
}

static hearsay_status check_calls(hearsay_session *h, const hs_barrier *m)
{
    bool is_shared = m->first.reason == HS_TO_EVALUATE || m->first.reason == HS_TO_AVERAGE;
    if (!is_sound(h, m))
        return hs_fail(HEARSAY_ERROR_PEER, "a damaged message reached a meeting of the ranks");
    if (m->mismatch.rank >= 0)
        return fail_for_dissent(h, m->first, m->mismatch);
    if (m->callers > 0 && !is_shared && m->finisher.rank >= 0)
        return fail_for_dissent(h, m->first, m->finisher);
    if (m->callers > 0 && !is_shared && m->stoppers > 0)
        return fail_for_dissent(h, m->first, m->latest);
    if (m->callers > 0 && is_shared && h->phase & (HS_TRAINING | HS_EVALUATING) &&
        hs_next_exchange(h, m->earliest.half_step) <= m->latest.half_step)
        return fail_for_overtaking(h, m->earliest, m->latest.rank);
    return HEARSAY_OK;
}

static hearsay_status hold(hearsay_session *h, hs_barrier_call mine, const double *values,
                           size_t room)
{
    static const hs_barrier_call nobody = {.rank = -1};
    bool finishes = mine.reason == HS_TO_FINISH, stops = mine.reason == HS_TO_STOP;
    hs_barrier *m = &h->attending;
    HS_TRY(hs_engine_status(h->engine));
    *m = (hs_barrier){mine, nobody, finishes ? mine : nobody, mine, mine, !finishes && !stops,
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
    h->barrier = *m;
    h->barriers++;
    h->stop_delay += m->callers > 0 && m->stoppers > 0;
    return HEARSAY_OK;
}

hearsay_status hs_barrier_enter(hearsay_session *h, hs_barrier_reason reason, size_t count,
                                const double *values, size_t room)
{
    do {
        if (!h->has_met_already)
            HS_TRY(hold(h, (hs_barrier_call){reason, h->launch.rank, (int64_t)count, h->half_step},
                        values, room));
        h->has_met_already = false;
    } while (h->barrier.callers > 0 && h->barrier.stoppers > 0 && reason != HS_TO_STOP);
    return HEARSAY_OK;
}
