/* Decentralized SGD: average with the neighbours on a graph.
 *
 *     x ← x + Σ w_ij (x_j − x)
 *
 * Invariant: a round conserves mean(x).
 * Summing differences keeps equal models equal, though the weights are rounded.
 * On a narrow wire both terms of a difference are rounded, so what one rank gives, another gets.
 */
#include "algorithms/algorithm.h"

static hearsay_status declare(hs_plan *plan)
{
    plan->exchange = HS_NEIGHBOURS;
    plan->travels = HS_X;
    return HEARSAY_OK;
}

void hs_average_neighbours(const hs_round *r)
{
    if (r->degree == 0)
        return;
    float *x = r->x, *sum = r->received[0];
    hs_mix mixes[HS_MAX_MIXES];
    int n = 0;
    for (int j = 0; j < r->degree; j++) {
        mixes[n++] = (hs_mix){sum, 1, j > 0 ? sum : NULL, r->weight[j], r->received[j], x};
        if (n == HS_MAX_MIXES) {
            r->device->mix(r->device, mixes, n, r->count);
            n = 0;
        }
    }
    mixes[n++] = (hs_mix){x, 1, x, 1, sum, NULL};
    r->device->mix(r->device, mixes, n, r->count);
}

static void merge(const hs_round *r)
{
    if (!r->message)
        hs_average_neighbours(r);
    for (int j = 0; r->message && j < r->degree; j++)
        r->device->decode(
            r->device,
            (hs_decoding){r->coding, r->x, r->x, r->weight[j], r->received[j], r->message},
            r->count);
}

const hs_algorithm hs_gossip = {
    .summary = "a weighted mean with the neighbours on a graph",
    .declare = declare,
    .merge = merge,
};
