#include "tools/report/run_data.h"

#include "runtime/telemetry/metrics_record.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static hearsay_status make_room(void *array, size_t count, size_t *room, size_t width)
{
    if (count < *room)
        return HEARSAY_OK;
    void *larger = reallocarray(*(void **)array, 2 * count + 16, width);
    if (!larger)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the metrics");
    *(void **)array = larger;
    *room = 2 * count + 16;
    return HEARSAY_OK;
}

/* ---- Series ---- */

static hearsay_status add_point(hs_series *s, hs_point point)
{
    HS_TRY(make_room(&s->points, s->count, &s->room, sizeof point));
    s->points[s->count++] = point;
    return HEARSAY_OK;
}

static int by_step(const void *left, const void *right)
{
    const hs_point *a = left, *b = right;
    return (a->step > b->step) - (a->step < b->step);
}

static void take_means(hs_series *s)
{
    if (s->count > 0)
        qsort(s->points, s->count, sizeof *s->points, by_step);
    size_t kept = 0;
    for (size_t first = 0, end; first < s->count; first = end) {
        hs_point sum = {s->points[first].step};
        for (end = first; end < s->count && s->points[end].step == sum.step; end++) {
            sum.seconds += s->points[end].seconds;
            sum.bytes += s->points[end].bytes;
            sum.value += s->points[end].value;
        }
        double n = (double)(end - first);
        s->points[kept++] = (hs_point){sum.step, sum.seconds / n, sum.bytes / n, sum.value / n};
    }
    s->count = kept;
}

/* After a rank's file. */
static void note_last_value(hs_series *s, bool has_finished)
{
    if (s->count > s->folded) {
        s->sums[has_finished] += s->points[s->count - 1].value;
        s->counts[has_finished]++;
    }
    s->folded = s->count;
}

double hs_last_value(const hs_series *s)
{
    bool finished = s->counts[true] > 0;
    return s->sums[finished] / s->counts[finished];
}

const hs_series *hs_series_named(const hs_run_data *h, const char *name)
{
    for (const hs_series *s = h->scalars; s < h->scalars + h->scalar_count; s++)
        if (strcmp(s->name, name) == 0)
            return s;
    return NULL;
}

static hearsay_status add_scalar(hs_run_data *h, const char *name, hs_point point)
{
    hs_series *s = (hs_series *)hs_series_named(h, name);
    h->unkept += !s && h->scalar_count == HS_MOST_SERIES;
    if (!s && h->scalar_count < HS_MOST_SERIES) {
        s = &h->scalars[h->scalar_count];
        s->name = strdup(name);
        if (!s->name)
            return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the metrics");
        h->scalar_count++;
    }
    return s ? add_point(s, point) : HEARSAY_OK;
}

/* ---- Disagreement ---- */

/* The ranks' samples of one step, summed by Welford's method, which keeps equal ones at 0. */
typedef struct {
    hs_point at;
    double ranks, mean[HS_CONSENSUS_PROBE_ENTRIES], squares;
} spread;

typedef struct {
    spread *all;
    size_t count, room, next; /* where a rank's following sample is likely to belong */
} spreads;

static hearsay_status add_sample(spreads *list, const hs_metrics_record *r, hs_point at)
{
    size_t i =
        list->next < list->count && list->all[list->next].at.step <= at.step ? list->next : 0;
    while (i < list->count && list->all[i].at.step != at.step)
        i++;
    if (i == list->count) {
        HS_TRY(make_room(&list->all, list->count, &list->room, sizeof(spread)));
        list->all[list->count++] = (spread){at};
    }
    list->next = list->all[i].ranks > 0 ? i + 1 : i;
    spread *s = &list->all[i];
    s->ranks++;
    for (int j = 0; j < r->value_count; j++) {
        double before = r->values[j] - s->mean[j];
        s->mean[j] += before / s->ranks;
        s->squares += before * (r->values[j] - s->mean[j]);
    }
    return HEARSAY_OK;
}

