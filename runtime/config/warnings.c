#include "runtime/config/warnings.h"

#include "algorithms/graphs/spectrum.h"
#include "algorithms/registry.h"
#include "runtime/config/paths.h"

#include <inttypes.h>
#include <string.h>

/* ---- Advice ---- */

static void add_choice(hs_advice *advice, const char *verb, const char *key, double value)
{
    size_t at = strlen(advice->text);
    hs_format(advice->text + at, sizeof advice->text - at, "%s%s %s (now %g)", at ? ", or " : "",
              verb, key, value);
}

/* An option that is 0 already is left out. */
static void add_gains(hs_advice *advice, const hs_config *c, const hearsay_plan *plan)
{
    for (int i = 0; i < c->own_count; i++)
        if ((plan->gains >> i & 1) && plan->option[i] > 0)
            add_choice(advice, "lower", c->algorithm->options[i].key, plan->option[i]);
}

static void add_density(hs_advice *advice, const hs_config *c, const char *verb)
{
    const hs_setting *density = &c->settings[HS_DENSITY];
    if (density->applies)
        add_choice(advice, verb, density->option->key, density->number);
}

/* The end of a warning about the algorithm's own settings, or "". */
static hs_advice gains_of(const hs_config *c, const char *separator)
{
    hs_advice gains = {0}, advice = {0};
    add_gains(&gains, c, &c->plan);
    if (*gains.text)
        hs_format(advice.text, sizeof advice.text, "%s%s", separator, gains.text);
    return advice;
}

hs_advice hs_warnings_remedies(const hs_config *c, const hearsay_plan *plan)
{
    hs_advice advice = {0};
    if (c->settings[HS_DENSITY].number < 1)
        add_density(&advice, c, "raise");
    add_gains(&advice, c, plan);
    if (c->overlap > 0 && c->settings[HS_OVERLAP].entry)
        add_choice(&advice, "lower", "algorithm.overlap", (double)c->overlap);
    const hs_setting *period = &c->settings[HS_PERIOD];
    if (period->applies && period->number < (double)plan->least_period)
        add_choice(&advice, "raise", period->option->key, period->number);
    size_t at = strlen(advice.text);
    hs_format(advice.text + at, sizeof advice.text - at, "%slower the learning rate%s",
              at ? ", or " : "",
              plan->replaces_momentum ? ". The optimiser's own momentum must be 0" : "");
    return advice;
}

/* ---- Warnings ---- */

/* The setting whose value makes `s` have no effect. */
static const hs_setting *deciding_setting(const hs_config *c, const hs_setting *s)
{
    const hs_setting *graph = &c->settings[HS_GRAPH], *method = &c->settings[HS_METHOD];
    if (graph->applies && hs_ini_same_section(s->option->key, graph->option->key))
        return graph;
    if (method->applies && hs_ini_same_section(s->option->key, method->option->key))
        return method;
    return &c->settings[HS_NAME];
}

/* docs/algorithms.md has the reasons. */
static void warn_of_overlap(const hs_config *c, const hs_logger *logger)
{
    const hs_ini_entry *overlap = c->settings[HS_OVERLAP].entry;
    if (!c->blends && 2 * c->overlap > c->schedule.shortest)
        hs_log(logger, HS_WARNING,
               "%s: algorithm.overlap is more than half the period, and the run may diverge%s",
               hs_ini_location_of(overlap).text,
               hs_config_find(c, "algorithm.eager") && !c->is_weighted
                   ? ". To hide a round behind a whole period, set algorithm.eager = yes instead"
                   : "");
    else if (c->overlap > 0 && c->plan.too_bold_to_overlap)
        hs_log(logger, HS_WARNING, "%s: algorithm.overlap may make the run diverge with %s%s",
               hs_ini_location_of(overlap).text, c->plan.too_bold_to_overlap,
               gains_of(c, ": ").text);
}

