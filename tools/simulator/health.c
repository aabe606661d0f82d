#include "tools/simulator/health.h"

#include <math.h>
#include <string.h>

enum { FAULT_SETS = 1 << HS_MAX_FAULTS };

static bool has_fault(const hs_fault_schedule *s, hs_fault_set among, int rank, hs_fault_kind kind)
{
    for (int i = 0; i < s->fault_count; i++)
        if (among >> i & 1 && s->faults[i].kind == kind && s->faults[i].rank == rank)
            return true;
    return false;
}

static bool is_in_touch(const hs_fault_schedule *s, hs_fault_set active, int rank,
                        const bool *is_healthy)
{
    int reached = 0;
    for (int other = 0; other < s->ranks; other++)
        reached += is_healthy[other] && !has_fault(s, active, other, HS_FAULT_FREEZE) &&
                   hs_fault_schedule_loss(s, active, rank, other, true) < 1 &&
                   hs_fault_schedule_loss(s, active, other, rank, true) < 1;
    return 2 * reached > s->ranks && !has_fault(s, active, rank, HS_FAULT_FREEZE);
}

/* Whether the faults for which `is_out` holds ever make an outage as long as the timeout. */
static bool has_long_outage(const hs_fault_schedule *s, const bool is_out[FAULT_SETS])
{
    const double tick = HS_TRIAL_TIMEOUT / 200;
    double end = 0, began = -2 * HS_TRIAL_TIMEOUT, last = began;
    bool is_unseen = false;
    for (const hs_fault *f = s->faults; f < s->faults + s->fault_count; f++) {
        end = fmax(end, isfinite(f->until) ? f->until : isfinite(f->at) ? f->at : 0);
        is_unseen |= f->cut.spares_oob || f->cut.shape == HS_CUT_PAIR;
    }
    for (int i = 0; i * tick < end + 2 * HS_TRIAL_TIMEOUT; i++) {
        if (!is_out[hs_fault_schedule_active(s, i * tick)])
            continue;
        double gap = HS_TRIAL_TIMEOUT / 4 + (is_unseen ? last - began : 0);
        began = i * tick - last > gap ? i * tick : began;
        last = i * tick;
        if (last + tick - began >= HS_TRIAL_TIMEOUT)
            return true;
    }
    return false;
}

/* A rank that is not healthy cannot keep another in touch, so the search repeats until it finds no
 * more such ranks. */
void hs_health_find(const hs_fault_schedule *s, bool *is_healthy)
{
    for (int rank = 0; rank < s->ranks; rank++)
        is_healthy[rank] = !has_fault(s, FAULT_SETS - 1, rank, HS_FAULT_DEATH) &&
                           !has_fault(s, FAULT_SETS - 1, rank, HS_FAULT_NAN) &&
                           !has_fault(s, FAULT_SETS - 1, rank, HS_FAULT_CLOSE);
    for (bool has_changed = true; has_changed;) {
        has_changed = false;
        for (int rank = 0; rank < s->ranks; rank++) {
            bool is_out[FAULT_SETS];
            for (hs_fault_set active = 0; active < FAULT_SETS; active++)
                is_out[active] = !is_in_touch(s, active, rank, is_healthy);
            if (is_healthy[rank] && has_long_outage(s, is_out)) {
                is_healthy[rank] = false;
                has_changed = true;
            }
        }
    }
}

static bool all_are_healthy(const hs_fault_schedule *s, const bool *is_healthy)
{
    return !memchr(is_healthy, false, (size_t)s->ranks);
}

/* Whether the link between some two ranks is out for the timeout, unseen by the roll calls. Cuts of
 * the transport at different hosts add up on the link between those hosts. */
static bool has_long_link_outage(const hs_fault_schedule *s, bool counts_transport)
{
    bool is_out[FAULT_SETS] = {false};
    for (int i = 0; i < s->fault_count; i++) {
        const hs_cut *cut = &s->faults[i].cut;
        bool counts = cut->shape == HS_CUT_PAIR || (cut->spares_oob && counts_transport);
        for (hs_fault_set active = 0; active < FAULT_SETS; active++)
            is_out[active] |= active >> i & 1 && counts && cut->loss == 1;
    }
    return has_long_outage(s, is_out);
}

/* A connection is given up when the provider breaks it, or TCP backs off for twice the timeout. */
bool hs_health_may_reconnect(const hs_fault_schedule *s, const bool *is_healthy)
{
    for (const hs_fault *f = s->faults; f < s->faults + s->fault_count; f++)
        if (f->kind == HS_FAULT_CUT &&
            (s->gives_up_after < HS_TRIAL_TIMEOUT || (0.1 < f->cut.loss && f->cut.loss < 1)))
            return true;
    return !all_are_healthy(s, is_healthy) || has_long_link_outage(s, true);
}

/* Two faults end a run that continues, although they make no rank unhealthy. One is a long outage
 * between two ranks, since neither can be removed for it. The other is the lasting failure of the
 * transport's own network, if another fault makes the ranks connect again meanwhile. */
bool hs_health_is_survivable(const hs_fault_schedule *s, const bool *is_healthy)
{
    if (!s->continues)
        return !hs_health_may_reconnect(s, is_healthy);
    for (const hs_fault *f = s->faults; f < s->faults + s->fault_count; f++)
        if (f->cut.spares_oob && f->cut.loss == 1 && isinf(f->until) && s->fault_count > 1)
            return false;
    return !has_long_link_outage(s, false);
}
