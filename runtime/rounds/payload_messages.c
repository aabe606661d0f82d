/* The model as a compressor's messages, which are whole before they leave and when they are merged.
 *
 * On a graph, as in CHOCO, the algorithm's `send` makes the message, and its `merge` decodes the
 * neighbours'. For a mean, Hearsay compresses with error feedback, every rank gets all n messages q
 * (message_sum.h), and `merge` finds v = base + Σ q/n, summed in rank order.
 */
#include "runtime/rounds/payload.h"

hearsay_status hs_payload_messages_open(hs_rounds *r)
{
    hs_algorithm_state *a = &r->algorithm;
    hs_payload_add_feedback(r, &a->sent, "residual", r->config->plan.base);
    HS_TRY(hs_messages_check_patterns(r->config, r->model));
    /* The program works on x while a background round looks for a NaN. */
    const float *source = r->config->plan.background ? a->whole.state[0] : a->whole.x;
    HS_TRY(hs_messages_open(&r->messages, r->config, a->sent.checked, source));
    r->messages.compressor.selected = &r->entries_selected;
    a->compressor = r->config->algorithm_compresses ? &r->messages.compressor : NULL;
    a->message = r->messages.own;
    return HEARSAY_OK;
}

hearsay_status hs_payload_messages_connect(hs_rounds *r)
{
    const hs_rank_map *ranks = r->algorithm.rank_map;
    if (r->config->uses_graph)
        return hs_messages_reserve(&r->messages, r->algorithm.links.capacity);
    hs_group group = r->config->replica_size > 1
                         ? r->replica.counterparts
                         : (hs_group){NULL, ranks->count, ranks->dense_rank};
    return hs_message_sum_connect(&r->message_sum, &r->messages, ranks, group);
}

/* ---- On a graph ---- */

static hs_collective exchange_with_neighbours(hs_rounds *r)
{
    return hs_algorithm_with_neighbours(&r->algorithm, hs_messages_exchange(&r->messages));
}

static hearsay_status receive_from_neighbours(hs_rounds *r)
{
    hs_algorithm_state *a = &r->algorithm;
    for (int j = 0; j < a->links.degree; j++)
        HS_TRY(hs_messages_receive(&r->messages, r->messages.received[j],
                                   hs_rank_map_rank(a->rank_map, a->links.senders[j])));
    return HEARSAY_OK;
}

/* ---- A mean ---- */

static hs_collective begin_mean(hs_rounds *r)
{
    const hs_dense *d = &r->algorithm.sent;
    hs_message_terms terms = {0};
    if (d->fragment.count > 0) {
        hs_messages_compress_with_feedback(&r->messages, d);
        terms = (hs_message_terms){d->v + d->fragment.first, d->fragment.count,
                                   d->base ? d->base + d->fragment.first : NULL,
                                   1 / (float)r->algorithm.rank_map->count};
    }
    return hs_message_sum_begin(&r->message_sum, terms);
}

/* A mean that breaks after its first wave has left part of a sum in v. It becomes base + q, which
 * is this rank's own vector but for what the residual holds. With no base, the repair drops v. */
static hearsay_status abandon_mean(hs_rounds *r, hearsay_status status)
{
    hs_message_terms t = r->message_sum.terms;
    hs_device *device = r->algorithm.sent.device;
    if (t.start && hs_message_sum_has_begun(&r->message_sum)) {
        device->mix(device, &(hearsay_mix){t.sum, .b = 1, .q = t.start}, 1, t.count);
        float multiplier = r->algorithm.sent.multiplier ? *r->algorithm.sent.multiplier : 1;
        if (multiplier > 0)
            hs_compressor_add(&r->messages.compressor, t.sum, 1 / multiplier, r->messages.own);
    }
    return status;
}

static hearsay_status finish_mean(hs_rounds *r)
{
    const hs_dense *d = &r->algorithm.sent;
    hs_range f = d->fragment;
    hearsay_status status = hs_message_sum_finish(&r->message_sum);
    if (status < 0)
        return abandon_mean(r, status);
    if (d->keeps_base && f.count > 0)
        d->device->mix(d->device, &(hearsay_mix){d->base + f.first, .b = 1, .q = d->v + f.first}, 1,
                       f.count);
    return HEARSAY_OK;
}

/* A mean that has written to v is left to abandon_mean. With no base, v has been cleared. */
static hearsay_status take_back(hs_rounds *r)
{
    const hs_dense *d = &r->algorithm.sent;
    hs_message_terms t = r->message_sum.terms;
    if (r->config->uses_graph || !t.start || hs_message_sum_has_begun(&r->message_sum))
        return HEARSAY_OK;
    float *residual = d->residual + d->fragment.first;
    float multiplier = d->multiplier ? *d->multiplier : 1;
    hs_compressor_add(&r->messages.compressor, residual, 1, r->messages.own);
    if (multiplier != 0)
        d->device->mix(d->device,
                       &(hearsay_mix){residual, 1, residual, -multiplier, t.sum, t.start}, 1,
                       t.count);
    return HEARSAY_OK;
}

/* ---- The table ---- */

static hearsay_status reserve(hs_rounds *r)
{
    if (r->config->uses_graph)
        return hs_payload_reserve(r, HS_ROUND_STREAM, exchange_with_neighbours(r));
    return hs_message_sum_reserve(&r->message_sum, r->engine,
                                  hs_compressor_message_bytes(&r->messages.compressor));
}

static hearsay_status send(hs_rounds *r, bool nonblocking)
{
    hs_algorithm_state *a = &r->algorithm;
    r->is_unmerged = true;
    hs_payload_begin_span(r, "compress");
    if (!a->plan.declared.background) /* A background round has called `send` already. */
        hs_algorithm_send(a, a->sent.fragment);
    hs_collective transfer = r->config->uses_graph ? exchange_with_neighbours(r) : begin_mean(r);
    hs_payload_end_span(r, &r->compression_seconds);
    hearsay_status status = hs_payload_transfer(r, transfer, nonblocking);
    return status < 0 ? abandon_mean(r, status) : status;
}

static hearsay_status merge(hs_rounds *r)
{
    hs_algorithm_state *a = &r->algorithm;
    HS_TRY(r->config->uses_graph ? receive_from_neighbours(r) : finish_mean(r));
    hs_algorithm_merge(a, a->sent.fragment, r->messages.received);
    return HEARSAY_OK;
}

const hs_payload_interface hs_payload_messages = {hs_payload_messages_open, reserve, send, merge,
                                                  .take_back = take_back};