static void warn_of_period(const hs_config *c, const hs_logger *logger)
{
    const hs_setting *period = &c->settings[HS_PERIOD];
    if (!period->applies || c->schedule.shortest >= c->plan.least_period)
        return;
    bool is_scheduled = period->number > (double)c->schedule.shortest;
    hs_log(logger, HS_WARNING,
           "%s %" PRId64 "%s, and with these settings %s may train badly or diverge at a period "
           "below %" PRId64 ": raise it%s",
           is_scheduled ? "algorithm.schedule has a period of" : "algorithm.period is",
           c->schedule.shortest, is_scheduled || period->entry ? "" : " by default",
           c->algorithm->name, c->plan.least_period, gains_of(c, ", or ").text);
}

/* Hearsay cannot see the optimiser. Whoever has set the key is taken to know what it is for. */
static void warn_of_momentum(const hs_config *c, const hs_logger *logger)
{
    const char *key = c->plan.replaces_momentum;
    const hs_setting *momentum = key ? hs_config_find(c, key) : NULL;
    if (momentum && !momentum->entry)
        hs_log(logger, HS_WARNING,
               "%s applies a momentum of %s itself, and may diverge unless the optimiser's own is "
               "0. Once it is, set %s to end this warning",
               c->algorithm->name, momentum->text, key);
}

static void warn_of_compression(const hs_config *c, const hs_logger *logger)
{
    enum { LARGE = 1 << 24 };
    if (c->payload != HS_PAYLOAD_GATHERED_MESSAGES || c->round == HS_ROUND_GRADIENTS)
        return;
    hs_advice advice = {0};
    add_density(&advice, c, "lower");
    const char *dense = c->algorithm_compresses
                            ? "choose an algorithm.name whose mean is all-reduced, such as diloco"
                            : "set compression.method = int8, which is all-reduced";
    if (!c->by_tensor &&
        c->plan.ranks * hs_config_payload_bytes(c, LARGE) > 2.0 * sizeof(float) * LARGE)
        hs_log(logger, HS_WARNING,
               "each of %d ranks sends its message to all, which is more than with no compression"
               ": %s%s%s",
               c->plan.ranks, advice.text, *advice.text ? ", or " : "", dense);
    if (c->plan.too_bold_to_compress && (!c->compressor.plugin || c->compressor.plugin->sparse))
        hs_log(logger, HS_WARNING, "compression.method = %s may make the run diverge with %s%s",
               c->settings[HS_METHOD].text, c->plan.too_bold_to_compress, gains_of(c, ": ").text);
}

/* A blend leaves in the model a share of what was not sent, and the error feedback has that too. */
static void warn_of_blend(const hs_config *c, const hs_logger *logger)
{
    const hs_setting *blend = &c->settings[HS_BLEND];
    if (c->payload == HS_PAYLOAD_GATHERED_MESSAGES && c->blends && blend->number > 0)
        hs_log(logger, HS_WARNING,
               "algorithm.blend is %s%s, so what %s holds back counts several times over, and the "
               "run may diverge: set algorithm.blend = 0",
               blend->text, blend->entry ? "" : " by default", c->settings[HS_METHOD].text);
}

static void warn_of_graph(const hs_config *c, const hs_logger *logger)
{
    const hs_setting *degree = &c->settings[HS_DEGREE];
    if (degree->applies && degree->entry && degree->number >= c->plan.ranks)
        hs_log(logger, HS_WARNING, "%s: topology.degree is %s, but a rank has only %d others",
               hs_ini_location_of(degree->entry).text, degree->text, c->plan.ranks - 1);
    if (c->edges_seem_directed)
        hs_log(logger, HS_WARNING,
               "%s may list a directed graph, but each edge is taken to go both ways: set "
               "topology.directed to yes or no",
               c->settings[HS_EDGE_FILE].text);
    if (c->edges.weighted_line > 0)
        hs_log(logger, HS_WARNING,
               "%s:%d: what follows the edge and its ';' is taken as a comment. If it is a "
               "weight, set topology.weighted = yes",
               c->settings[HS_EDGE_FILE].text, c->edges.weighted_line);
    hs_mass least;
    if (c->graph.needs_push_sum_weight && hs_spectrum_least_mass(&c->graph, &least) == HEARSAY_OK &&
        least.mass < 1.0 / 3)
        hs_log(logger, HS_WARNING,
               "on this graph rank %d comes to a weight of %.2g, so its steps count %.0f times "
               "over and the run may diverge: %s, or lower the learning rate",
               least.rank, least.mass, 1 / least.mass,
               c->settings[HS_EDGE_FILE].applies
                   ? "give it more incoming edges in topology.file"
                   : "choose a topology.graph whose ranks have equal degrees");
}

