/* `hearsay report`: finds the runs, and writes their page, a figure or their numbers. */
#include "base/memory.h"
#include "tools/commands.h"
#include "tools/report/diagnostics.h"
#include "tools/report/html.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    hs_run_data *runs;
    size_t count;
} collection;

static hearsay_status add_run(collection *c, const char *folder)
{
    hs_run_data *larger = reallocarray(c->runs, c->count + 1, sizeof *larger);
    if (!larger)
        return hs_fail(HEARSAY_ERROR_SYSTEM, "out of memory for the runs");
    c->runs = larger;
    c->runs[c->count] = (hs_run_data){0};
    return hs_run_data_read(&c->runs[c->count++], folder);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

/* One bad run does not spoil the report of a whole sweep. */
static void add_found(collection *c, const char *folder)
{
    size_t before = c->count;
    hs_path latest = hs_latest_attempt(folder);
    if (strcmp(latest.text, folder) != 0)
        fprintf(stderr, "%s: Only its last run is shown. Name the folder itself for all.\n",
                folder);
    if (add_run(c, latest.text) == HEARSAY_OK)
        return;
    fprintf(stderr, "%s: It is left out: %s.\n", latest.text, hearsay_last_error());
    if (c->count > before)
        hs_run_data_free(&c->runs[--c->count]);
}

/* A sweep's runs lie two folders down. */
// NOLINTNEXTLINE(misc-no-recursion)
static void add_runs_in(collection *c, const char *folder, int depth)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, versionsort);
    for (int i = 0; i < count; free(entries[i++])) {
        hs_path inner = hs_path_of("%s/%s", folder, entries[i]->d_name);
        if (hs_has_metrics(inner.text))
            add_found(c, inner.text);
        else if (depth > 1)
            add_runs_in(c, inner.text, depth - 1);
    }
    if (count >= 0)
        free(entries);
}

static hearsay_status add_named(collection *c, char *folder)
{
    size_t before = c->count;
    for (size_t length = strlen(folder); length > 1 && folder[length - 1] == '/';)
        folder[--length] = '\0';
    bool is_run = hs_has_metrics(folder);
    if (!is_run)
        add_runs_in(c, folder, 2);
    hs_path attempt = hs_path_of("%s", folder);
    for (int next = 2; is_run && hs_is_run(attempt.text);
         attempt = hs_path_of("%s/run-%d", folder, next++))
        HS_TRY(add_run(c, attempt.text));
    if (c->count > before)
        return HEARSAY_OK;
    return hs_fail(
        HEARSAY_ERROR_USAGE,
        "%s holds no run: give the folder of run.output, which has metrics.0.jsonl, or that "
        "of a sweep",
        folder);
}

static void tell_findings(const collection *c)
{
    for (size_t i = 0; i < c->count; i++) {
        hs_text lines = {0};
        hs_find_troubles(&c->runs[i], &lines);
        for (char *rest = lines.data, *line; rest && *(line = strsep(&rest, "\n"));)
            fprintf(stderr, "%s: %s\n", c->runs[i].folder, line);
        hs_text_free(&lines);
    }
}

static hearsay_status deliver(const hs_text *text, const char *path)
{
    HS_TRY(hs_text_status(text));
    FILE *file = path ? fopen(path, "we") : stdout;
    bool written = file && fwrite(text->data, 1, text->length, file) == text->length;
    if (file && (path ? fclose(file) : fflush(file)) == 0 && written)
        return HEARSAY_OK;
    return hs_fail(HEARSAY_ERROR_SYSTEM, "cannot write %s: %s", path ? path : "the output",
                   strerror(errno));
}

typedef struct {
    const char *path, *plot;
    bool as_csv;
} request;

static hearsay_status report(const collection *c, request r)
{
    hs_text text = {0};
    hs_legend legend;
    hearsay_status status = hs_legend_open(&legend, c->runs, c->count);
    if (status == HEARSAY_OK && r.as_csv) {
        hs_write_csv(&text, c->runs, c->count);
    } else if (status == HEARSAY_OK && r.plot) {
        status = hs_write_figure(&text, &legend, r.plot);
    } else if (status == HEARSAY_OK) {
        hs_write_page(&text, &legend);
        tell_findings(c);
        r.path = r.path ? r.path : "report.html";
    }
    status = status < 0 ? status : deliver(&text, r.path);
    hs_legend_close(&legend);
    hs_text_free(&text);
    return status;
}

int hs_report_command(int count, char **words)
{
    request r = {0};
    int kept = 0;
    for (int i = 0; i < count; i++) {
        if (strcmp(words[i], "-o") == 0 && i + 1 < count)
            r.path = words[++i];
        else if (strcmp(words[i], "--plot") == 0 && i + 1 < count)
            r.plot = words[++i];
        else if (strcmp(words[i], "--csv") == 0)
            r.as_csv = true;
        else if (words[i][0] == '-')
            return hs_usage_error("report takes -o FILE, --plot NAME and --csv, not '%s'",
                                  words[i]);
        else
            words[kept++] = words[i];
    }
    if (r.plot && r.as_csv)
        return hs_usage_error("report takes --plot or --csv, and not both");
    const char *suffix = r.path ? strrchr(r.path, '.') : NULL;
    if (!r.plot && suffix && strcmp(suffix, ".svg") == 0)
        return hs_usage_error("an SVG file takes one plot: name it with --plot");
    if (kept == 0)
        return hs_usage_error("report needs the folder of a run or of a sweep");
    unsetenv("HEARSAY_SET"); /* the runs' settings are in their folders */
    collection c = {0};
    hearsay_status status = HEARSAY_OK;
    for (int i = 0; i < kept && status == HEARSAY_OK; i++)
        status = add_named(&c, words[i]);
    if (status == HEARSAY_OK)
        status = report(&c, r);
    if (status < 0)
        fprintf(stderr, "hearsay: %s\n", hearsay_last_error());
    for (size_t i = 0; i < c.count; i++)
        hs_run_data_free(&c.runs[i]);
    free(c.runs);
    return status < 0;
}
