/* Decentralized SGD: average with the neighbours on a graph.
 *
 *     x ← x + Σ w_ij (x_j − x)
 *
 * In async_gossip (AD-PSGD), a rank averages with one neighbour at a time, and never waits. The
 * two exchange snapshots, and on arrival each adds half of the snapshots' difference to its x.
 * Invariant: a round conserves mean(x).
 */
#include <hearsay/algorithm.h>

static void declare(hearsay_plan *plan)
{
    plan->exchange = HEARSAY_EXCHANGE_NEIGHBOURS;
    plan->on_other_graphs = "the ranks' mean drifts; push_sum takes any graph";
    plan->conserves = true;
}

static void declare_async(hearsay_plan *plan)
{
    plan->exchange = HEARSAY_EXCHANGE_SWAP;
    plan->conserves = true;
}

static void merge(const hearsay_round *r)
{
    r->add_neighbours(r, r->x, 1);
}

const hearsay_algorithm hs_gossip = {
    HEARSAY_PLUGIN_VERSION,
    .name = "gossip",
    .summary = "a weighted mean with the neighbours on a graph",
    .declare = declare,
    .merge = merge,
};

const hearsay_algorithm hs_async_gossip = {
    HEARSAY_PLUGIN_VERSION,
    .name = "async_gossip",
    .summary = "the mean with one random neighbour at a time, for which no rank waits",
    .declare = declare_async,
    .merge = merge,
};
