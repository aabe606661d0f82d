/* `hearsay check`: prints the resolved experiment, under comments that explain it. */
#include "algorithms/matcha.h"
#include "algorithms/spectrum.h"
#include "runtime/cli/commands.h"
#include "runtime/rounds/overlap.h"
#include "transport/network.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* For each parameter of a large model, in one message or one rank's part of a sum. */
static double message_bytes(const hs_config *c)
{
    enum { LARGE = 1 << 24 };
    return hs_wire_bytes(c, LARGE) / LARGE;
}

/* How many of those the busiest rank sends in a period, on average. */
static double messages_sent(const hs_config *c)
{
    const hs_graph *g = &c->graph;
    const hs_matchings *m = &g->matchings;
    if (hs_swaps(c))
        return g->ranks > 1 ? 2 : 0; /* it asks, and it is asked */
    if (!hs_uses_graph(&c->plan) && !c->gathers)
        return 2.0 * (g->ranks - 1) / g->ranks;
    double most = g->shape == HS_LISTED || g->budget > 0 ? 0 : g->greatest_degree;
    for (int rank = 0; rank < g->ranks && (g->shape == HS_LISTED || g->budget > 0); rank++) {
        double own = g->budget > 0 ? 0 : hs_neighbours(g, rank, 0, HS_RECEIVERS, NULL);
        for (int j = 0; j < m->count; j++)
            own += m->partners[rank * m->count + j] >= 0 ? m->odds[j] : 0;
        most = fmax(most, own);
    }
    return most;
}

static hearsay_status explain_graph(hs_config *c)
{
    hs_graph *g = &c->graph;
    const hs_matchings *m = &g->matchings;
    hs_gap gap;
    if (g->budget > 0)
        HS_TRY(hs_solve_matcha(g));
    HS_TRY(hs_spectral_gap(g, &gap));
    printf("; The graph is %s: %s%s, degree %d, spectral gap %s%.4g.\n", hs_shape_names[g->shape],
           g->is_directed ? "directed" : "undirected", hs_graph_changes(g) ? " and changing" : "",
           g->greatest_degree,
           gap.is_exact                      ? ""
           : g->is_directed || g->is_weighed ? "about "
                                             : "at most ",
           gap.gap);
    if (m->count == 0)
        return HEARSAY_OK;
    printf("; Its %d matchings have edges of weight %.4g, and are on with the odds", m->count,
           m->odds[m->count]);
    for (int j = 0; j < m->count; j++)
        printf(" %.3f", m->odds[j]);
    printf(".\n");
    return HEARSAY_OK;
}

static void explain_traffic(const hs_config *c)
{
    const hs_timetable *t = &c->timetable;
    double bytes = message_bytes(c) * messages_sent(c), fragments = (double)t->fragments;
    double period = c->settings[HS_PERIOD].applies ? (double)t->stretches[0].period : 1;
    printf("; For each parameter a rank sends %.3g bytes a round, which is %.3g a step%s.\n",
           bytes / fragments, bytes / period, t->count > 1 ? " at first" : "");
}

static void explain_memory(const hs_config *c)
{
    const hearsay_plan *plan = &c->plan;
    int vectors = hs_copies_model(c) ? 2 - c->blends : 0;
    for (int i = 0; i < HEARSAY_MAX_STATE; i++)
        vectors += plan->state[i].name != NULL;
    if ((c->narrow && !hs_uses_graph(plan)) || c->gathers)
        vectors += 1 + (plan->base == HEARSAY_BASE_LAST_RESULT);
    printf("; It holds %d bytes of state for each parameter", vectors * (int)sizeof(float));
    if (hs_sends_messages(c))
        printf(", and %.3g of messages",
               message_bytes(c) * (1 + c->graph.greatest_degree) / (double)c->timetable.fragments);
    else if (c->narrow)
        printf(", and %.3g of messages", message_bytes(c));
    printf(", in memory beside the model.\n");
    if (c->settings[HS_DIRECTORY].text)
        printf("; To save, it holds a copy of that state, of the model and of the program's.\n");
}

static hearsay_status explain(hs_config *c)
{
    const hearsay_plan *plan = &c->plan;
    const char *summary = c->algorithm->summary;
    printf("; %s is valid for %d rank%s.\n; %s: %s.\n", c->ini.path, plan->ranks,
           plan->ranks == 1 ? "" : "s", c->algorithm->name, summary ? summary : "a plug-in");
    if (c->compressor.plugin && c->compressor.plugin->summary && hs_sends_messages(c))
        printf("; %s: %s.\n", c->compressor.plugin->name, c->compressor.plugin->summary);
    if (hs_uses_graph(plan))
        HS_TRY(explain_graph(c));
    if (plan->exchange != HEARSAY_EXCHANGE_NONE || plan->gradient_steps > 0)
        explain_traffic(c);
    explain_memory(c);
    printf("\n");
    return HEARSAY_OK;
}

static hearsay_status check(hs_config *config, char **words, int count, int ranks)
{
    HS_TRY(hs_config_load(config, words[0], count - 1, words + 1, ranks));
    hs_logger logger = {HS_WARNING, -1};
    hs_config_warn(config, &logger);
    /* A login node need not have the compute nodes' fabric. */
    hs_network_settings network = {config->settings[HS_PROVIDER].text,
                                   .interface = config->settings[HS_INTERFACE].text};
    if (hs_network_check(&network) < 0)
        hs_log(&logger, HS_WARNING, "it would not run on this host: %s", hearsay_last_error());

    HS_TRY(explain(config));
    hs_text text = {0};
    hs_config_write(config, &text);
    fputs(hs_text_string(&text), stdout);
    hearsay_status status = hs_text_status(&text);
    hs_text_free(&text);
    return status;
}

int hs_check_command(int count, char **words)
{
    int ranks = 1, kept = 0;
    for (int i = 0; i < count; i++) {
        if (strncmp(words[i], "-n", 2) == 0) {
            if (!hs_read_rank_count(words[i][2] ? words[i] + 2 : words[++i], &ranks))
                return HS_EXIT_USAGE;
        } else if (words[i][0] == '-') {
            return hs_usage_error("check has no option '%s'", words[i]);
        } else {
            words[kept++] = words[i];
        }
    }
    if (kept == 0)
        return hs_usage_error("check needs an experiment file");
    hs_config config;
    hearsay_status status = check(&config, words, kept, ranks);
    if (status < 0)
        fprintf(stderr, "hearsay: %s\n", hearsay_last_error());
    hs_config_free(&config);
    return status < 0;
}
