#include "tools/report/run_data.h"

#include "base/memory.h"
#include "runtime/telemetry/metrics_record.h"
#include "runtime/telemetry/output_folder.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Series ---- */

static hearsay_status add_point(hs_series *s, hs_point point)
{
    HS_TRY(hs_grow(&s->points, s->count, sizeof point, "the metrics"));
    s->points[s->count++] = point;
    return HEARSAY_OK;
}

static void take_means(hs_series *s)
{
    if (s->count > 0)
        qsort(s->points, s->count, sizeof *s->points, hs_compare_doubles);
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

/* A disagreement is measured before the round of its step. */
static void add_traffic(hs_series *s, const hs_run_traffic *traffic, bool is_before_round)
{
    for (size_t i = 0; i < s->count; i++)
        s->points[i].sent = hs_run_traffic_until(traffic, s->points[i].step - is_before_round);
}

/* Call this after each rank's file, to count the last value that the rank logged. */
static void add_last_value(hs_series *s, bool has_finished)
{
    if (s->count > s->accounted) {
        s->sums[has_finished] += s->points[s->count - 1].value;
        s->counts[has_finished]++;
    }
    s->accounted = s->count;
}

double hs_series_last_value(const hs_series *s)
{
    bool finished = s->counts[true] > 0;
    return s->sums[finished] / s->counts[finished];
}

const hs_series *hs_run_data_series(const hs_run_data *run, const char *name)
{
    for (const hs_series *s = run->scalars; s < run->scalars + run->scalar_count; s++)
        if (strcmp(s->name, name) == 0)
            return s;
    return NULL;
}

static hearsay_status add_scalar(hs_run_data *run, const char *name, hs_point point)
{
    hs_series *s = (hs_series *)hs_run_data_series(run, name);
    run->dropped += !s && run->scalar_count == HS_MAX_SERIES;
    if (!s && run->scalar_count < HS_MAX_SERIES) {
        s = &run->scalars[run->scalar_count];
        s->name = strdup(name);
        if (!s->name)
            return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the metrics");
        run->scalar_count++;
    }
    return s ? add_point(s, point) : HEARSAY_OK;
}

/* ---- Disagreement ---- */

/* The ranks' samples of one step, summed by Welford's method, which gives exactly 0 for equal
 * samples. */
typedef struct {
    hs_point at;
    double ranks, mean[HS_CONSENSUS_PROBE_ENTRIES], squares;
} moments;

typedef struct {
    moments *all;
    size_t count, next; /* `next` is where a rank's next sample is likely to belong */
} sample_list;

static hearsay_status add_sample(sample_list *list, const hs_metrics_record *r, hs_point at)
{
    size_t i =
        list->next < list->count && list->all[list->next].at.step <= at.step ? list->next : 0;
    while (i < list->count && list->all[i].at.step != at.step)
        i++;
    if (i == list->count) {
        HS_TRY(hs_grow(&list->all, list->count, sizeof(moments), "the metrics"));
        list->all[list->count++] = (moments){at};
    }
    list->next = list->all[i].ranks > 0 ? i + 1 : i;
    moments *s = &list->all[i];
    s->ranks++;
    for (int j = 0; j < r->value_count; j++) {
        double before = r->values[j] - s->mean[j];
        s->mean[j] += before / s->ranks;
        s->squares += before * (r->values[j] - s->mean[j]);
    }
    return HEARSAY_OK;
}

static hearsay_status find_disagreement(hs_run_data *run, const sample_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        moments s = list->all[i];
        double size = 0;
        for (int j = 0; j < HS_CONSENSUS_PROBE_ENTRIES; j++)
            size += s.mean[j] * s.mean[j];
        s.at.value = s.squares == 0 ? 0 : sqrt(s.squares / s.ranks / size);
        if (s.ranks > 1)
            HS_TRY(add_point(&run->disagreement, s.at));
    }
    return HEARSAY_OK;
}

