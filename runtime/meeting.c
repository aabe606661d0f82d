#include "runtime/meeting.h"

#include "runtime/session.h"

#include <inttypes.h>
#include <string.h>

static const char *const calls[] = {
    [HS_TO_CHOOSE_GPU] = "hearsay_choose_gpu",
    [HS_TO_START] = "hearsay_start",
    [HS_TO_EVALUATE] = "hearsay_begin_evaluation",
    [HS_TO_AVERAGE] = "hearsay_average",
    [HS_TO_FINISH] = "hearsay_finish",
    [HS_TO_CONFIRM] = "hearsay_finish",
    [HS_TO_CLOSE] = "hearsay_close",
};

static bool go_together(hs_call a, hs_call b)
{
    if (a.errand != HS_TO_FINISH && b.errand != HS_TO_FINISH)
        return a.errand == b.errand && a.count == b.count;
    int other = a.errand == HS_TO_FINISH ? b.errand : a.errand;
    return other == HS_TO_FINISH || other == HS_TO_EVALUATE || other == HS_TO_AVERAGE;
}

/* Each part is one rank's own record. */
static void fold(const void *unused, hs_fold f)
{
    const void *const *parts = f.parts;
    int n = f.n;
    hs_meeting all = *(const hs_meeting *)parts[0];
    for (int i = 1; i < n; i++) {
        const hs_meeting *one = parts[i];
        if (one->latest.tick > all.latest.tick)
            all.latest = one->latest;
        if (one->callers == 0)
            continue;
        if (all.callers == 0)
            all.first = one->first;
        if (all.callers == 0 || one->earliest.tick < all.earliest.tick)
            all.earliest = one->earliest;
        for (int j = 0; j < HS_MEETING_VALUES; j++)
            all.values[j] = all.callers > 0 ? all.values[j] + one->values[j] : one->values[j];
        all.callers++;
    }
    for (int i = n - 1; i >= 0; i--)
        if (!go_together(all.first, ((const hs_meeting *)parts[i])->first))
            all.dissent = ((const hs_meeting *)parts[i])->first;
    *(hs_meeting *)f.out = all;
}

static hearsay_status fail_for_leaver(hearsay_session *h, hs_call leaver)
{
    hs_set_error("rank %d on %s called hearsay_close after step %" PRId64
                 ", while the others still needed it",
                 leaver.rank, h->network.hosts[leaver.rank], leaver.tick / 2);
    return HEARSAY_ERROR_PEER;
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
                 waiting.rank, calls[waiting.errand], waiting.tick / 2, runner,
                 (hs_next_round(&h->rounds, waiting.tick) + 1) / 2);
    return HEARSAY_ERROR_MISMATCH;
}

static hearsay_status serve_until(hearsay_session *h, int64_t tick)
{
    while (h->next_round <= tick)
        HS_TRY(hs_play_round(h, true));
    return HEARSAY_OK;
}

static hearsay_status attend(hearsay_session *h, hs_call mine)
{
    for (;;) {
        hs_position here = {h->meetings, h->served, mine.rank}, ahead;
        HS_TRY(hs_engine_attend(h->engine, here, &ahead));
        if (ahead.tick == here.tick)
            return HEARSAY_OK;
        if (mine.errand != HS_TO_FINISH)
            return fail_for_overtaking(h, mine, ahead.rank);
        HS_TRY(serve_until(h, ahead.tick));
    }
}

hearsay_status hs_meet(hearsay_session *h, hs_errand errand, size_t count, const double *values,
                       size_t room)
{
    HS_TRY(hs_engine_status(h->engine));
    hs_meeting *m = &h->meeting;
    hs_call mine = {errand, h->launch.rank, (int64_t)count, h->tick};
    *m = (hs_meeting){mine, {.rank = -1}, mine, mine, .callers = errand != HS_TO_FINISH};
    if (room > 0)
        memcpy(m->values, values, room * sizeof *values);
    hs_collective all = {HS_ALLREDUCE, m, 1, sizeof *m, .fold = fold};
    HS_TRY(hs_engine_start(h->engine, HS_MEETING_LANE, &all));
    HS_TRY(attend(h, mine));

    if (m->dissent.rank >= 0)
        return fail_for_dissent(h, m->first, m->dissent);
    if (m->callers > 0 && (h->phase == HS_TRAINING || h->phase == HS_EVALUATING) &&
        errand != HS_TO_CLOSE && hs_next_round(&h->rounds, m->earliest.tick) <= m->latest.tick)
        return fail_for_overtaking(h, m->earliest, m->latest.rank);
    if (errand == HS_TO_FINISH)
        HS_TRY(serve_until(h, m->latest.tick));
    h->meetings++;
    return HEARSAY_OK;
}
