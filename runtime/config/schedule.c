#include "runtime/config/schedule.h"

#include <inttypes.h>
#include <string.h>

static const int64_t MAX_NUMBER = 1000000000000000;

/* ---- Reading a schedule ---- */

static bool parse_number(const char **at, int64_t *number)
{
    char word[32];
    *at += strspn(*at, " \t");
    size_t length = strcspn(*at, " \t,:");
    hs_format(word, sizeof word, "%.*s", (int)length, *at);
    *at += length;
    *at += strspn(*at, " \t");
    return length < sizeof word && hs_parse_whole(word, number) && *number >= 1 &&
           *number <= MAX_NUMBER;
}

static void change_period(hs_schedule *t, int64_t step, int64_t period)
{
    hs_schedule_phase last = t->phases[t->count - 1];
    int64_t periods = step > last.start ? (step - last.start - 1) / last.period + 1 : 0;
    t->phases[t->count++] = (hs_schedule_phase){last.start + periods * last.period, period,
                                                last.first_number + periods};
    t->shortest = period < t->shortest ? period : t->shortest;
}

hearsay_status hs_schedule_read(hs_schedule *t, int64_t period, const char *schedule,
                                hs_text *canonical)
{
    *t = (hs_schedule){{{0, period}}, 1, period, 1};
    for (int64_t step, previous = 0; schedule && *schedule; previous = step) {
        if (!parse_number(&schedule, &step) || *schedule++ != ':' ||
            !parse_number(&schedule, &period))
            return hs_fail(HEARSAY_ERROR_CONFIG,
                           "it must list pairs of whole numbers from 1 up, each a step and the "
                           "period from there on, such as 1000:8, 5000:32");
        if (step <= previous)
            return hs_fail(HEARSAY_ERROR_CONFIG, "its steps must rise");
        if (t->count > HS_MAX_PERIOD_CHANGES)
            return hs_fail(HEARSAY_ERROR_CONFIG, "it may have up to %d pairs",
                           HS_MAX_PERIOD_CHANGES);
        change_period(t, step, period);
        hs_append(canonical, "%s%" PRId64 ":%" PRId64, previous ? ", " : "", step, period);
        schedule += *schedule == ',';
    }
    return hs_text_status(canonical);
}

/* ---- The steps of the rounds ---- */

/* The period in which the step after `step` lies, as a phase of its own. */
static hs_schedule_phase period_after(const hs_schedule *t, int64_t step)
{
    const hs_schedule_phase *s = &t->phases[t->count - 1];
    while (s->start > step)
        s--;
    int64_t periods = (step - s->start) / s->period;
    return (hs_schedule_phase){s->start + periods * s->period, s->period,
                               s->first_number + periods};
}

static int64_t rounds_begun(const hs_schedule *t, hs_schedule_phase p, int64_t step)
{
    return (step - p.start) * t->fragments / p.period;
}

static int64_t step_of_round(const hs_schedule *t, hs_schedule_phase p, int64_t rounds)
{
    return p.start + (rounds * p.period + t->fragments - 1) / t->fragments;
}

hs_schedule_entry hs_schedule_latest(const hs_schedule *t, int64_t step)
{
    hs_schedule_phase p = period_after(t, step);
    int64_t rounds = rounds_begun(t, p, step);
    if (rounds == 0)
        return (hs_schedule_entry){p.start, p.first_number - (p.start > 0), t->fragments - 1};
    return (hs_schedule_entry){step_of_round(t, p, rounds), p.first_number, rounds - 1};
}

int64_t hs_schedule_next(const hs_schedule *t, int64_t step)
{
    hs_schedule_phase p = period_after(t, step);
    return step_of_round(t, p, rounds_begun(t, p, step) + 1);
}
