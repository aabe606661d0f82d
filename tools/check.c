/* `hearsay check`: validates an experiment without starting any rank, and prints it with every
 * default filled in. Above that, INI comments explain its graph, traffic and memory, so the output
 * is itself an experiment file. */
#include "algorithms/graphs/edge_swaps.h"
#include "algorithms/graphs/matcha.h"
#include "algorithms/graphs/spectrum.h"
#include "runtime/config/replicas.h"
#include "runtime/config/unknown_keys.h"
#include "runtime/config/warnings.h"
#include "tools/commands.h"
#include "transport/bootstrap/connect.h"

#include <math.h>
#include <stdio.h>

/* The payload's bytes for each parameter of a large model, in one message or in one rank's
 * contribution to an all-reduce. */
static double payload_bytes(const hs_config *c)
{
    enum { LARGE = 1 << 24 };
    return hs_config_payload_bytes(c, LARGE) / LARGE * hs_config_lowrank_ratio(c);
}

/* The mean number of payloads that a rank sends on the graph in one period. `links` is scratch
 * memory with room for the graph's greatest degree. */
static double payloads_of(const hs_config *c, int rank, hs_links *links)
{
    const hs_graph *g = &c->graph;
    const hs_matchings *m = &g->matchings;
    if (c->payload == HS_PAYLOAD_EDGES)
        return hs_edge_swaps_sent(g, rank);
    hs_links_fill(links, g, rank, 0);
    double sent = g->budget > 0 ? 0 : c->round == HS_ROUND_ASYNC ? 1 : links->receiver_count;
    for (int j = 0; j < m->count; j++)
        sent += m->partners[rank * m->count + j] >= 0 ? m->probabilities[j] : 0;
    if (c->round == HS_ROUND_ASYNC && g->budget > 0)
        return sent + fmin(sent, 1); /* an upper bound */
    /* An asynchronous rank also answers the exchanges that its neighbours request. */
    for (int j = 0; c->round == HS_ROUND_ASYNC && j < links->degree; j++)
        sent += hs_graph_weight(g, links->senders[j], rank) /
                hs_graph_weight_from(g, links->senders[j]);
    return sent;
}

/* Counts the payloads that the busiest rank sends in one period. */
static hearsay_status count_payloads(const hs_config *c, double *most)
{
    const hs_graph *g = &c->graph;
    *most = 2.0 * (g->ranks - 1) / g->ranks;
    if ((!c->uses_graph && c->payload != HS_PAYLOAD_GATHERED_MESSAGES) || g->ranks == 1)
        return HEARSAY_OK;
    *most = hs_graph_changes(g) && g->budget == 0 ? 1 + (c->round == HS_ROUND_ASYNC) : 0;
    hs_links links = {0};
    hearsay_status status = hs_links_reserve(&links, g->greatest_degree);
    int ranks = hs_graph_is_sorted_by_degree(g) && g->budget == 0 ? 1 : g->ranks;
    for (int rank = 0; status == HEARSAY_OK && rank < ranks; rank++)
        *most = fmax(*most, payloads_of(c, rank, &links));
    hs_links_free(&links);
    return status;
}

static hearsay_status explain_graph(hs_config *c)
{
    hs_graph *g = &c->graph;
    const hs_matchings *m = &g->matchings;
    hs_gap gap;
    if (c->plan.graph == HEARSAY_GRAPH_TREE) { /* Such a rule does not mix by W. */
        printf("; The graph is %s: degree %d.\n", hs_shape_names[g->shape], g->greatest_degree);
        return HEARSAY_OK;
    }
    if (g->budget > 0)
        HS_TRY(hs_matcha_solve(g));
    HS_TRY(hs_spectrum_gap(g, &gap));
    printf("; The graph is %s: %s%s%s, degree %d, spectral gap %s%.4g.\n", hs_shape_names[g->shape],
           g->is_directed ? "directed" : "undirected", hs_graph_changes(g) ? " and changing" : "",
           g->weights ? ", with its own weights" : "", g->greatest_degree,
           gap.is_exact                                 ? ""
           : g->is_directed || g->needs_push_sum_weight ? "about "
                                                        : "at most ",
           gap.gap);
    if (m->count == 0)
        return HEARSAY_OK;
    printf("; An edge that is used has the weight %.4g%s. The matchings are on with the odds",
           m->probabilities[m->count], g->weights ? " times its listed one" : "");
    for (int j = 0; j < m->count; j++)
        printf(" %.3f", m->probabilities[j]);
    printf(".\n");
    return HEARSAY_OK;
}

