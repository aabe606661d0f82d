/* The model as a compressor's messages, which are whole before they leave and when they are merged.
 *
 * On a graph, as in CHOCO, the algorithm's `send` makes the message, and its `merge` decodes the
 * neighbours'. For a mean, Hearsay compresses with error feedback, every rank gathers all n
 * messages q, and `merge` finds v = base + Σ q/n, summed in rank order.
 */
#include "runtime/rounds/payload.h"

hearsay_status hs_payload_messages_open(hs_rounds *r)
{
    hs_algorithm_state *a = &r->algorithm;
    hs_payload_add_feedback(r, &a->sent, "residual", r->config->plan.base);
    HS_TRY(hs_messages_check_patterns(r->config, r->model));
    HS_TRY(hs_messages_open(&r->messages, r->config, a->sent.checked, a->whole.x));
    r->messages.compressor.selected = &r->entries_selected;
    a->compressor = r->config->algorithm_compresses ? &r->messages.compressor : NULL;
    a->message = r->messages.own;
    return HEARSAY_OK;
}

hs_collective hs_payload_messages_collective(hs_rounds *r)
{
    return hs_algorithm_with_neighbours(&r->algorithm, hs_messages_exchange(&r->messages));
}

static hearsay_status reserve(hs_rounds *r)
{
    return hs_payload_reserve(r, HS_ROUND_STREAM, hs_payload_messages_collective(r));
}

static bool takes_mean(const hs_rounds *r)
{
    return !r->config->uses_graph && r->algorithm.sent.fragment.count > 0;
}

static hearsay_status send(hs_rounds *r, bool nonblocking)
{
    hs_algorithm_state *a = &r->algorithm;
    r->is_unmerged = true;
    hs_payload_begin_span(r, "compress");
    hs_algorithm_send(a, a->sent.fragment);
    if (takes_mean(r))
        hs_messages_compress_with_feedback(&r->messages, &a->sent);
    hs_payload_end_span(r, &r->compression_seconds);
    return hs_payload_transfer(r, hs_payload_messages_collective(r), nonblocking);
}

static void decode_mean(hs_messages *m, const hs_dense *d, int own, int ranks)
{
    float *v = d->v + d->fragment.first, *base = d->base + d->fragment.first;
    d->device->mix(d->device, &(hearsay_mix){v, .b = 1, .q = base}, 1, d->fragment.count);
    for (int from = 0; from < ranks; from++)
        hs_compressor_add(&m->compressor, v, 1 / (float)ranks,
                          from == own ? m->own : m->received[from - (from > own)]);
    if (d->keeps_base)
        d->device->mix(d->device, &(hearsay_mix){base, .b = 1, .q = v}, 1, d->fragment.count);
}

static hearsay_status merge(hs_rounds *r)
{
    hs_algorithm_state *a = &r->algorithm;
    hs_messages *m = &r->messages;
    for (int j = 0; j < a->links.degree; j++)
        HS_TRY(hs_messages_receive(m, j, hs_rank_map_rank(a->rank_map, a->links.senders[j])));
    if (takes_mean(r))
        decode_mean(m, &a->sent, a->rank_map->dense_rank, a->rank_map->count);
    hs_algorithm_merge(a, a->sent.fragment, m->received);
    return HEARSAY_OK;
}

const hs_payload_interface hs_payload_messages = {hs_payload_messages_open, reserve, send, merge};
