#include "runtime/report/page.h"

#include "runtime/config/config.h"
#include "runtime/report/findings.h"
#include "runtime/report/svg.h"

#include <stdlib.h>
#include <string.h>

/* The first seven colours are Okabe and Ito's, which the colour-blind can tell apart. */
static const char HEAD[] =
    "<!DOCTYPE html>\n<html lang='en'><meta charset='utf-8'>"
    "<meta name='viewport' content='width=device-width'>"
    "<meta http-equiv='Content-Security-Policy' "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
    "<title>Hearsay report</title><style>"
    "body{font:15px/1.4 system-ui,sans-serif;color:#222;background:#fff;max-width:1240px;"
    "margin:2em auto;padding:0 1em;overflow-wrap:anywhere}"
    "h2{margin-top:1.6em}h3{font-size:1em;margin:1.2em 0 .3em}"
    "table{border-collapse:collapse;display:block;overflow-x:auto;overflow-wrap:normal}"
    "td,th{padding:.2em .7em;border-bottom:1px solid #ddd;text-align:left}"
    "svg{max-width:100%;vertical-align:top}svg text{font-size:11px;fill:#444}"
    "figure{display:inline-block;vertical-align:top;margin:0 .6em 1em 0;max-width:400px}"
    ".key{margin-right:1.2em;display:inline-block}.grid{stroke:#e4e4e4}.edge{stroke:#777}"
    ".rank{fill:#fff;stroke:#444}"
    ".curve{fill:none;stroke:currentColor;stroke-width:1.6;stroke-linecap:round;"
    "stroke-linejoin:round}.curve:hover{stroke-width:4}"
    ".c0{color:#0072b2}.c1{color:#d55e00}.c2{color:#009e73}.c3{color:#cc79a7}.c4{color:#e69f00}"
    ".c5{color:#56b4e9}.c6{color:#000}.c7{color:#888}.c8{color:#6a3d9a}.c9{color:#8c564b}"
    ".t0{fill:#9ecae1}.t1{fill:#009e73}.t2{fill:#0072b2}.t3{fill:#d55e00}"
    "</style>\n<h1>Hearsay report</h1>\n";

typedef struct {
    hs_text *out;
    const hs_history *runs;
    size_t count;
    hs_curve *curves; /* one for each run */
    size_t *leaders;  /* the first run that differs from it by its seed alone */
    hs_text *labels;
} page;

static void put(const page *p, const char *before, const char *text, const char *after)
{
    hs_append(p->out, "%s", before);
    hs_append_html(p->out, text);
    hs_append(p->out, "%s", after);
}

static void put_label(const page *p, const char *before, size_t run, const char *after)
{
    hs_append(p->out, "%s<span class='c%d'>&#9632;</span>&nbsp;", before, p->curves[run].colour);
    put(p, "", p->curves[run].label, after);
}

/* ---- Settings ---- */

static const char *value_in(const hs_history *h, const char *key)
{
    const hs_entry *entry = hs_ini_find(&h->settings, key);
    return entry ? entry->value : "";
}

/* Every run has its own. */
static bool is_a_place(const char *key)
{
    return strcmp(key, "run.output") == 0 || strcmp(key, "checkpoint.directory") == 0;
}

static bool has_settings_of(const hs_history *a, const hs_history *b)
{
    for (const hs_entry *e = b->settings.first; e; e = e->next)
        if (!is_a_place(e->key) && strcmp(e->key, "run.seed") != 0 &&
            strcmp(e->value, value_in(a, e->key)) != 0)
            return false;
    return a->rank_count == b->rank_count;
}

/* Whether all runs' folders have that part: a folder, or an override in a sweep's name. */
static bool is_in_all(const page *p, const char *part, size_t length)
{
    for (size_t i = 0; i < p->count; i++) {
        const char *at = p->runs[i].folder;
        while (*at && (strcspn(at, "/,") != length || strncmp(at, part, length) != 0))
            at += strcspn(at, "/,") + (at[strcspn(at, "/,")] != '\0');
        if (!*at)
            return false;
    }
    return true;
}

static void write_label(const page *p, size_t run)
{
    hs_text *label = &p->labels[run];
    const char *folder = p->runs[run].folder;
    for (size_t at = 0, length; at < strlen(folder); at += length + 1) {
        length = strcspn(folder + at, "/,");
        size_t before = label->length > 0; /* the separator */
        if (length > 0 && !is_in_all(p, folder + at, length))
            hs_append(label, "%.*s", (int)(length + before), folder + at - before);
    }
    if (label->length == 0)
        hs_append(label, "%s", folder);
    p->out->failed |= label->failed;
}

