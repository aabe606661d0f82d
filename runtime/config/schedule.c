#include "runtime/config/schedule.h"

#include <inttypes.h>
#include <string.h>

static const int64_t LARGEST = 1000000000000000;

/* ---- Reading a schedule ---- */

static bool take_number(const char **at, int64_t *number)
{
    char word[32];
    *at += strspn(*at, " \t");
    size_t length = strcspn(*at, " \t,:");
    hs_format(word, sizeof word, "%.*s", (int)length, *at);
    *at += length;
    *at += strspn(*at, " \t");
    return length < sizeof word && hs_parse_whole(word, number) && *number >= 1 &&
           *number <= LARGEST;
}

static void change_period(hs_schedule *t, int64_t step, int64_t period)
{
    hs_schedule_phase last = t->stretches[t->count - 1];
    int64_t periods = step > last.start ? (step - last.start - 1) / last.period + 1 : 0;
    t->stretches[t->count++] = (hs_schedule_phase){last.start + periods * last.period, period,
                                                   last.first_number + periods};
    t->shortest = period < t->shortest ? period : t->shortest;
}

hearsay_status hs_schedule_read(hs_schedule *t, int64_t period, const char *schedule, hs_text *tidy)
{
    *t = (hs_schedule){{{0, period}}, 1, period, 1};
    for (int64_t step, before = 0; schedule && *schedule; before = step) {
        if (!take_number(&schedule, &step) || *schedule++ != ':' ||
            !take_number(&schedule, &period))
            return hs_fail(HEARSAY_ERROR_CONFIG,
                           "it must list pairs of whole numbers from 1 up, each a step and the "
                           "period from there on, such as 1000:8, 5000:32");
        if (step <= before)
            return hs_fail(HEARSAY_ERROR_CONFIG, "its steps must rise");
        if (t->count > HS_MOST_CHANGES)
            return hs_fail(HEARSAY_ERROR_CONFIG, "it may have up to %d pairs", HS_MOST_CHANGES);
        change_period(t, step, period);
        hs_append(tidy, "%s%" PRId64 ":%" PRId64, before ? ", " : "", step, period);
        schedule += *schedule == ',';
    }
    return hs_text_status(tidy);
}

/* ---- Turns ---- */

/* The period in which the step after `step` lies, as a stretch of its own. */
static hs_schedule_phase period_after(const hs_schedule *t, int64_t step)
{
    const hs_schedule_phase *s = &t->stretches[t->count - 1];
    while (s->start > step)
        s--;
    int64_t periods = (step - s->start) / s->period;
    return (hs_schedule_phase){s->start + periods * s->period, s->period,
                               s->first_number + periods};
}

static int64_t turns_taken(const hs_schedule *t, hs_schedule_phase p, int64_t step)
{
    return (step - p.start) * t->fragments / p.period;
}

static int64_t step_after_turns(const hs_schedule *t, hs_schedule_phase p, int64_t turns)
{
    return p.start + (turns * p.period + t->fragments - 1) / t->fragments;
}

hs_schedule_entry hs_schedule_latest(const hs_schedule *t, int64_t step)
{
    hs_schedule_phase p = period_after(t, step);
    int64_t turns = turns_taken(t, p, step);
    if (turns == 0)
        return (hs_schedule_entry){p.start, p.first_number - (p.start > 0), t->fragments - 1};
    return (hs_schedule_entry){step_after_turns(t, p, turns), p.first_number, turns - 1};
}

int64_t hs_schedule_next(const hs_schedule *t, int64_t step)
{
    hs_schedule_phase p = period_after(t, step);
    return step_after_turns(t, p, turns_taken(t, p, step) + 1);
}
