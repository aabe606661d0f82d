#include "tools/report/traffic.h"

#include "base/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static hearsay_status add(hs_run_traffic *t, hs_bytes_by_step entry)
{
    HS_TRY(hs_grow(&t->steps, t->count, sizeof entry, "the metrics"));
    t->steps[t->count++] = entry;
    return HEARSAY_OK;
}

/* The change lies between the file's latest step and the next. */
static hearsay_status set_member(hs_run_traffic *t, bool is_member)
{
    if (t->is_member == is_member)
        return HEARSAY_OK;
    t->is_member = is_member;
    double step = is_member && t->in_file.step == 0 ? 0 : t->in_file.step + 0.5;
    return add(t, (hs_bytes_by_step){step, .joiners = is_member ? 1 : -1});
}

/* A finish has the totals of its file, and a round only its own bytes. */
static hearsay_status take_bytes(hs_run_traffic *t, const hs_metrics_record *r, bool is_finish)
{
    hs_bytes_by_step entry = {is_finish ? INFINITY : r->step};
    for (int i = 0; i < HS_PURPOSE_COUNT; i++) {
        entry.bytes[i] = (double)r->counters.sent_for[i] - (is_finish ? t->in_file.bytes[i] : 0);
        t->in_file.bytes[i] += entry.bytes[i];
    }
    t->has_finished = is_finish;
    return add(t, entry);
}

hearsay_status hs_run_traffic_take(hs_run_traffic *t, const hs_metrics_record *r)
{
    bool is_finish = strcmp(r->kind, "finish") == 0;
    if (strcmp(r->kind, "resume") == 0) {
        HS_TRY(set_member(t, false));
        t->in_file.step = fmax(t->in_file.step, r->from_step);
    } else if (strcmp(r->kind, "start") == 0) {
        t->in_file.step = r->step;
    }
    HS_TRY(set_member(t, true));
    if (!hs_metrics_record_is_change(r))
        t->in_file.step = fmax(t->in_file.step, r->step);
    if (!is_finish && strcmp(r->kind, "round") != 0)
        return HEARSAY_OK;
    t->with_purposes += r->purposes == HS_ALL_PURPOSES;
    t->without_purposes += r->purposes != HS_ALL_PURPOSES;
    return t->without_purposes == 0 ? take_bytes(t, r, is_finish) : HEARSAY_OK;
}

/* Leaves one entry for each step, in order, so that memory does not grow with the ranks. */
static void merge_steps(hs_run_traffic *t)
{
    if (t->count == 0)
        return;
    qsort(t->steps, t->count, sizeof *t->steps, hs_compare_doubles);
    hs_bytes_by_step *last = t->steps;
    for (const hs_bytes_by_step *s = t->steps + 1; s < t->steps + t->count; s++) {
        if (s->step != last->step) {
            *++last = *s;
            continue;
        }
        last->joiners += s->joiners;
        for (int i = 0; i < HS_PURPOSE_COUNT; i++)
            last->bytes[i] += s->bytes[i];
    }
    t->count = (size_t)(last + 1 - t->steps);
}

/* A rank that has finished is a member until the end, since it serves the others. */
hearsay_status hs_run_traffic_end_file(hs_run_traffic *t)
{
    HS_TRY(set_member(t, t->has_finished));
    merge_steps(t);
    t->in_file = (hs_bytes_by_step){0};
    t->is_member = t->has_finished = false;
    return HEARSAY_OK;
}

/* The means are rounded to whole bytes, so that the purposes add up to the total in a table too. */
void hs_run_traffic_add_up(hs_run_traffic *t, double last_step)
{
    double members = 0, sums[HS_PURPOSE_COUNT] = {0};
    for (size_t at = 0; at < t->count; at++) {
        hs_bytes_by_step *s = &t->steps[at];
        members += s->joiners;
        s->step = fmin(s->step, last_step);
        for (int i = 0; i < HS_PURPOSE_COUNT; i++) {
            sums[i] += s->bytes[i] / fmax(1, members);
            s->bytes[i] = round(sums[i]);
            s->bytes[HS_TOTAL_BYTES] += s->bytes[i];
        }
        t->total = *s;
    }
}

bool hs_run_traffic_has_purposes(const hs_run_traffic *t)
{
    return t->with_purposes > 0 && t->without_purposes == 0;
}

const hs_bytes_by_step *hs_run_traffic_until(const hs_run_traffic *t, double step)
{
    static const hs_bytes_by_step nothing;
    if (!hs_run_traffic_has_purposes(t))
        return NULL;
    size_t low = 0, high = t->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (t->steps[middle].step <= step)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 ? &t->steps[low - 1] : &nothing;
}

const char *hs_run_traffic_key(int index)
{
    return index == HS_TOTAL_BYTES ? "total_bytes" : hs_purpose_keys[index];
}
