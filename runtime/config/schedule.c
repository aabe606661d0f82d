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

static void change_period(hs_timetable *t, int64_t step, int64_t period)
{
    hs_stretch last = t->stretches[t->count - 1];
    int64_t periods = step > last.start ? (step - last.start - 1) / last.period + 1 : 0;
    t->stretches[t->count++] =
        (hs_stretch){last.start + periods * last.period, period, last.first_number + periods};
    t->shortest = period < t->shortest ? period : t->shortest;
}

hearsay_status hs_timetable_read(hs_timetable *t, int64_t period, const char *schedule,
                                 hs_text *tidy)
{
    *t = (hs_timetable){{{0, period}}, 1, period, 1};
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
static hs_stretch period_after(const hs_timetable *t, int64_t step)
{
    const hs_stretch *s = &t->stretches[t->count - 1];
    while (s->start > step)
        s--;
    int64_t periods = (step - s->start) / s->period;
    return (hs_stretch){s->start + periods * s->period, s->period, s->first_number + periods};
}

static int64_t turns_taken(const hs_timetable *t, hs_stretch p, int64_t step)
{
    return (step - p.start) * t->fragments / p.period;
}

static int64_t step_after_turns(const hs_timetable *t, hs_stretch p, int64_t turns)
{
    return p.start + (turns * p.period + t->fragments - 1) / t->fragments;
}

hs_turn hs_latest_turn(const hs_timetable *t, int64_t step)
{
    hs_stretch p = period_after(t, step);
    int64_t turns = turns_taken(t, p, step);
    if (turns == 0)
        return (hs_turn){p.start, p.first_number - (p.start > 0), t->fragments - 1};
    return (hs_turn){step_after_turns(t, p, turns), p.first_number, turns - 1};
}

int64_t hs_next_turn(const hs_timetable *t, int64_t step)
{
    hs_stretch p = period_after(t, step);
    return step_after_turns(t, p, turns_taken(t, p, step) + 1);
}