static void choose_labels(const page *p)
{
    for (size_t i = 0, colours = 0; i < p->count; i++) {
        size_t *leader = &p->leaders[i];
        while (!has_settings_of(&p->runs[i], &p->runs[*leader]) ||
               !has_settings_of(&p->runs[*leader], &p->runs[i]))
            ++*leader;
        int colour = *leader == i ? (int)(colours++ % HS_COLOURS) : p->curves[*leader].colour;
        write_label(p, i);
        p->curves[i] = (hs_curve){.label = hs_text_string(&p->labels[i]), colour};
    }
}

/* Whether the key differs, and that run is the first to have it. */
static bool is_row(const page *p, size_t run, const char *key)
{
    bool differs = false;
    for (size_t i = 0; i < p->count; i++) {
        if (i < run && hs_ini_find(&p->runs[i].settings, key))
            return false;
        differs |= strcmp(value_in(&p->runs[i], key), value_in(&p->runs[run], key)) != 0;
    }
    return differs && !is_a_place(key);
}

static void put_values(const page *p, size_t leader, const char *key)
{
    put(p, "<td>", value_in(&p->runs[leader], key), "");
    for (size_t i = leader + 1; i < p->count && strcmp(key, "run.seed") == 0; i++)
        if (p->leaders[i] == leader)
            put(p, ", ", value_in(&p->runs[i], key), "");
}

/* A column for each run, but for those that only have another seed. */
static void write_settings(const page *p)
{
    if (p->count == 1)
        return;
    hs_append(p->out, "<h2>Settings that differ</h2>\n<table><tr><th>");
    for (size_t i = 0; i < p->count; i++)
        if (p->leaders[i] == i)
            put_label(p, "<th>", i, "");
    for (size_t run = 0; run < p->count; run++) {
        for (const hs_entry *e = p->runs[run].settings.first; e; e = e->next) {
            if (p->leaders[run] != run || !is_row(p, run, e->key))
                continue;
            put(p, "\n<tr><th>", e->key, "");
            for (size_t i = 0; i < p->count; i++)
                if (p->leaders[i] == i)
                    put_values(p, i, e->key);
        }
    }
    hs_append(p->out, "</table>\n");
}

/* ---- Results ---- */

static void write_findings(const page *p)
{
    size_t found = 0;
    hs_append(p->out, "<h2>Findings</h2>\n<ul>");
    for (size_t i = 0; i < p->count; i++) {
        hs_text lines = {0};
        hs_find_troubles(&p->runs[i], &lines);
        for (char *rest = lines.data, *line; rest && *(line = strsep(&rest, "\n")); found++) {
            put_label(p, "<li>", i, ": ");
            put(p, "", line, "\n");
        }
        hs_text_free(&lines);
    }
    hs_append(p->out, "%s</ul>\n", found ? "" : "<li>All finished, with no straggler or collapse.");
}

static void write_results(const page *p, const char *const *names, int name_count)
{
    hs_append(p->out, "<h2>Last values</h2>\n<table><tr><th>Run<th>Ranks<th>Steps<th>Seconds"
                      "<th>MB sent by a rank");
    for (int j = 0; j < name_count; j++)
        put(p, "<th>", names[j], "");
    for (size_t i = 0; i < p->count; i++) {
        hs_point all = hs_totals_of(&p->runs[i]);
        put_label(p, "\n<tr><td>", i, "");
        hs_append(p->out, "<td>%d<td>%.0f<td>%.2f<td>%.2f", p->runs[i].rank_count, all.step,
                  all.seconds, all.bytes / 1e6);
        for (int j = 0; j < name_count; j++) {
            const hs_series *s = hs_series_named(&p->runs[i], names[j]);
            hs_append(p->out, "<td>");
            if (s && s->count > 0)
                hs_append(p->out, "%.5g", s->points[s->count - 1].value);
        }
    }
    hs_append(p->out, "</table>\n");
}

/* ---- Pictures ---- */

static void write_legend(const page *p)
{
    hs_append(p->out, "<p>");
    for (size_t i = 0; i < p->count; i++) {
        size_t others = 0;
        for (size_t j = i + 1; j < p->count; j++)
            others += p->leaders[j] == i;
        if (p->leaders[i] != i)
            continue;
        put_label(p, "<span class='key'>", i, "");
        hs_append(p->out, others > 0 ? " and %zu more</span>" : "</span>", others);
    }
    hs_append(p->out, "</p>\n");
}

