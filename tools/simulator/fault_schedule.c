#include "tools/simulator/fault_schedule.h"

#include "base/random.h"

#include <math.h>

typedef struct {
    uint64_t seed, draws;
} generator;

static double draw(generator *g, double below)
{
    return below * hs_random_uniform(g->seed, g->draws++);
}

/* Rank 0 leads the membership agreement and serves the rendezvous, so it is drawn more often. */
static int draw_rank(generator *g, int ranks)
{
    return draw(g, 1) < 0.25 ? 0 : (int)draw(g, ranks);
}

/* A later fault comes at the same moment as the previous fault, or while the ranks recover from it.
 */
static hs_fault draw_fault(generator *g, const hs_fault_schedule *s, const hs_fault *previous)
{
    static const hs_fault_kind kinds[] = {
        HS_FAULT_DEATH,  HS_FAULT_DEATH,     HS_FAULT_DEATH,     HS_FAULT_DEATH, HS_FAULT_FREEZE,
        HS_FAULT_FREEZE, HS_FAULT_PARTITION, HS_FAULT_PARTITION, HS_FAULT_NAN,   HS_FAULT_CLOSE};
    hs_fault f = {kinds[(int)draw(g, 10)], .until = INFINITY};
    f.at = draw(g, 1.6 * s->steps * s->step_seconds);
    f.rank = draw_rank(g, s->ranks);
    f.side_seed = hs_random(g->seed, g->draws++);
    if (previous)
        f.at = previous->at + (draw(g, 1) < 0.2 ? 0 : draw(g, 2 * HS_TRIAL_TIMEOUT));
    if (f.kind == HS_FAULT_FREEZE || (f.kind == HS_FAULT_PARTITION && draw(g, 1) < 0.5))
        f.until = f.at + HS_TRIAL_TIMEOUT * (draw(g, 1) < 0.4 ? draw(g, 0.5) : 0.8 + draw(g, 2));
    return f;
}

hs_fault_schedule hs_fault_schedule_draw(uint64_t seed, int ranks, int period)
{
    generator g = {seed};
    hs_fault_schedule s = {seed, ranks};
    s.continues = draw(&g, 1) < 0.9;
    s.steps = 4 * period + (int)draw(&g, 12 * period + 12);
    s.uneven_steps = draw(&g, 1) < 0.25;
    s.step_seconds = 1e-4 * pow(300, draw(&g, 1));
    s.straggler = draw(&g, 1) < 0.4 ? draw_rank(&g, ranks) : -1;
    s.fault_count = draw(&g, 1) < 0.05 ? 0 : 1 + (int)(HS_MAX_FAULTS * pow(draw(&g, 1), 1.5));
    for (int i = 0; i < s.fault_count; i++)
        s.faults[i] = draw_fault(&g, &s, i ? &s.faults[i - 1] : NULL);
    s.stop_rank = draw(&g, 1) < 0.2 ? draw_rank(&g, ranks) : -1;
    s.stop_at = fmax(0, s.faults[0].at + (draw(&g, 12) - 8) * s.step_seconds);
    if (s.fault_count == 1 && s.faults[0].kind == HS_FAULT_DEATH && draw(&g, 1) < 0.5) {
        s.faults[0].at = INFINITY;
        s.finish_death = draw(&g, 1);
    }
    return s;
}

/* Whether the fault strikes that rank. A partition takes about a quarter of the others with it. */
static bool affects(const hs_fault *f, int rank)
{
    return rank == f->rank || (f->kind == HS_FAULT_PARTITION &&
                               hs_random_uniform(f->side_seed, (uint64_t)rank) < 0.25);
}

double hs_fault_schedule_reachable_at(const hs_fault_schedule *s, int a, int b, double time)
{
    for (const hs_fault *f = s->faults; f < s->faults + s->fault_count; f++)
        if ((f->kind == HS_FAULT_DEATH || f->kind == HS_FAULT_PARTITION) && f->at <= time &&
            time < f->until && affects(f, a) != affects(f, b))
            time = f->until;
    return time;
}

static bool is_brief(const hs_fault *f)
{
    return f->until - f->at <= HS_TRIAL_TIMEOUT / 2;
}

bool hs_fault_schedule_is_healthy(const hs_fault_schedule *s, int rank)
{
    for (const hs_fault *f = s->faults; f < s->faults + s->fault_count; f++)
        if (!is_brief(f) && affects(f, rank))
            return false;
    return true;
}

/* A partition that heals at the wrong moment can make the ranks on the small side suspect the rest,
 * and brief faults can add up to a long one. In those cases only safety is promised. */
bool hs_fault_schedule_is_survivable(const hs_fault_schedule *s)
{
    int healthy = 0, brief = 0, partitions = 0;
    for (int rank = 0; rank < s->ranks; rank++)
        healthy += hs_fault_schedule_is_healthy(s, rank);
    for (const hs_fault *f = s->faults; f < s->faults + s->fault_count; f++) {
        brief += is_brief(f);
        partitions += f->kind == HS_FAULT_PARTITION && isfinite(f->until) &&
                      (s->fault_count > 1 || !is_brief(f));
    }
    return brief <= 1 && partitions == 0 &&
           (s->continues ? 2 * healthy > s->ranks : healthy == s->ranks);
}

void hs_fault_schedule_describe(const hs_fault_schedule *s, hs_text *out)
{
    static const char *const verbs[] = {"dies", "freezes", "is cut off", "gets a NaN",
                                        "closes early"};
    hs_append(out, "%d steps of about %.2g s, on_failure = %s", s->steps, s->step_seconds,
              s->continues ? "continue" : "stop");
    for (const hs_fault *f = s->faults; f < s->faults + s->fault_count; f++) {
        hs_append(out, "; at %.4f s rank", f->at);
        for (int rank = 0; rank < s->ranks; rank++)
            if (affects(f, rank))
                hs_append(out, " %d", rank);
        hs_append(out, " %s", verbs[f->kind]);
        if (isfinite(f->until))
            hs_append(out, " for %.2f s", f->until - f->at);
    }
    if (s->stop_rank >= 0)
        hs_append(out, "; at %.4f s rank %d asks for a stop", s->stop_at, s->stop_rank);
}