static hearsay_status find_disagreement(hs_run_data *h, const spreads *list)
{
    for (size_t i = 0; i < list->count; i++) {
        spread s = list->all[i];
        double size = 0;
        for (int j = 0; j < HS_CONSENSUS_PROBE_ENTRIES; j++)
            size += s.mean[j] * s.mean[j];
        s.at.value = s.squares == 0 ? 0 : sqrt(s.squares / s.ranks / size);
        if (s.ranks > 1)
            HS_TRY(add_point(&h->disagreement, s.at));
    }
    take_means(&h->disagreement);
    return HEARSAY_OK;
}

/* ---- Files ---- */

static void add_costs(hs_rank_totals *a, const hs_metrics_record *r, bool are_totals)
{
    double kept = !are_totals;
    a->step = r->step;
    a->seconds = r->seconds;
    a->bytes = kept * a->bytes + (double)r->counters.bytes_sent;
    a->compression = kept * a->compression + r->counters.compression;
    a->waiting = kept * a->waiting + r->counters.waiting;
    a->mixing = kept * a->mixing + r->counters.mixing;
    a->has_finished = are_totals;
}

static hearsay_status take_record(hs_run_data *h, hs_rank_totals *a, const hs_metrics_record *r,
                                  spreads *samples)
{
    hs_point here = {r->step, r->seconds, a->bytes, r->value};
    a->last_step = fmax(a->last_step, r->step);
    if (a == h->ranks && r->ranks >= 1 && r->ranks <= INT_MAX)
        h->declared_ranks = (int)r->ranks;
    if (a->bytes + a->waiting == 0 && !a->has_finished && r->seconds > a->seconds) { /* no rounds */
        a->step = r->step;
        a->seconds = r->seconds;
    }
    if (strcmp(r->kind, "scalar") == 0)
        return add_scalar(h, r->name, here);
    if (strcmp(r->kind, "sample") == 0)
        return add_sample(samples, r, here);
    if (strcmp(r->kind, "round") == 0 || strcmp(r->kind, "finish") == 0)
        add_costs(a, r, *r->kind == 'f');
    if (*r->host)
        hs_format(a->host, sizeof a->host, "%s", r->host);
    return HEARSAY_OK;
}

/* A last line with no end is being written, or was when the run was killed. */
static hearsay_status read_rank(hs_run_data *h, hs_rank_totals *a, FILE *file, spreads *samples)
{
    hearsay_status status = HEARSAY_OK;
    char *line = NULL;
    size_t room = 0;
    hs_metrics_record record;
    for (ssize_t length; status == HEARSAY_OK && (length = getline(&line, &room, file)) > 0;) {
        bool is_whole = line[length - 1] == '\n';
        if (hs_metrics_record_parse(line, &record))
            status = take_record(h, a, &record, samples);
        else
            h->damaged += is_whole;
    }
    free(line);
    bool has_left = h->declared_ranks > 0 && a - h->ranks >= h->declared_ranks;
    for (int i = 0; i < h->scalar_count; i++)
        note_last_value(&h->scalars[i], a->has_finished && !has_left);
    return status;
}

static hs_path metrics_of(const char *folder, int rank)
{
    return hs_path_of("%s/metrics.%d.jsonl", folder, rank);
}

static hearsay_status read_ranks(hs_run_data *h, spreads *samples)
{
    for (size_t room = 0;; h->rank_count++) {
        hs_path path = metrics_of(h->folder, h->rank_count);
        HS_TRY(make_room(&h->ranks, (size_t)h->rank_count, &room, sizeof *h->ranks));
        FILE *file = fopen(path.text, "re");
        if (!file && errno == ENOENT)
            return HEARSAY_OK;
        h->ranks[h->rank_count] = (hs_rank_totals){"an unknown host"};
        hearsay_status status = file ? read_rank(h, &h->ranks[h->rank_count], file, samples) : 0;
        if (!file || ferror(file))
            status =
                hs_fail(HEARSAY_ERROR_SYSTEM, "cannot read %s: %s", path.text, strerror(errno));
        if (file)
            fclose(file);
        HS_TRY(status);
    }
}