static void warn_of_eigenvalue(const hs_config *c, const hs_logger *logger)
{
    const hs_graph *g = &c->graph;
    double least;
    if (c->plan.least_eigenvalue == 0 || !c->uses_graph || g->is_directed || g->budget > 0 ||
        g->needs_push_sum_weight || hs_graph_changes(g) ||
        hs_spectrum_least_eigenvalue(g, &least) < 0 || least >= c->plan.least_eigenvalue)
        return;
    hs_log(
        logger, HS_WARNING,
        "this graph's W has the eigenvalue %.2g, and below %.2g %s may be unstable: %s, or lower "
        "the learning rate",
        least, c->plan.least_eigenvalue, c->algorithm->name,
        c->settings[HS_EDGE_FILE].applies ? "give the edges in topology.file smaller weights"
                                          : "choose another topology.graph, such as torus");
}

static void warn_of_replaced_builtins(const hs_config *c, const hs_logger *logger)
{
    for (const hearsay_algorithm *const *a = hs_algorithms; *a; a++)
        if (*a != c->algorithm && strcmp((*a)->name, c->algorithm->name) == 0)
            hs_log(logger, HS_WARNING, "the plug-in %s takes the built-in one's place", (*a)->name);
    if (c->compressor.plugin && c->settings[HS_METHOD].number < HS_UNCOMPRESSED)
        hs_log(logger, HS_WARNING, "the plug-in %s takes the built-in one's place",
               c->compressor.plugin->name);
}

static void warn_of_spelling(const hs_config *c, const hs_setting *s, const hs_logger *logger)
{
    hs_paths_warn(s->entry, logger);
    if (s->option->type == HEARSAY_WHOLE || s == &c->settings[HS_SCHEDULE] ||
        s == &c->settings[HS_REPLICA_SIZE])
        hs_option_warn_of_thousands(s->entry, logger);
}

/* A run that can be joined is planned for its full size, and need not set faults.on_failure. */
static void warn_of_quorum(const hs_config *c, const hs_logger *logger)
{
    if (c->plan.ranks != 2 || c->settings[HS_ON_FAILURE].number != HS_OTHERS_CONTINUE)
        return;
    hs_log(logger, HS_WARNING, "%s, since one of two is no majority",
           hs_config_is_joinable(c) ? "ranks may join and leave this run of at most 2, but it "
                                      "cannot outlive the death of either"
                                    : "faults.on_failure = continue needs 3 ranks");
}

void hs_warnings_log(const hs_config *c, const hs_logger *logger)
{
    for (const hs_setting *s = c->settings; s < c->settings + c->setting_count; s++)
        if (s->entry && !s->applies && s != &c->settings[HS_MAX_SIZE] &&
            !hs_ini_same_section(s->option->key, "checkpoint"))
            hs_log(logger, HS_WARNING, "%s: %s has no effect under %s",
                   hs_ini_location_of(s->entry).text, s->option->key, deciding_setting(c, s)->text);
    for (const hs_setting *s = c->settings; s < c->settings + c->setting_count; s++)
        if (s->entry && s->applies)
            warn_of_spelling(c, s, logger);
    warn_of_quorum(c, logger);
    warn_of_replaced_builtins(c, logger);
    warn_of_graph(c, logger);
    warn_of_eigenvalue(c, logger);
    warn_of_compression(c, logger);
    warn_of_overlap(c, logger);
    warn_of_blend(c, logger);
    warn_of_period(c, logger);
    warn_of_momentum(c, logger);
    if (c->plan.warning[0])
        hs_log(logger, HS_WARNING, "%.*s", (int)sizeof c->plan.warning, c->plan.warning);
}