/* Every member records the same figures. */
static hearsay_status add_consensus(hs_run_data *run, hs_consensus c, hs_point at)
{
    at.value = c.distance;
    HS_TRY(add_point(&run->exact_distance, at));
    at.value = c.distance == 0 ? 0 : c.distance / c.norm;
    return add_point(&run->exact_disagreement, at);
}

/* ---- Files ---- */

static void add_counters(hs_rank_totals *a, const hs_metrics_record *r, bool are_totals)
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

/* One process's file while it is read. Steps and seconds are still those of the run. */
typedef struct {
    hs_holder holder;
    hs_rank_totals totals;
    hs_point began; /* which is not 0 for a process that started in mid-run */
    sample_list *samples;
} reading;

static hearsay_status take_record(hs_run_data *run, reading *file, const hs_metrics_record *r)
{
    hs_rank_totals *a = &file->totals;
    HS_TRY(hs_member_changes_take(&run->changes, r, file->began.bytes + a->bytes));
    HS_TRY(hs_run_traffic_take(&run->traffic, r));
    if (hs_metrics_record_is_change(r))
        return HEARSAY_OK;
    if (strcmp(r->kind, "preempted") == 0 || strcmp(r->kind, "resume") == 0)
        a->was_preempted = *r->kind == 'p';
    if (strcmp(r->kind, "start") == 0) {
        file->began = (hs_point){r->step, r->seconds, (double)r->counters.bytes_sent};
        a->step = r->step;
    }
    hs_point here = {r->step, r->seconds, file->began.bytes + a->bytes, r->value};
    a->last_step = fmax(a->last_step, r->step);
    if (file->holder.rank == 0 && r->ranks >= 1 && r->ranks <= INT_MAX)
        run->declared_ranks = (int)r->ranks;
    /* Until the rank's first round, any record tells how far the rank has come. */
    if (a->bytes + a->waiting == 0 && !a->has_finished && r->seconds > a->seconds) {
        a->step = r->step;
        a->seconds = r->seconds;
    }
    if (strcmp(r->kind, "scalar") == 0)
        return add_scalar(run, r->name, here);
    if (strcmp(r->kind, "sample") == 0)
        return add_sample(file->samples, r, here);
    if (strcmp(r->kind, "consensus") == 0)
        return add_consensus(run, r->consensus, here);
    if (strcmp(r->kind, "round") == 0 || strcmp(r->kind, "finish") == 0)
        add_counters(a, r, *r->kind == 'f');
    if (*r->host)
        hs_format(a->host, sizeof a->host, "%s", r->host);
    return HEARSAY_OK;
}

static void add_holder(hs_rank_totals *rank, const reading *file)
{
    hs_rank_totals sum = file->totals;
    sum.ended = fmax(rank->ended, sum.seconds);
    sum.step = rank->step + fmax(0, sum.step - file->began.step);
    sum.seconds = rank->seconds + fmax(0, sum.seconds - file->began.seconds);
    sum.bytes += rank->bytes;
    sum.compression += rank->compression;
    sum.waiting += rank->waiting;
    sum.mixing += rank->mixing;
    sum.last_step = fmax(rank->last_step, sum.last_step);
    *rank = sum;
}

/* A last line without a newline is being written, or was when the run was killed, so it does not
 * count as damaged. A resume leaves the file of a process that joined later empty. */
static hearsay_status read_lines(hs_run_data *run, reading *file, FILE *stream)
{
    hearsay_status status = HEARSAY_OK;
    char *line = NULL;
    size_t room = 0;
    hs_metrics_record record;
    for (ssize_t length; status == HEARSAY_OK && (length = getline(&line, &room, stream)) > 0;) {
        bool is_whole = line[length - 1] == '\n';
        file->totals.was_held = true;
        if (hs_metrics_record_parse(line, &record))
            status = take_record(run, file, &record);
        else
            run->damaged += is_whole;
    }
    free(line);
    return status;
}