/* A sweep's run also has ranks and a program, which its recipe begins with. */
static hearsay_status read_program(hs_run_data *h)
{
    FILE *file = fopen(hs_path_of("%s/recipe", h->folder).text, "re");
    bool is_attempt = !file && strstr(h->folder, "/run-");
    file = is_attempt ? fopen(hs_path_of("%s/../recipe", h->folder).text, "re") : file;
    char line[1024] = "";
    bool has_line = file && fgets(line, sizeof line, file);
    if (file)
        fclose(file);
    line[strcspn(line, "\n")] = '\0';
    if (!has_line || !hs_is_utf8(line))
        return HEARSAY_OK;
    return hs_ini_override(&h->settings, hs_path_of("sweep.command=%s", line).text, "the recipe");
}

bool hs_is_run(const char *folder)
{
    return access(hs_path_of("%s/config.ini", folder).text, F_OK) == 0;
}

bool hs_has_metrics(const char *folder)
{
    return access(metrics_of(folder, 0).text, F_OK) == 0;
}

hs_path hs_latest_attempt(const char *folder)
{
    hs_path latest = hs_path_of("%s", folder);
    for (int number = 2; hs_is_run(hs_path_of("%s/run-%d", folder, number).text); number++)
        latest = hs_path_of("%s/run-%d", folder, number);
    return latest;
}

hearsay_status hs_run_data_read(hs_run_data *h, const char *folder)
{
    h->folder = strdup(folder);
    if (!h->folder)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the metrics");
    HS_TRY(hs_ini_read(&h->settings, hs_path_of("%s/config.ini", folder).text));
    HS_TRY(read_program(h));
    spreads samples = {0};
    hearsay_status status = read_ranks(h, &samples);
    if (status == HEARSAY_OK)
        status = find_disagreement(h, &samples);
    free(samples.all);
    /* After a resume on fewer ranks, the others count only in the curves. */
    if (h->declared_ranks > 0 && h->declared_ranks < h->rank_count)
        h->rank_count = h->declared_ranks;
    for (int i = 0; i < h->scalar_count; i++)
        take_means(&h->scalars[i]);
    return status;
}

void hs_run_data_free(hs_run_data *h)
{
    for (int i = 0; i < h->scalar_count; i++) {
        free(h->scalars[i].name);
        free(h->scalars[i].points);
    }
    free(h->disagreement.points);
    free(h->ranks);
    free(h->folder);
    hs_ini_free(&h->settings);
}

/* ---- Summaries ---- */

int hs_names_in(const hs_run_data *runs, size_t count, const char *names[HS_MOST_SERIES])
{
    int found = 0;
    for (const hs_run_data *h = runs; h < runs + count; h++) {
        for (int i = 0; i < h->scalar_count && found < HS_MOST_SERIES; i++) {
            int known = 0;
            while (known < found && strcmp(names[known], h->scalars[i].name) != 0)
                known++;
            names[known] = h->scalars[i].name;
            found += known == found;
        }
    }
    return found;
}

int hs_count_unfinished(const hs_run_data *h)
{
    int count = 0;
    for (int rank = 0; rank < h->rank_count; rank++)
        count += !h->ranks[rank].has_finished;
    return count;
}

hs_point hs_totals_of(const hs_run_data *h)
{
    hs_point all = {0};
    for (int rank = 0; rank < h->rank_count; rank++) {
        all.step = fmax(all.step, h->ranks[rank].last_step);
        all.seconds = fmax(all.seconds, h->ranks[rank].seconds);
        all.bytes += h->ranks[rank].bytes / h->rank_count;
    }
    return all;
}
