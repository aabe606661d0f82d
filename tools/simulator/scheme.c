#include "tools/simulator/scheme.h"

#include "transport/collectives/allgather_in_waves.h"

#include <math.h>

hs_scheme hs_scheme_of(const hs_config *c, size_t count)
{
    int ranks = c->plan.ranks;
    bool gathers = c->payload == HS_PAYLOAD_GATHERED_MESSAGES;
    if (c->uses_graph || (c->round == HS_ROUND_GRADIENTS && c->plan.gradient_steps == 0))
        return HS_BY_NEIGHBOURS;
    if (gathers && (c->round != HS_ROUND_GRADIENTS || hs_config_payload_bytes(c, count) * ranks <
                                                          2.0 * sizeof(float) * (double)count))
        return HS_IN_WAVES;
    if (c->settings[HS_SUM_ORDER].number == HS_TREE_ORDER && ranks >= HS_MANY_RANKS)
        return HS_BY_HALVING;
    return gathers && ranks > HS_RANKS_WITHIN_BUDGET ? HS_BY_CHAIN : HS_BY_ALL_PAIRS;
}

int hs_scheme_degree(const hs_config *c, hs_scheme scheme)
{
    switch (scheme) {
    case HS_BY_NEIGHBOURS:
        return !c->uses_graph || c->round == HS_ROUND_ASYNC ? 1 : c->graph.greatest_degree;
    case HS_IN_WAVES:
        return hs_waves_width(c->plan.ranks) - 1;
    case HS_BY_HALVING:
        return (int)fmin(c->plan.ranks - 1, 2.5 * log2(c->plan.ranks));
    case HS_BY_CHAIN:
        return 2;
    default:
        return c->plan.ranks - 1;
    }
}

/* Only the hub of a star has many neighbours. */
double hs_scheme_peers(const hs_config *c, hs_scheme scheme)
{
    int degree = hs_scheme_degree(c, scheme);
    if (c->uses_graph && c->graph.shape == HS_STAR)
        return 2;
    return scheme == HS_IN_WAVES ? degree + (double)c->plan.ranks / (degree + 1) : degree;
}