static hearsay_status read_holder(hs_run_data *run, hs_holder holder, sample_list *samples)
{
    hs_path path = hs_output_metrics_path(run->folder, holder);
    reading file = {holder, {"an unknown host"}, .samples = samples};
    FILE *stream = fopen(path.text, "re");
    hearsay_status status = stream ? read_lines(run, &file, stream) : HEARSAY_OK;
    if (!stream || ferror(stream))
        status = hs_fail(HEARSAY_ERROR_SYSTEM, "cannot read %s: %s", path.text, strerror(errno));
    if (stream)
        fclose(stream);
    bool has_left = run->declared_ranks > 0 && holder.rank >= run->declared_ranks;
    for (int i = 0; i < run->scalar_count; i++)
        add_last_value(&run->scalars[i], file.totals.has_finished && !has_left);
    if (file.totals.was_held)
        add_holder(&run->ranks[holder.rank], &file);
    if (file.totals.was_held || holder.rank == 0)
        run->rank_count = holder.rank + 1;
    return status < 0 ? status : hs_run_traffic_end_file(&run->traffic);
}

/* The ranks of an external replica may hold different slices, and so sample different parameters.
 * Only those with the same place in their replicas are compared, in a list for each place. */
typedef struct {
    sample_list *lists;
    size_t count;
} places;

static size_t count_places(const hs_run_data *run)
{
    int64_t size = 1;
    if (strcmp(hs_run_data_setting(run, "topology.external"), "yes") == 0)
        hs_parse_whole(hs_run_data_setting(run, "topology.replica_size"), &size);
    return size > 1 ? (size_t)size : 1;
}

static hearsay_status read_holders(hs_run_data *run, places *p, const hs_holder *holders,
                                   size_t count)
{
    size_t ranks = count > 0 ? (size_t)holders[count - 1].rank + 1 : 1;
    size_t place_count = hs_min(count_places(run), ranks);
    HS_TRY(HS_ALLOCATE(run->ranks, ranks, "the metrics"));
    HS_TRY(HS_ALLOCATE(p->lists, place_count, "the metrics"));
    p->count = place_count;
    for (size_t i = 0; i < count; i++)
        HS_TRY(read_holder(run, holders[i], &p->lists[(size_t)holders[i].rank % place_count]));
    return HEARSAY_OK;
}

static hearsay_status read_ranks(hs_run_data *run, places *p)
{
    hs_holder *holders;
    size_t count;
    hearsay_status status = hs_output_list_holders(run->folder, &holders, &count);
    if (status == HEARSAY_OK)
        status = read_holders(run, p, holders, count);
    free(holders);
    return status;
}

/* A sweep's cell has a recipe, whose first line gives the ranks and the program. That line becomes
 * the setting sweep.command, so that runs of different programs are told apart. */
static hearsay_status read_program(hs_run_data *run)
{
    FILE *file = fopen(hs_path_of("%s/recipe", run->folder).text, "re");
    if (!file && strstr(run->folder, "/run-"))
        file = fopen(hs_path_of("%s/../recipe", run->folder).text, "re");
    char line[1024] = "";
    bool has_line = file && fgets(line, sizeof line, file);
    if (file)
        fclose(file);
    line[strcspn(line, "\n")] = '\0';
    if (!has_line || !hs_is_utf8(line))
        return HEARSAY_OK;
    return hs_ini_override(&run->settings, hs_path_of("sweep.command=%s", line).text, "the recipe");
}

bool hs_run_folder_has_config(const char *folder)
{
    return access(hs_path_of("%s/config.ini", folder).text, F_OK) == 0;
}

bool hs_run_folder_has_metrics(const char *folder)
{
    return access(hs_output_metrics_path(folder, (hs_holder){0, 1}).text, F_OK) == 0;
}

