/* The report as one HTML page: diagnostics, last values, the settings that differ, and the pictures
 * of svg.c. All text that comes from a run's folder is escaped. */
#include "tools/report/formats.h"

#include "runtime/config/config.h"
#include "tools/report/diagnostics.h"

#include <string.h>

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
    "svg{max-width:100%;height:auto;vertical-align:top}"
    "figure{display:inline-block;vertical-align:top;margin:0 .6em 1em 0;max-width:400px}"
    ".key{margin-right:1.2em;display:inline-block}";

typedef struct {
    hs_text *out;
    hs_legend legend;
} page;

static void put(const page *p, const char *before, const char *text, const char *after)
{
    hs_append(p->out, "%s", before);
    hs_svg_escape(p->out, text);
    hs_append(p->out, "%s", after);
}

static void put_colour(const page *p, const char *before, size_t run)
{
    static const char *const symbols[HS_DASHES] = {"&#9632;", "<b>&ndash; &ndash;</b>",
                                                   "<b>&#8943;</b>"};
    const hs_curve *c = &p->legend.curves[run];
    hs_append(p->out, "%s<span class='c%d'>%s</span>&nbsp;", before, c->colour, symbols[c->dashes]);
}

static void put_label(const page *p, const char *before, size_t run, const char *after)
{
    put_colour(p, before, run);
    put(p, "", p->legend.curves[run].label.text, after);
}

static void put_group(const page *p, const char *before, size_t leader, const char *after)
{
    put_colour(p, before, leader);
    put(p, "", hs_legend_group_label(&p->legend, leader).text, after);
}

/* ---- Settings ---- */

/* Whether `key` gets a row here: its value differs between runs, and `run` is the first to have the
 * key. */
static bool is_row(const page *p, size_t run, const char *key)
{
    bool differs = false;
    for (size_t i = 0; i < p->legend.count; i++) {
        if (i < run && hs_ini_find(&p->legend.runs[i].settings, key))
            return false;
        differs |= strcmp(hs_run_data_setting(&p->legend.runs[i], key),
                          hs_run_data_setting(&p->legend.runs[run], key)) != 0;
    }
    return differs && !hs_legend_ignores(key);
}

static void put_values(const page *p, size_t leader, const char *key)
{
    put(p, "<td>", hs_run_data_setting(&p->legend.runs[leader], key), "");
    for (size_t i = leader + 1; i < p->legend.count && strcmp(key, "run.seed") == 0; i++)
        if (p->legend.curves[i].leader == leader)
            put(p, ", ", hs_run_data_setting(&p->legend.runs[i], key), "");
}

/* The table has a column for each group of runs. */
static void write_settings(const page *p)
{
    if (p->legend.count == 1)
        return;
    hs_append(p->out, "<h2>Settings that differ</h2>\n<table><tr><th>");
    for (size_t i = 0; i < p->legend.count; i++)
        if (p->legend.curves[i].leader == i)
            put_group(p, "<th>", i, "");
    for (size_t run = 0; run < p->legend.count; run++) {
        for (const hs_ini_entry *e = p->legend.runs[run].settings.first; e; e = e->next) {
            if (p->legend.curves[run].leader != run || !is_row(p, run, e->key))
                continue;
            put(p, "\n<tr><th>", e->key, "");
            for (size_t i = 0; i < p->legend.count; i++)
                if (p->legend.curves[i].leader == i)
                    put_values(p, i, e->key);
        }
    }
    hs_append(p->out, "</table>\n");
}

/* ---- Results ---- */