static hearsay_status explain_traffic(const hs_config *c)
{
    double messages;
    HS_TRY(count_payloads(c, &messages));
    const hs_schedule *t = &c->schedule;
    int phases = c->factoring ? 1 : hs_plan_phases(&c->plan); /* the factors' bytes are of all */
    double bytes = payload_bytes(c) * messages * phases, fragments = (double)t->fragments;
    double dense_mean = 2.0 * sizeof(float) * (c->plan.ranks - 1) / c->plan.ranks;
    /* Compressed gradients travel dense if that is cheaper. */
    if (c->round == HS_ROUND_GRADIENTS && c->payload >= HS_PAYLOAD_LOWRANK)
        bytes = fmin(bytes, dense_mean);
    double period = c->settings[HS_PERIOD].applies ? (double)t->phases[0].period : 1;
    printf("; For each parameter a rank sends %.3g bytes a round, which is %.3g a step%s.\n",
           bytes / fragments, bytes / period, t->count > 1 ? " at first" : "");
    if (hs_config_lowrank_ratio(c) < 1)
        printf("; That is for matrices of %d by %d. A tensor with no such shape travels dense.\n",
               HS_USUAL_SIDE, HS_USUAL_SIDE);
    if (c->by_tensor)
        printf("; That is for tensors under compression.method; others are as their rules say.\n");
    if (c->averaged_state.count > 0)
        printf("; Each mean of algorithm.average_state adds %.3g bytes for each entry of that "
               "state.\n",
               dense_mean);
    return HEARSAY_OK;
}

static void explain_memory(const hs_config *c)
{
    const hearsay_plan *plan = &c->plan;
    int vectors = c->round >= HS_ROUND_OVERLAPPED ? 2 - c->blends : 0;
    for (int i = 0; i < HEARSAY_MAX_STATE; i++)
        vectors += plan->state[i].name ? hs_plan_state_copies(plan) : 0;
    int edges = 0;
    for (int rank = 0; c->payload == HS_PAYLOAD_EDGES && rank < plan->ranks; rank++)
        edges = (int)hs_max_signed(edges, hs_edge_swaps_edges(&c->graph, rank));
    vectors += edges;
    if (c->error_feedback)
        vectors += 1 + (plan->base == HEARSAY_BASE_LAST_RESULT);
    double kept_per_sent =
        (double)hs_plan_factors(&c->factor_plan) / hs_plan_phases(&c->factor_plan);
    printf("; It holds %d bytes of state for each parameter", vectors * (int)sizeof(float));
    if (hs_config_sends_messages(c))
        printf(", and %.3g of messages",
               payload_bytes(c) * (1 + c->graph.greatest_degree) / (double)c->schedule.fragments);
    else if (c->payload == HS_PAYLOAD_QUANTIZED)
        printf(", and %.3g of messages", payload_bytes(c));
    else if (c->payload == HS_PAYLOAD_LOWRANK)
        printf(", and %.3g of factors",
               payload_bytes(c) * (hs_config_lowrank_ratio(c) < 1 ? kept_per_sent : 1));
    printf(", in memory beside the model.\n");
    if (c->settings[HS_DIRECTORY].text)
        printf("; To save, it holds a copy of that state, of the model and of the program's.\n");
}

static hearsay_status explain(hs_config *c)
{
    const hearsay_plan *plan = &c->plan;
    const char *summary = c->algorithm->summary;
    int ranks = plan->ranks * c->replica_size;
    printf("; %s is valid for %d rank%s.\n; %s: %s.\n", c->ini.path, ranks, ranks == 1 ? "" : "s",
           c->algorithm->name, summary ? summary : "a plug-in");
    if (hs_config_replicas_are_nodes(c))
        printf("; That is on one node. For more, give topology.replica_size the ranks of each.\n");
    if (c->replica_size > 1)
        printf("; The ranks of a replica, %d each, average gradients at every step%s. Between "
               "replicas, each has its slice of the bytes below.\n",
               c->replica_size, c->external ? ", by the program's own means" : "");
    if (c->compressor.plugin && c->compressor.plugin->summary && hs_config_sends_messages(c))
        printf("; %s: %s.\n", c->compressor.plugin->name, c->compressor.plugin->summary);
    if (c->uses_graph)
        HS_TRY(explain_graph(c));
    if (plan->exchange != HEARSAY_EXCHANGE_NONE || plan->gradient_steps > 0)
        HS_TRY(explain_traffic(c));
    explain_memory(c);
    printf("\n");
    return HEARSAY_OK;
}

static hearsay_status check(hs_config *config, const hs_arguments *a)
{
    HS_TRY(hs_config_read(config, a->operands[0], a->operand_count - 1, a->operands + 1));
    HS_TRY(hs_config_plan_founders(config, a->ranks));
    HS_TRY(hs_config_resolve_folders(config));
    hs_logger logger = {HS_WARNING, -1};
    hs_warnings_log(config, &logger);
    hs_config_warn_of_stray_keys(config, &logger);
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

static int check_main(hs_arguments *a)
{
    a->ranks = 1;
    while (hs_arguments_next(a))
        HS_TRY(hs_arguments_check(a));
    if (a->operand_count == 0)
        return hs_fail(HS_BAD_COMMAND, "check needs an experiment file");
    hs_config config;
    hearsay_status status = check(&config, a);
    hs_config_free(&config);
    return status;
}

const hs_command hs_check_command = {"check", check_main,
                                     "hearsay check FILE [-n N] [section.key=value...]",
                                     "validates an experiment for N ranks (1), and explains it.",
                                     .flags[0] = {"-n", "N", "the number of ranks (1)"}};