hs_path hs_run_folder_latest(const char *folder)
{
    hs_path latest = hs_path_of("%s", folder);
    for (int number = 2; hs_run_folder_has_config(hs_path_of("%s/run-%d", folder, number).text);
         number++)
        latest = hs_path_of("%s/run-%d", folder, number);
    return latest;
}

hearsay_status hs_run_data_read(hs_run_data *run, const char *folder)
{
    run->folder = strdup(folder);
    if (!run->folder)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the metrics");
    HS_TRY(hs_ini_read(&run->settings, hs_path_of("%s/config.ini", folder).text));
    HS_TRY(read_program(run));
    places samples = {0};
    hearsay_status status = read_ranks(run, &samples);
    for (size_t place = 0; place < samples.count; place++) {
        if (status == HEARSAY_OK)
            status = find_disagreement(run, &samples.lists[place]);
        free(samples.lists[place].all);
    }
    free(samples.lists);
    hs_member_changes_merge(&run->changes);
    /* After a resume on fewer ranks, the others count only in the curves. */
    if (run->declared_ranks > 0 && run->declared_ranks < run->rank_count)
        run->rank_count = run->declared_ranks;
    hs_run_traffic_add_up(&run->traffic, hs_run_data_totals(run).step);
    hs_series *measured[] = {&run->disagreement, &run->exact_disagreement, &run->exact_distance};
    for (size_t i = 0; i < HS_COUNT(measured); i++) {
        take_means(measured[i]);
        add_traffic(measured[i], &run->traffic, true);
    }
    for (int i = 0; i < run->scalar_count; i++) {
        take_means(&run->scalars[i]);
        add_traffic(&run->scalars[i], &run->traffic, false);
    }
    return status;
}

void hs_run_data_free(hs_run_data *run)
{
    for (int i = 0; i < run->scalar_count; i++) {
        free(run->scalars[i].name);
        free(run->scalars[i].points);
    }
    free(run->disagreement.points);
    free(run->exact_disagreement.points);
    free(run->exact_distance.points);
    free(run->traffic.steps);
    hs_member_changes_free(&run->changes);
    free(run->ranks);
    free(run->folder);
    hs_ini_free(&run->settings);
}

/* ---- Summaries ---- */

const char *hs_run_data_setting(const hs_run_data *run, const char *key)
{
    const hs_ini_entry *entry = hs_ini_find(&run->settings, key);
    return entry ? entry->value : "";
}

double hs_run_data_own_seconds(const hs_rank_totals *a)
{
    return fmax(0, a->seconds - a->waiting - a->mixing - a->compression);
}

int hs_run_data_names(const hs_run_data *runs, size_t count, const char *names[HS_MAX_SERIES])
{
    int found = 0;
    for (const hs_run_data *run = runs; run < runs + count; run++) {
        for (int i = 0; i < run->scalar_count && found < HS_MAX_SERIES; i++) {
            int known = 0;
            while (known < found && strcmp(names[known], run->scalars[i].name) != 0)
                known++;
            names[known] = run->scalars[i].name;
            found += known == found;
        }
    }
    return found;
}

int hs_run_data_unfinished(const hs_run_data *run)
{
    int count = 0;
    for (int rank = 0; rank < run->rank_count; rank++)
        count += run->ranks[rank].was_held && !run->ranks[rank].has_finished;
    return count;
}

bool hs_run_data_has_finished(const hs_run_data *run)
{
    for (int rank = 0; rank < run->rank_count; rank++)
        if (run->ranks[rank].has_finished)
            return true;
    return false;
}

hs_point hs_run_data_totals(const hs_run_data *run)
{
    hs_point all = {.sent =
                        hs_run_traffic_has_purposes(&run->traffic) ? &run->traffic.total : NULL};
    for (int rank = 0; rank < run->rank_count; rank++) {
        all.step = fmax(all.step, run->ranks[rank].last_step);
        all.seconds = fmax(all.seconds, run->ranks[rank].ended);
        all.bytes += run->ranks[rank].bytes / run->rank_count;
    }
    return all;
}
