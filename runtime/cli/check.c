/* `hearsay check`: prints the resolved experiment, under comments that explain it. */
#include "runtime/cli/commands.h"
#include "runtime/config.h"
#include "transport/network.h"

#include <stdio.h>
#include <string.h>

/* What the busiest rank sends in a round, for each parameter. */
static double bytes_sent(const hs_config *c)
{
    int ranks = c->plan.ranks;
    double each = sizeof(float);
    if (c->plan.exchange == HS_COMPRESSED || c->narrow) {
        size_t large = 1 << 24;
        hs_compressor compressor = c->compressor;
        compressor.parts = &large;
        compressor.part_count = 1;
        each = (double)hs_message_bytes(&compressor) / (double)large;
    }
    return each *
           (hs_uses_graph(&c->plan) ? hs_greatest_degree(c->graph) : 2.0 * (ranks - 1) / ranks);
}

static void explain(const hs_config *c)
{
    const hs_plan *plan = &c->plan;
    printf("; %s is valid for %d rank%s.\n; %s: %s.\n", c->ini.path, plan->ranks,
           plan->ranks == 1 ? "" : "s", c->settings[HS_NAME].text, c->algorithm->summary);
    if (hs_uses_graph(plan))
        printf("; On the %s a rank has up to %d neighbours.\n", c->settings[HS_GRAPH].text,
               hs_greatest_degree(c->graph));
    if (plan->exchange != HS_NOTHING || plan->gradient_steps > 0) {
        double period = plan->exchange == HS_NOTHING ? 1 : c->settings[HS_PERIOD].number;
        printf("; For each parameter a rank sends %.3g bytes a round, which is %.3g a step.\n",
               bytes_sent(c), bytes_sent(c) / period);
    }
    size_t vectors = 0;
    while (vectors < HS_MAX_STATE && plan->state[vectors].name)
        vectors++;
    vectors += c->overlap > 0 ? 2 : 0;
    if (c->narrow && plan->exchange != HS_NEIGHBOURS)
        vectors += 1 + (plan->base == HS_LAST_RESULT);
    printf("; It holds %zu bytes of state for each parameter.\n", vectors * sizeof(float));
    if (c->settings[HS_DIRECTORY].text)
        printf("; To save, it holds a copy of that, of the model and of the program's state.\n");
    printf("\n");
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

    explain(config);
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