static void write_diagnostics(const page *p)
{
    size_t found = 0;
    hs_append(p->out, "<h2>Findings</h2>\n<ul>");
    for (size_t i = 0; i < p->legend.count; i++) {
        hs_text lines = {0};
        hs_diagnostics_append(&p->legend.runs[i], &lines);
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
    for (size_t i = 0; i < p->legend.count; i++) {
        hs_point all = hs_run_data_totals(&p->legend.runs[i]);
        put_label(p, "\n<tr><td>", i, "");
        hs_append(p->out, "<td>%d<td>%.0f<td>%.2f<td>%.2f", p->legend.runs[i].rank_count, all.step,
                  all.seconds, all.bytes / 1e6);
        for (int j = 0; j < name_count; j++) {
            const hs_series *s = hs_run_data_series(&p->legend.runs[i], names[j]);
            hs_append(p->out, "<td>");
            if (s && s->count > 0)
                hs_append(p->out, "%.5g", hs_series_last_value(s));
        }
    }
    hs_append(p->out, "</table>\n");
}

/* ---- Pictures ---- */

static void write_legend(const page *p)
{
    hs_append(p->out, "<p>");
    for (size_t i = 0; i < p->legend.count; i++)
        if (p->legend.curves[i].leader == i)
            put_group(p, "<span class='key'>", i, "</span>");
    hs_append(p->out, "</p>\n");
}

/* Plots the scalar `name` against each axis, or the disagreement if `name` is NULL. */
static void write_plots(const page *p, const char *name)
{
    hs_legend_choose(&p->legend, name);
    write_legend(p);
    for (hs_x_axis x = HS_STEPS; x <= HS_BYTES; x++)
        hs_svg_plot(p->out, p->legend.curves, p->legend.count, x, !name);
}

/* Builds the run's graph under push_sum, which takes any graph, so that no plug-in that the run
 * names is loaded. */
static hearsay_status load_graph(hs_config *config, const hs_run_data *run)
{
    static const char *const keys[] = {"topology.graph", "topology.degree", "topology.file",
                                       "topology.replica_size", "run.seed"};
    hs_path settings[HS_COUNT(keys)];
    char *overrides[1 + HS_COUNT(keys)] = {"algorithm.name=push_sum"};
    int count = 1;
    for (size_t i = 0; i < HS_COUNT(keys); i++) {
        settings[i] = hs_path_of("%s=%s", keys[i], hs_run_data_setting(run, keys[i]));
        if (*hs_run_data_setting(run, keys[i]))
            overrides[count++] = settings[i].text;
    }
    return hs_config_load(config, "/dev/null", count, overrides, run->rank_count);
}

static void write_graph(const page *p, size_t run)
{
    hs_config config;
    const hs_graph *g = &config.graph;
    put_group(p, "<figure><figcaption>", run, ": ");
    put(p, "", hs_run_data_setting(&p->legend.runs[run], "topology.graph"), "");
    if (load_graph(&config, &p->legend.runs[run]) < 0) {
        put(p, ", which cannot be drawn: ", hearsay_last_error(), "</figcaption>");
    } else {
        hs_append(p->out, " of %d %s, degree %d%s</figcaption>", g->ranks,
                  config.replica_size > 1 ? "replicas" : "ranks", g->greatest_degree,
                  hs_graph_changes(g) ? ", in its first round" : "");
        if (g->ranks <= HS_MOST_DRAWN)
            hs_svg_graph(p->out, g);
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
    for (size_t i = 0; i < p->legend.count; i++) {
        put_label(p, "<figure><figcaption>", i, "</figcaption>");
        hs_svg_times(p->out, &p->legend.runs[i]);
        hs_append(p->out, "</figure>\n");
    }
    const char *heading = "<h2>Graphs</h2>\n";
    for (size_t i = 0; i < p->legend.count; i++) {
        if (p->legend.curves[i].leader != i || p->legend.runs[i].rank_count == 0 ||
            !*hs_run_data_setting(&p->legend.runs[i], "topology.graph"))
            continue;
        hs_append(p->out, "%s", heading);
        heading = "";
        write_graph(p, i);
    }
}

void hs_html_write(hs_text *out, const hs_legend *legend)
{
    page p = {out, *legend};
    const char *names[HS_MOST_SERIES];
    int name_count = hs_run_data_names(legend->runs, legend->count, names);
    hs_append(out, "%s%s</style>\n<h1>Hearsay report</h1>\n", HEAD, HS_SVG_STYLE);
    write_diagnostics(&p);
    write_results(&p, names, name_count);
    write_settings(&p);
    write_pictures(&p, names, name_count);
    hs_append(out, "</html>\n");
}