/* Of that scalar, or of the disagreement if `name` is NULL. */
static void write_plots(const page *p, const char *name)
{
    for (size_t i = 0; i < p->count; i++)
        p->curves[i].series = name ? hs_series_named(&p->runs[i], name) : &p->runs[i].disagreement;
    write_legend(p);
    for (hs_abscissa x = HS_STEPS; x <= HS_BYTES; x++)
        hs_draw_plot(p->out, p->curves, p->count, x, !name);
}

/* By a built-in rule that takes any graph, so that no plug-in which the run names is loaded. */
static hearsay_status load_graph(hs_config *config, const hs_history *h)
{
    static const char *const keys[] = {"topology.graph", "topology.degree", "topology.file",
                                       "topology.replica_size", "run.seed"};
    hs_path settings[HS_COUNT(keys)];
    char *overrides[1 + HS_COUNT(keys)] = {"algorithm.name=push_sum"};
    int count = 1;
    for (size_t i = 0; i < HS_COUNT(keys); i++) {
        settings[i] = hs_path_of("%s=%s", keys[i], value_in(h, keys[i]));
        if (*value_in(h, keys[i]))
            overrides[count++] = settings[i].text;
    }
    return hs_config_load(config, "/dev/null", count, overrides, h->rank_count);
}

static void write_graph(const page *p, size_t run)
{
    hs_config config;
    const hs_graph *g = &config.graph;
    put_label(p, "<figure><figcaption>", run, ": ");
    put(p, "", value_in(&p->runs[run], "topology.graph"), "");
    if (load_graph(&config, &p->runs[run]) < 0) {
        put(p, ", which cannot be drawn: ", hearsay_last_error(), "</figcaption>");
    } else {
        hs_append(p->out, " of %d %s, degree %d%s</figcaption>", g->ranks,
                  config.replica_size > 1 ? "replicas" : "ranks", g->greatest_degree,
                  hs_graph_changes(g) ? ", in its first round" : "");
        if (g->ranks <= HS_MOST_DRAWN)
            hs_draw_graph(p->out, g);
    }
    hs_append(p->out, "</figure>\n");
    hs_config_free(&config);
}

static void write_pictures(const page *p, const char *const *names, int name_count)
{
    for (int j = 0; j < name_count; j++) {
        put(p, "<h2>", names[j], "</h2>\n");
        write_plots(p, names[j]);
    }
    hs_append(p->out, "<h2>Disagreement between ranks</h2>\n<p>The ranks' distance from their mean "
                      "model, as a share of its size. Where they agree exactly, nothing is drawn.");
    write_plots(p, NULL);
    hs_append(p->out, "<h2>Where each rank's time went</h2>\n");
    for (size_t i = 0; i < p->count; i++) {
        put_label(p, "<figure><figcaption>", i, "</figcaption>");
        hs_draw_time(p->out, &p->runs[i]);
        hs_append(p->out, "</figure>\n");
    }
    const char *heading = "<h2>Graphs</h2>\n";
    for (size_t i = 0; i < p->count; i++) {
        if (p->leaders[i] != i || p->runs[i].rank_count == 0 ||
            !*value_in(&p->runs[i], "topology.graph"))
            continue;
        hs_append(p->out, "%s", heading);
        heading = "";
        write_graph(p, i);
    }
}

hearsay_status hs_write_page(hs_text *out, const hs_history *runs, size_t count)
{
    page p = {out,
              runs,
              count,
              hs_allocate(count, sizeof(hs_curve), "the report"),
              hs_allocate(count, sizeof(size_t), "the report"),
              hs_allocate(count, sizeof(hs_text), "the report")};
    bool has_room = p.curves && p.leaders && p.labels;
    if (has_room) {
        const char *names[HS_MOST_SERIES];
        int name_count = hs_names_in(runs, count, names);
        choose_labels(&p);
        hs_append(out, "%s", HEAD);
        write_findings(&p);
        write_results(&p, names, name_count);
        write_settings(&p);
        write_pictures(&p, names, name_count);
        hs_append(out, "</html>\n");
    }
    for (size_t i = 0; has_room && i < count; i++)
        hs_text_free(&p.labels[i]);
    free(p.labels);
    free(p.curves);
    free(p.leaders);
    return has_room ? hs_text_status(out) : HEARSAY_ERROR_SYSTEM;
}
